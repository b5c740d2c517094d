//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// What docs/security.md says of each place, on real files.
func TestSecretsAreOnlyWhereTheManualSays(t *testing.T) {
	const plain, writeOnly, variable, privateKey = "plain-4f1c", "write-only-9a7e", "variable-55d0", "PRIVATE KEY"
	onBothHypervisors(t, func(h *host) {
		secrets := []string{plain, writeOnly, variable, privateKey}
		for _, setting := range h.env {
			if token, is := strings.CutPrefix(setting, "GUESTFORM_TOKEN="); is {
				secrets = append(secrets, token[strings.Index(token, "=")+1:])
			}
		}
		holds := func(place, text string, want ...string) {
			h.t.Helper()
			var got []string
			for _, secret := range secrets {
				if strings.Contains(text, secret) {
					got = append(got, secret)
				}
			}
			equal(h.t, place+" can be read", text != "", true)
			equal(h.t, "secrets in "+place, fmt.Sprint(got), fmt.Sprint(want))
		}
		read := func(pattern string) (text string) {
			for _, path := range must(filepath.Glob(filepath.Join(h.dir, pattern))) {
				text += string(must(os.ReadFile(path)))
			}
			return text
		}
		h.env = append(h.env, "TF_VAR_ephemeral="+writeOnly, "TF_VAR_sensitive="+variable)
		h.declare(`variable "ephemeral" { ephemeral = true }`, `variable "sensitive" { sensitive = true }`, h.machine("vm", `running = false
vendor_data = "#cloud-config\nruncmd: [`+plain+`]"
user_data_wo = "#cloud-config\nruncmd: [${var.ephemeral}, ${var.sensitive}]"
user_data_wo_version = 1`))

		h.run("plan", "-out=saved")
		holds("the plan", h.run("show", "-json", "saved").stdout, plain, variable)
		h.run("apply", "saved")
		holds("the state", h.stateText(), plain)
		holds("the journal", read(".guestform/journal/*"))
		holds("the pinned host keys", read(".guestform/known_hosts/*"))
		holds("the project's key", read(".guestform/id_ed25519"), privateKey)
		holds("the guest's definition and marker", h.guests()["vm"].definition)
		if admin, is := h.hypervisor.(libvirtAdmin); is {
			seed := admin.daemon.HostPath(admin.disk("vm", "").Source.File.File)
			holds("the seed", string(must(os.ReadFile(seed))), plain, writeOnly, variable, privateKey)
			equal(h.t, "the seed's mode", must(os.Stat(seed)).Mode(), 0o600)
		}
	})
}
