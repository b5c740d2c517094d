package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/project"
)

var (
	// structuralGap is an unknown that starts a line, and so may be any amount of YAML.
	structuralGap = regexp.MustCompile(`(?m)^\s*` + project.Gap)
	// otherReader matches data that is not for cloud-init's own modules: VyOS, Talos and Ignition.
	otherReader = regexp.MustCompile(`(?m)^\s*"?vyos_config_commands"?:|^"?version"?: "?v1alpha1|\A\s*\{`)
	kernelName  = regexp.MustCompile(`^eth(\d+|\*)$`)
)

// reportDocument leaves out the problems that a gap in doc may have caused.
func (e *exam) reportDocument(doc project.Document, problems []cloudinit.Problem) {
	if structuralGap.MatchString(doc.Text) {
		return
	}
	lines := strings.Split(doc.Text, "\n")
	for _, p := range problems {
		if p.Line > 0 && p.Line <= len(lines) && strings.Contains(lines[p.Line-1], project.Gap) {
			continue
		}
		cause, fix := causeAndFix(p.Message, "Correct the cloud-init data on this line.", "; ", ": ")
		e.add(worse(!p.Warning), CloudInit, doc.Locate(p.Line), strings.Replace(sentence(cause), "Cloud-init", "cloud-init", 1), fix)
	}
}

// checkUserData checks user-data or vendor-data that another provider delivers.
func (e *exam) checkUserData(doc project.Document) {
	problems := cloudinit.CheckUserData(doc.Text, otherReader.MatchString(doc.Text))
	for i := range problems {
		// That argument is the native resource's.
		problems[i].Message, _, _ = strings.Cut(problems[i].Message, ", or set cloud_init_defaults")
	}
	e.reportDocument(doc, problems)
	e.checkVyOS(doc)
}

// checkSeed checks the documents of a resource that makes a seed.
func (e *exam) checkSeed(r *project.Resource) {
	for _, name := range []string{"user_data", "vendor_data"} {
		if doc, ok := r.Get(name).Document(); ok {
			e.checkUserData(doc)
		}
	}
	if doc, ok := r.Get("network_config").Document(); ok {
		e.checkNetworkConfig(doc)
	}
}

// yamlRoot returns nil for text that is not YAML. It expands no alias.
func yamlRoot(text string) *yaml.Node {
	var root yaml.Node
	if len(text) > cloudinit.MaxDocumentSize || yaml.Unmarshal([]byte(text), &root) != nil || len(root.Content) == 0 {
		return nil
	}
	return root.Content[0]
}

// pairs returns the keys of a mapping, each with its value.
func pairs(node *yaml.Node) [][]*yaml.Node {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	return slices.Collect(slices.Chunk(node.Content, 2))
}

func child(node *yaml.Node, key string) *yaml.Node {
	for _, pair := range pairs(node) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

func (e *exam) checkNetworkConfig(doc project.Document) {
	// A name that the user read off the image, such as ens3, is no trap.
	e.reportDocument(doc, slices.DeleteFunc(cloudinit.CheckNetworkConfig(doc.Text), func(p cloudinit.Problem) bool {
		return strings.Contains(p.Message, "names differ between images")
	}))
	root := yamlRoot(doc.Text)
	if inner := child(root, "network"); inner != nil {
		root = inner
	}
	warn := func(name *yaml.Node, fix string) {
		if name != nil && kernelName.MatchString(name.Value) {
			e.add(Warning, InterfaceName, doc.Locate(name.Line),
				fmt.Sprintf("The network config is for an interface named %s. Debian and Ubuntu name theirs ens3 or enp1s0, and then come up with no network.", name.Value), fix)
		}
	}
	for _, pair := range pairs(child(root, "ethernets")) {
		name := pair[0]
		if match := child(pair[1], "match"); match != nil || child(pair[1], "<<") != nil {
			name = child(match, "name")
		}
		warn(name, `Pick the interface with "match: {driver: virtio_net}", or by its MAC address with "match: {macaddress: ...}".`)
	}
	if config := child(root, "config"); config != nil {
		for _, entry := range config.Content {
			if kind := child(entry, "type"); kind != nil && kind.Value == "physical" && child(entry, "mac_address") == nil {
				warn(child(entry, "name"), `Add "mac_address:" with the interface's MAC address, so that cloud-init gives it this name.`)
			}
		}
	}
}

var vyosKey = regexp.MustCompile(`public-keys \S+ key ['"]?([^'"\s]+)`)

func (e *exam) checkVyOS(doc project.Document) {
	commands := child(yamlRoot(doc.Text), "vyos_config_commands")
	if commands == nil {
		return
	}
	for _, command := range commands.Content {
		if key := vyosKey.FindStringSubmatch(command.Value); key != nil && !strings.Contains(key[1], project.Gap) {
			if !isKeyData(key[1]) {
				e.add(Warning, SSHKey, doc.Locate(command.Line), "This is not a complete public key, so nobody can log in with it.", "Paste the middle field of your .pub file.")
			}
		}
	}
}
