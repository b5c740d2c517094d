package hypervisor

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// IsProxmox reports whether url is meant for a Proxmox node, not for libvirt.
func IsProxmox(url string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(url)), "://")
	return scheme == "https" || scheme == "http"
}

// ProxmoxClient returns a client for cfg, with the environment's settings where
// cfg has none.
func ProxmoxClient(cfg Config) (*api.Client, error) {
	settings, err := proxmoxSettings(cfg)
	if err != nil {
		return nil, err
	}
	return api.New(settings)
}

func proxmoxSettings(cfg Config) (api.Config, error) {
	getenv := os.Getenv
	if cfg.Dialect {
		getenv = func(string) string { return "" }
	}
	url, others := cmp.Or(cfg.URL, getenv("GUESTFORM_URL")), cfg.Endpoints
	// Failing over to another cluster would change the wrong guests.
	if len(others) == 0 && sameEndpoint(url, getenv("GUESTFORM_URL")) {
		others = strings.FieldsFunc(getenv("GUESTFORM_ENDPOINTS"), func(r rune) bool { return r == ',' || r == ' ' })
	}
	s := api.Config{
		Endpoints: append([]string{url}, others...),
		Token:     cfg.Token, User: cmp.Or(cfg.User, getenv("GUESTFORM_USER")), Password: cfg.Password,
		Ticket: cfg.Ticket, CSRF: cfg.CSRF, MinTLS: cfg.MinTLS, Route: cfg.Route,
		CAFile: cfg.CAFile, Fingerprint: cfg.Fingerprint, Insecure: cfg.Insecure != nil && *cfg.Insecure,
	}
	if s.Token == "" && s.Password == "" {
		if s.Password = getenv("GUESTFORM_PASSWORD"); cfg.User == "" {
			s.Token = getenv("GUESTFORM_TOKEN")
		}
	}
	if s.CAFile != "" || s.Fingerprint != "" || s.Insecure {
		return s, nil
	}
	s.CAFile, s.Fingerprint = os.Getenv("GUESTFORM_CA_FILE"), os.Getenv("GUESTFORM_FINGERPRINT")
	if text := getenv("GUESTFORM_INSECURE"); text != "" && cfg.Insecure == nil {
		var err error
		if s.Insecure, err = strconv.ParseBool(text); err != nil {
			return s, fmt.Errorf("GUESTFORM_INSECURE is %q: set it to 1 or 0", text)
		}
	}
	return s, nil
}

func sameEndpoint(a, b string) bool {
	x, errX := api.ParseEndpoint(a)
	y, errY := api.ParseEndpoint(b)
	return errX == nil && errY == nil && x == y
}
