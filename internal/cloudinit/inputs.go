package cloudinit

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Inputs is what the user wrote.
type Inputs struct {
	// User is the account to create. When it is empty, SSHKeys go to the
	// image's default user.
	User          string   `json:"user,omitempty"`
	SSHKeys       []string `json:"ssh_keys,omitempty"`
	UserData      string   `json:"user_data,omitempty"`
	VendorData    string   `json:"vendor_data,omitempty"`
	NetworkConfig string   `json:"network_config,omitempty"`
	// Verbatim delivers the three documents byte for byte. User and SSHKeys
	// then do not reach the guest.
	Verbatim bool `json:"verbatim,omitempty"`
}

// Equal reports whether a guest would be set up the same way by both. The
// order of the keys and their comments do not count.
func (a Inputs) Equal(b Inputs) bool {
	same := func(x, y string) bool {
		// Delivered as it is, a byte order mark hides the header from cloud-init.
		if a.Verbatim && strings.HasPrefix(x, byteOrderMark) != strings.HasPrefix(y, byteOrderMark) {
			return false
		}
		return SameDocument(x, y)
	}
	return a.User == b.User && a.Verbatim == b.Verbatim && sameKeys(a.SSHKeys, b.SSHKeys) &&
		same(a.UserData, b.UserData) && same(a.VendorData, b.VendorData) && same(a.NetworkConfig, b.NetworkConfig)
}

func sameKeys(a, b []string) bool {
	x, errX := parseKeys(a)
	y, errY := parseKeys(b)
	if errX != nil || errY != nil {
		return slices.Equal(a, b)
	}
	grants := func(keys []authorizedKey) map[string]string {
		options := map[string]string{}
		for _, k := range keys {
			options[k.key] = k.options
		}
		return options
	}
	return maps.Equal(grants(x), grants(y))
}

// SameDocument reports whether two texts are equal but for line endings, a
// byte order mark, common indentation, leading blank lines and trailing
// newlines. In a #cloud-config or a network config, comments, layout, quoting
// and the order of keys do not count either.
func SameDocument(a, b string) bool {
	a, _ = tidy(a)
	b, _ = tidy(b)
	if strings.TrimRight(a, "\n") == strings.TrimRight(b, "\n") {
		return true
	}
	kind := detectType(a)
	if kind != detectType(b) || (kind != typeConfig && kind != "") {
		return false
	}
	x, problemsX := parseYAML(a)
	y, problemsY := parseYAML(b)
	if len(problemsX)+len(problemsY) > 0 {
		return false
	}
	isNetwork := get(x, "version") != nil || get(x, "network") != nil
	return (kind == typeConfig || isNetwork) && sameNode(x, y)
}

func sameNode(a, b *yaml.Node) bool {
	if a.Kind != b.Kind || shapeOf(a) != shapeOf(b) || len(a.Content) != len(b.Content) {
		return false
	}
	switch a.Kind {
	case yaml.SequenceNode:
		return slices.EqualFunc(a.Content, b.Content, sameNode)
	case yaml.MappingNode:
		others := map[string]*yaml.Node{}
		for key, value := range pairs(b) {
			others[scalarIdentity(key)] = value
		}
		for key, value := range pairs(a) {
			if other := others[scalarIdentity(key)]; other == nil || !sameNode(value, other) {
				return false
			}
		}
		return true
	default:
		return scalarIdentity(a) == scalarIdentity(b)
	}
}
