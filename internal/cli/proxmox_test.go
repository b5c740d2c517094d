//go:build unix

package cli_test

import (
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func TestProxmoxSetupPrintsSettingsForAShell(t *testing.T) {
	for _, version := range []int{8, 9} {
		s, u := simtest.Start(t, sim.Options{Version: version}), newUser(t, "", "")
		admin := u.typing(s.Password() + "\n")
		admin.run(1, "proxmox", "setup", "-url", s.URL).says(s.Fingerprint, "GUESTFORM_FINGERPRINT")

		r := admin.run(0, "proxmox", "setup", "-url", s.URL+"/", "-fingerprint", s.Fingerprint)
		r.omits(s.Password())
		read := u.exec(0, "sh", "-ec", r.stdout+`printenv GUESTFORM_URL GUESTFORM_TOKEN GUESTFORM_FINGERPRINT`)
		values := strings.Fields(read.stdout)
		if len(values) != 3 || values[0] != s.URL || values[2] != s.Fingerprint {
			t.Fatalf("a shell reads %q from\n%s", values, r.stdout)
		}
		if _, err := s.TryAs(values[1], "GET /version"); err != nil {
			t.Error(err)
		}
		_, secret, _ := strings.Cut(values[1], "=")
		r.saysTimes(1, secret)

		// The token that is now in the environment is not taken for an administrator's.
		again := admin.with("GUESTFORM_URL="+values[0], "GUESTFORM_TOKEN="+values[1], "GUESTFORM_FINGERPRINT="+values[2])
		again.run(0, "proxmox", "setup").says("is kept", "-rotate").omits("GUESTFORM_TOKEN=")
		again.run(0, "proxmox", "setup", "-print").says("nothing to run").omits("pveum")
		again.run(0, "proxmox", "setup", "-rotate").says("GUESTFORM_TOKEN=").omits(secret)
	}
}

func TestProxmoxSetupLogins(t *testing.T) {
	s := simtest.Start(t, sim.Options{})
	u := newUser(t, "", "").with("GUESTFORM_URL="+s.URL, "GUESTFORM_CA_FILE="+s.CAFile)
	u.run(1, "proxmox", "setup").says("needs the password of root@pam")
	u.typing("hunter2").run(1, "proxmox", "setup").says("does not accept the login of root@pam").omits("hunter2")

	token := u.with("GUESTFORM_TOKEN=" + s.Token())
	token.run(1, "proxmox", "setup", "-login=ada@pve").says("needs the password of ada@pve")
	token.run(0, "proxmox", "setup", "-print").says("pveum user add guestform@pve")
	token.run(0, "proxmox", "setup", "-user=ci@pve", "-token-name=deploy", "-ha").
		says("GUESTFORM_TOKEN='ci@pve!deploy=", "Guestform-ha", "GUESTFORM_CA_FILE='"+s.CAFile).omits(s.Token(), "GUESTFORM_FINGERPRINT")
	u.with("GUESTFORM_PASSWORD="+s.Password()).run(0, "proxmox", "setup", "-insecure").
		says("Made the user guestform@pve", "GUESTFORM_INSECURE='1'", "Unset GUESTFORM_PASSWORD").omits("GUESTFORM_CA_FILE")
}

func TestProxmoxSetupWithoutAServer(t *testing.T) {
	u := newUser(t, "", "")
	u.run(0, "proxmox", "setup", "-print", "-version=8").says("VM.Monitor", "pvesm set local").omits("VM.GuestAgent")
	u.run(0, "proxmox", "setup", "-print", "-version", "9", "-storage=nas").says("VM.GuestAgent.Audit", "pvesm set nas").omits("VM.Monitor")
	u.run(1, "proxmox", "setup").says("-url=")
	u.run(1, "proxmox", "setup", "-version=9").says("-version is for -print")
	u.run(1, "proxmox", "setup", "-print", "-version=9", "-insecure").says("without asking a server")
	u.with("GUESTFORM_URL=qemu:///system").run(1, "proxmox", "setup").says("https://pve1:8006", "GUESTFORM_URL")
	u.run(1, "proxmox", "set").says(`no command "proxmox set"`)
}
