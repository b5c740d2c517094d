//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	spellingsHCL = `terraform {
  required_providers {
    guestform = { source = "guestform/guestform" }
  }
}

variable "image" {}
variable "memory" {}

resource "guestform_machine" "vm" {
  name      = "vm"
  image     = var.image
  memory    = var.memory
  disk      = "2GiB"
  wait_for  = "none"
  ssh_keys  = [file("key.pub")]
  user_data = file("user-data.yaml")

  on_cloud_init_change = "replace"

  description = <<-EOT
    Two
    lines
  EOT
  vendor_data = <<-EOT
    #!/bin/sh
    true
  EOT
  libvirt = <<-EOT
    <features>
      <hap state="on"/>
    </features>
  EOT
}
`
	spellingsJSON = `{
  "terraform": {"required_providers": {"guestform": {"source": "guestform/guestform"}}},
  "variable": {"image": {}, "memory": {}},
  "resource": {"guestform_machine": {"vm": {
    "name": "vm", "image": "${var.image}", "memory": "${var.memory}", "disk": "2GiB", "wait_for": "none",
    "ssh_keys": ["${file(\"key.pub\")}"], "user_data": "${file(\"user-data.yaml\")}",
    "on_cloud_init_change": "replace",
    "description": "Two\nlines\n",
    "vendor_data": "#!/bin/sh\ntrue\n",
    "libvirt": "<features>\n  <hap state=\"on\"/>\n</features>\n"
  }}}
}
`
)

// TestRespeltProjectPlansEmpty applies a project, and then saves its files again
// in each way that should mean the same.
func TestRespeltProjectPlansEmpty(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		files := map[string]string{
			"terraform.tfvars": "image = \"" + l.image + "\"\nmemory = \"128MiB\"\n",
			"user-data.yaml":   "#cloud-config\nruncmd:\n  - |\n    echo one\n    echo two\n",
			"key.pub":          "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB me\n",
		}
		for name, text := range files {
			l.file(name, text)
		}
		config := "main.tf"
		l.file(config, spellingsHCL)
		l.apply()
		id, err := os.ReadFile(filepath.Join(l.dir, ".guestform.id"))
		if err != nil {
			t.Fatal(err)
		}
		files[".guestform.id"] = string(id)
		host := l.everything()

		crlf := strings.NewReplacer("\n", "\r\n").Replace
		otherCase := strings.NewReplacer("guestform/guestform", "Guestform/GUESTFORM", "2GiB", "2gib", "128MiB", "128MIB").Replace
		for _, s := range []struct {
			name, file, text string
			respell          func(string) string
		}{
			{"CRLF", "main.tf", spellingsHCL, crlf},
			{"BOM", "main.tf", spellingsHCL, func(text string) string { return "\ufeff" + text }},
			{"letter case", "main.tf", spellingsHCL, otherCase},
			{"JSON", "main.tf.json", spellingsJSON, crlf},
			{"all at once in a .tofu file", "main.tofu", spellingsHCL, func(text string) string { return "\ufeff" + crlf(otherCase(text)) }},
		} {
			if s.file == "main.tofu" && engine != "tofu" {
				continue
			}
			if err := os.Remove(filepath.Join(l.dir, config)); err != nil {
				t.Fatal(err)
			}
			config = s.file
			l.file(config, s.respell(s.text))
			for name, text := range files {
				l.file(name, s.respell(text))
			}
			if r := l.try("plan", "-detailed-exitcode"); r.code != 0 {
				t.Errorf("%s: exit status %d:\n%s", s.name, r.code, r.all)
			}
		}
		equal(t, "the host", l.everything(), host)

		// A new guest is marked with the id in the respelt file.
		l.file("more.tf", l.blank("other", `memory = "128m"`))
		l.apply().says("1 added, 0 changed, 0 destroyed")
		equal(t, "the second machine's project", markedProject(l, "other"), markedProject(l, "vm"))
	})
}

// markedProject returns the project's id in a machine's marker.
func markedProject(l *lab, name string) string {
	l.t.Helper()
	_, text, _ := strings.Cut(l.domain(name).Metadata.XML, "{")
	var marker struct{ Project string }
	if err := json.NewDecoder(strings.NewReader("{" + text)).Decode(&marker); err != nil || marker.Project == "" {
		l.t.Fatalf("machine %s has no project in %q: %v", name, text, err)
	}
	return marker.Project
}
