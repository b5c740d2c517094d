package bpg

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func providerSettings(t *testing.T, block string) dialect.Values {
	t.Helper()
	s, err := Provider().Settings([]byte("{" + block + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestLogin(t *testing.T) {
	t.Setenv("PM_VE_ENDPOINT", "https://pve.example/api2/json")
	t.Setenv("PROXMOX_VE_USERNAME", "ops@pve")
	t.Setenv("PROXMOX_VE_PASSWORD", "secret")
	t.Setenv("PROXMOX_VE_API_TOKEN", "a@pve!b=c")
	t.Setenv("PROXMOX_VE_INSECURE", "1")
	const url = "https://pve.example:443"
	for block, want := range map[string]hypervisor.Config{
		``: {URL: url, Token: "a@pve!b=c", Insecure: new(true), MinTLS: tls.VersionTLS13},
		`"api_token": "", "insecure": false, "min_tls": "1.2", "endpoint": "https://[::1]:8006/"`: {
			URL: "https://[::1]:8006", User: "ops@pve", Password: "secret", Insecure: new(false), MinTLS: tls.VersionTLS12,
		},
		`"api_token": "", "auth_ticket": "t", "csrf_prevention_token": "c"`: {URL: url, Ticket: "t", CSRF: "c", Insecure: new(true), MinTLS: tls.VersionTLS13},
	} {
		if got, err := login(providerSettings(t, block)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v), want %+v", block, got, err, want)
		}
	}
	for block, want := range map[string]string{
		`"endpoint": "pve1:8006"`:                             `such as "https://pve1:8006/"`,
		`"min_tls": "2"`:                                      `write "1.3" or "1.2"`,
		`"api_token": "", "password": ""`:                     "has no login",
		`"random_vm_ids": true, "random_vm_id_start": 100000`: "above random_vm_id_end",
	} {
		if _, err := login(providerSettings(t, block)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", block, err, want)
		}
	}
	if ids := randomIDs(providerSettings(t, `"random_vm_ids": true, "random_vm_id_end": 20000`)); ids != (proxmox.IDRange{From: 10000, To: 20000}) {
		t.Errorf("random ids are %v", ids)
	}
}

func TestLoginByTicket(t *testing.T) {
	server := simtest.Start(t, sim.Options{})
	var ticket struct{ Ticket, CSRFPreventionToken string }
	if err := json.Unmarshal(server.Do("POST /access/ticket", "username=root@pam", "password="+server.Password()), &ticket); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{ticket.Ticket: "<nil>", "PVE:root@pam:0::stale": "does not accept the ticket of root@pam"} {
		cfg, err := Provider().Reach(providerSettings(t, fmt.Sprintf(`"endpoint": %q, "insecure": true, "auth_ticket": %q, "csrf_prevention_token": %q`, server.URL, text, ticket.CSRFPreventionToken)))
		if err != nil {
			t.Fatal(err)
		}
		client, err := hypervisor.ProxmoxClient(cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		if got := fmt.Sprint(client.Do(t.Context(), "POST", "/pools", map[string]string{"poolid": "lab"})); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSSHSettingsFallBack(t *testing.T) {
	t.Setenv("SSH_AUTH_SOCK", "/run/agent")
	t.Setenv("PM_VE_SSH_AGENT", "true")
	const api = `"endpoint": "https://pve1:8006", "username": "ops@pam", "password": "secret"`
	if s, err := sshLogin(providerSettings(t, api)); err != nil || s.User != "ops" || s.Password != "secret" || s.AgentSocket != "/run/agent" {
		t.Errorf("without a block: %+v, %v", s, err)
	}
	if s, err := sshLogin(providerSettings(t, api+`, "ssh": [{"username": "root", "agent": false}]`)); err != nil || s.User != "root" || s.AgentSocket != "" {
		t.Errorf("with a block: %+v, %v", s, err)
	}
	t.Setenv("PROXMOX_VE_SSH_SOCKS5_SERVER", "proxy:1080")
	if _, err := sshLogin(providerSettings(t, api)); err == nil {
		t.Error("a proxy in the environment was passed over")
	}
}

func FuzzBytesOf(f *testing.F) {
	for _, seed := range []string{"8G", "2252M", "1.5TiB", "528k", "100", "G", "-1G"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n := pveguest.Bytes(text); n < 0 || pveguest.Bytes(inBytes(text)) != n {
			t.Errorf("%q is %d bytes, which read back as %d", text, n, pveguest.Bytes(inBytes(text)))
		}
	})
}
