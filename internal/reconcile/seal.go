package reconcile

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
)

// A seal stands for a text that cannot be stored where it would be read, and
// tells only whether another text means the same. It is "sealed:v1:SALT:DIGEST".
// The digest is slow, as a password may be all that is unknown about the text.
const (
	sealPrefix = "sealed:v1:"
	sealRounds = 20_000
)

// IsSealed reports whether text is a seal.
func IsSealed(text string) bool { return strings.HasPrefix(text, sealPrefix) }

// Matches reports whether stored, a document or its seal, means the same as text.
func Matches(stored, text string) bool {
	if !IsSealed(stored) {
		return cloudinit.SameDocument(stored, text)
	}
	salt, _, _ := strings.Cut(strings.TrimPrefix(stored, sealPrefix), ":")
	return stored == seal(text, salt)
}

// SealSecret returns the seal of a text whose every byte counts, such as a password.
func SealSecret(secret string) string { return seal(fmt.Sprintf("x%x", secret), rand.Text()) }

// MatchesSecret reports whether stored is a seal of secret.
func MatchesSecret(stored, secret string) bool { return Matches(stored, fmt.Sprintf("x%x", secret)) }

// MatchesKeys reports whether stored, a list of keys or its seal, grants the same as keys.
func MatchesKeys(stored, keys []string) bool {
	if len(stored) == 1 && IsSealed(stored[0]) {
		return Matches(stored[0], keysText(keys))
	}
	return cloudinit.Inputs{SSHKeys: stored}.Equal(cloudinit.Inputs{SSHKeys: keys})
}

// SameInputs is Inputs.Equal for stored inputs that may be sealed.
func SameInputs(stored, in cloudinit.Inputs) bool {
	for _, pair := range [][2]*string{{&stored.UserData, &in.UserData}, {&stored.VendorData, &in.VendorData}, {&stored.NetworkConfig, &in.NetworkConfig}} {
		if IsSealed(*pair[0]) && Matches(*pair[0], *pair[1]) {
			*pair[1] = *pair[0]
		}
	}
	if MatchesKeys(stored.SSHKeys, in.SSHKeys) {
		in.SSHKeys = stored.SSHKeys
	}
	return stored.Equal(in)
}

// Seal returns in with its documents sealed, and its public keys too if they take
// more than keyRoom bytes. The salt must have no colon.
func Seal(in cloudinit.Inputs, salt string, keyRoom int) cloudinit.Inputs {
	in.UserData, in.VendorData, in.NetworkConfig = seal(in.UserData, salt), seal(in.VendorData, salt), seal(in.NetworkConfig, salt)
	if len(strings.Join(in.SSHKeys, "")) > keyRoom {
		in.SSHKeys = []string{seal(keysText(in.SSHKeys), salt)}
	}
	return in
}

func seal(text, salt string) string {
	if IsSealed(text) {
		return text
	}
	if text = meaning(text); text == "" {
		return ""
	}
	// This fails only for a key length that is out of range.
	sum, _ := pbkdf2.Key(sha256.New, text, []byte(sealPrefix+salt), sealRounds, 16)
	return fmt.Sprintf("%s%s:%x", sealPrefix, salt, sum)
}

// keysText leaves out the order of the keys and their comments.
func keysText(keys []string) string {
	if len(keys) == 1 && IsSealed(keys[0]) {
		return keys[0]
	}
	var grants []string
	for _, key := range keys {
		optionsAndType, _, _ := strings.Cut(key, " AAAA")
		grants = append(grants, optionsAndType+" "+strings.Join(access.Fingerprints([]string{key}), ""))
	}
	slices.Sort(grants)
	return strings.Join(grants, "\n")
}

// meaning returns one text for the usual spellings of a document. Seals depend
// on it, so it can change only with their version.
func meaning(text string) string {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	header, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	isConfig := strings.TrimSpace(header) == "#cloud-config"
	var root yaml.Node
	if (isConfig || !strings.HasPrefix(header, "#")) && yaml.Unmarshal([]byte(text), &root) == nil && len(root.Content) == 1 {
		top := root.Content[0]
		isNetwork := slices.ContainsFunc(top.Content, func(n *yaml.Node) bool { return n.Value == "version" || n.Value == "network" })
		if top.Kind == yaml.MappingNode && (isConfig || isNetwork) && !strings.Contains(text, "\n---") {
			return fmt.Sprint(isConfig, canonical(top))
		}
	}
	return strings.Trim(text, "\n")
}

// oldScalar matches plain words that cloud-init's YAML 1.1 does not take as strings.
var oldScalar = regexp.MustCompile(`^(?i:yes|no|on|off|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+)$`)

func canonical(n *yaml.Node) string {
	var parts []string
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 {
			parts[len(parts)-1] += canonical(child)
		} else {
			parts = append(parts, canonical(child))
		}
	}
	if n.Kind == yaml.MappingNode {
		slices.Sort(parts)
	}
	tag := ""
	if n.Kind != yaml.AliasNode {
		tag = n.ShortTag()
	}
	return fmt.Sprintf("(%s %q %q %t %s)", tag, n.Anchor, n.Value, n.Style == 0 && oldScalar.MatchString(n.Value), strings.Join(parts, ""))
}
