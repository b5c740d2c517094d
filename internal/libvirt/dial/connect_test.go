package dial

import (
	"testing"

	"github.com/digitalocean/go-libvirt"
)

func TestRefusalsNameTheirFix(t *testing.T) {
	target := mustParse(t, "qemu+tcp://host/system")
	for want, refusal := range map[string]libvirt.Error{
		"SASL":                       {Code: uint32(libvirt.ErrAuthFailed), Message: "authentication failed: authentication required"},
		"libvirt-daemon-driver-qemu": {Code: uint32(libvirt.ErrNoConnect), Message: "no connection driver available for qemu:///system"},
	} {
		wantError(t, target.explainRefusal(refusal), refusal.Message, want)
	}
}

func TestZeroTargetIsRefused(t *testing.T) {
	_, err := Target{}.Connect(t.Context())
	wantError(t, err, "no URL")
}
