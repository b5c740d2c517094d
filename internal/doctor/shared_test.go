package doctor

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/project"
)

// shared returns a path in the reference material, which lies beside the repository.
func shared(t *testing.T, path string) string {
	t.Helper()
	const dir = "../../../shared"
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("the reference material is not here: %v", err)
	}
	return filepath.Join(dir, path)
}

func TestTutorials(t *testing.T) {
	for folder, want := range map[string]string{
		"bpg-fleet": "agent-timeout cloud-init-slot ignore-changes", "bpg-snippets": "cloud-init", "bpg-vyos": "ssh-key snippet-ssh",
		"libvirt-0.8": "source-and-size", "libvirt-0.9": "sata-seed unknown-argument unknown-argument unknown-argument address-wait", "libvirt-0.9-count": "cpu-model sata-seed unknown-argument unknown-argument unknown-argument address-wait",
		"telmate-lxc": "", "telmate-vms": "ssh-key ssh-key",
	} {
		var codes []string
		for _, f := range examineFiles(t, shared(t, "tutorials/"+folder)).Findings {
			codes = append(codes, string(f.Code))
		}
		if got := strings.Join(codes, " "); got != want {
			t.Errorf("%s: got %q, want %q", folder, got, want)
		}
	}
}

// schemaNode is a block or an attribute in a provider's schema.
type schemaNode struct {
	Block      *schemaNode
	NestedType *schemaNode `json:"nested_type"`
	Attributes map[string]schemaNode
	BlockTypes map[string]schemaNode `json:"block_types"`
}

func TestVocabularyHasEveryUpstreamArgument(t *testing.T) {
	for file, dialect := range map[string]project.Dialect{
		"bpg-0.111.1": project.BPG, "telmate-2.9.14": project.Telmate2, "telmate-3.0.2-rc09": project.Telmate3,
		"libvirt-0.8.3": project.Libvirt08, "libvirt-0.9.7": project.Libvirt09,
	} {
		var schema struct {
			Resources map[string]schemaNode `json:"resource_schemas"`
		}
		data, err := os.ReadFile(shared(t, "dialects/schemas/"+file+".json"))
		if err == nil {
			err = json.Unmarshal(data, &schema)
		}
		if err != nil {
			t.Fatal(err)
		}
		known := vocabularyOf(dialect)
		var compare func(path string, node schemaNode)
		compare = func(path string, node schemaNode) {
			for _, inner := range []*schemaNode{node.Block, node.NestedType} {
				if inner == nil || known[path] == "" {
					continue
				}
				for _, members := range []map[string]schemaNode{inner.Attributes, inner.BlockTypes} {
					for name, member := range members {
						if !slices.Contains(known.names(path), strings.TrimRight(name, "0123456789")) {
							t.Errorf("%s: %s lacks %s", file, path, name)
						}
						compare(path+"."+name, member)
					}
				}
			}
		}
		for name, resource := range schema.Resources {
			compare(kind(&project.Resource{Type: name}), resource)
		}
	}
}
