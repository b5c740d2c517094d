// Package bpg serves the configurations and states of bpg/proxmox, from release 0.77 on.
//
// A VM or container is described by a table (vm_table.go, container_table.go) whose rows
// tie each argument to a key of the guest's configuration. The schema comes from the
// table, and so do both directions: encode.go and desire.go towards the driver, and
// decode.go back. settle.go compares by meaning. The driver does everything else.
package bpg

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

// longPrefix begins the name that every type has had from the start.
const longPrefix = "proxmox_virtual_environment_"

const oldestTLS = "Nothing older than TLS 1.2 is ever used."

// Provider declares the dialect.
func Provider() *dialect.Provider {
	return &dialect.Provider{
		Dialect: project.BPG, Source: "bpg/proxmox", Oldest: "0.77.0", Before: "1.0.0",
		Fields: providerFields(), Login: login,
		Resources: []*dialect.Resource{
			vmType().resource(),
			containerType().resource(),
			fileResource(), downloadResource(), haType().resource(), poolType().resource(), membershipResource(),
			roleType().resource(), userType().resource(), tokenType().resource(),
		},
		DataSources: []*dialect.Resource{vmSource(), vmsSource(), nodesSource(), datastoresSource(), fileDataSource(), versionSource()},
	}
}

// variables returns the two names of a setting's environment variable.
func variables(name string) []string { return []string{"PROXMOX_VE_" + name, "PM_VE_" + name} }

func providerFields() dialect.Fields {
	setting := func(variable string) dialect.Field { return dialect.String().Env(variables(variable)...) }
	return dialect.Fields{
		"endpoint":              setting("ENDPOINT"),
		"insecure":              dialect.Bool().Env(variables("INSECURE")...),
		"min_tls":               setting("MIN_TLS").Note(oldestTLS),
		"api_token":             setting("API_TOKEN").Sensitive(),
		"auth_ticket":           setting("AUTH_TICKET").Sensitive(),
		"csrf_prevention_token": setting("CSRF_PREVENTION_TOKEN").Sensitive(),
		"username":              setting("USERNAME"),
		"password":              setting("PASSWORD").Sensitive(),
		"otp":                   setting("OTP").Unsupported().Note("A run logs in more than once, and a code is good for one login: use api_token or auth_ticket."),
		"tmp_dir":               setting("TMPDIR"),
		"random_vm_ids":         dialect.Bool(),
		"random_vm_id_start":    dialect.Int().Default(10_000).Between(100, 999_999_999),
		"random_vm_id_end":      dialect.Int().Default(99_999).Between(100, 999_999_999),
		"ssh":                   dialect.Block(sshFields()),
	}
}

// login prefers a token to a ticket, and that to a password.
func login(s dialect.Values) (hypervisor.Config, error) {
	cfg := hypervisor.Config{URL: pveguest.Endpoint(s.Text("endpoint")), Insecure: new(s.Bool("insecure"))}
	if cfg.URL == "" {
		return cfg, errors.New(`set endpoint, or PROXMOX_VE_ENDPOINT, to a node's address such as "https://pve1:8006/"`)
	}
	if cfg.MinTLS = tlsVersion(s.Text("min_tls")); cfg.MinTLS == 0 {
		return cfg, fmt.Errorf(`min_tls is %q: write "1.3" or "1.2"`, s.Text("min_tls"))
	}
	if ids := randomIDs(s); ids.From > ids.To {
		return cfg, fmt.Errorf("random_vm_id_start is %d, which is above random_vm_id_end: raise that to more than %[1]d", ids.From)
	}
	switch {
	case s.Text("api_token") != "":
		cfg.Token = s.Text("api_token")
	case s.Text("auth_ticket") != "" && s.Text("csrf_prevention_token") != "":
		cfg.Ticket, cfg.CSRF = s.Text("auth_ticket"), s.Text("csrf_prevention_token")
	case s.Text("username") != "" && s.Text("password") != "":
		cfg.User, cfg.Password = s.Text("username"), s.Text("password")
	default:
		return cfg, errors.New("the provider has no login: set api_token or PROXMOX_VE_API_TOKEN; or else username and password, " +
			"or auth_ticket and csrf_prevention_token")
	}
	return cfg, nil
}

// tlsVersion returns 0 for what is none.
func tlsVersion(text string) uint16 {
	return map[string]uint16{"": tls.VersionTLS13, "1.3": tls.VersionTLS13, "1.2": tls.VersionTLS12, "1.1": tls.VersionTLS11, "1.0": tls.VersionTLS10}[strings.TrimSpace(text)]
}

func randomIDs(s dialect.Values) proxmox.IDRange {
	if !s.Bool("random_vm_ids") {
		return proxmox.IDRange{}
	}
	return proxmox.IDRange{From: s.Int("random_vm_id_start"), To: s.Int("random_vm_id_end")}
}

// bothNames returns those of a type that has been given a short one too.
func bothNames(name string) []string { return []string{longPrefix + name, "proxmox_" + name} }
