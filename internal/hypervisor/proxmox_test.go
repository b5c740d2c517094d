package hypervisor

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/guestform/guestform/internal/proxmox/api"
)

func TestArgumentsOutrankTheEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"URL": "https://a", "ENDPOINTS": "https://b, https://c", "TOKEN": "t", "INSECURE": "1", "USER": "", "PASSWORD": "", "CA_FILE": "", "FINGERPRINT": "",
	} {
		t.Setenv("GUESTFORM_"+name, value)
	}
	for _, c := range []struct {
		cfg  Config
		want api.Config
	}{
		{Config{}, api.Config{Endpoints: []string{"https://a", "https://b", "https://c"}, Token: "t", Insecure: true}},
		{Config{URL: "https://z", Insecure: new(false)}, api.Config{Endpoints: []string{"https://z"}, Token: "t"}},
		{Config{URL: "https://z", User: "u", Password: "p", CAFile: "ca"}, api.Config{Endpoints: []string{"https://z"}, User: "u", Password: "p", CAFile: "ca"}},
	} {
		got, err := proxmoxSettings(c.cfg)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%+v: %v\n%s", c.cfg, err, diff)
		}
	}
}
