package project

import (
	"cmp"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/hypervisor"
)

// Setting is an argument of a provider block, and the environment variables that stand in for it.
type Setting struct {
	Argument  string
	Variables []string
}

// Variable returns the first of s's variables that is set, or "".
func (s Setting) Variable() string {
	if i := slices.IndexFunc(s.Variables, func(name string) bool { return os.Getenv(name) != "" }); i >= 0 {
		return s.Variables[i]
	}
	return ""
}

// In returns s's value in a provider block, or else in the environment. It is
// empty if the block has a value that is unknown.
func (s Setting) In(block Value) string {
	if v := block.Get(s.Argument); !v.IsKnown() || v.String() != "" {
		return v.String()
	}
	return os.Getenv(s.Variable())
}

// Settings are how a provider says where its hypervisor is, and how to log in.
type Settings struct {
	URL, Insecure, User, Password Setting
	// Token has the parts that are joined by "=". Libvirt has none.
	Token []Setting
}

// Settings returns those of d's provider. The native ones list no variables, as
// hypervisor.Open reads them.
func (d Dialect) Settings() Settings {
	bpg := func(name string) Setting {
		return Setting{name, []string{"PROXMOX_VE_" + strings.ToUpper(name), "PM_VE_" + strings.ToUpper(name)}}
	}
	telmate := func(name string) Setting { return Setting{name, []string{strings.ToUpper(name)}} }
	switch d {
	case BPG:
		return Settings{bpg("endpoint"), bpg("insecure"), bpg("username"), bpg("password"), []Setting{bpg("api_token")}}
	case Telmate2, Telmate3:
		return Settings{
			telmate("pm_api_url"), telmate("pm_tls_insecure"), telmate("pm_user"), Setting{"pm_password", []string{"PM_PASS"}},
			[]Setting{telmate("pm_api_token_id"), telmate("pm_api_token_secret")},
		}
	case Libvirt08, Libvirt09:
		return Settings{URL: Setting{"uri", []string{"LIBVIRT_DEFAULT_URI"}}}
	}
	return Settings{Setting{"url", nil}, Setting{"insecure", nil}, Setting{"user", nil}, Setting{"password", nil}, []Setting{{"token", nil}}}
}

// Login is how a provider configuration reaches its hypervisor.
type Login struct {
	hypervisor.Config
	// Unknown names the arguments that matter and cannot be evaluated. URLKnown
	// says that the address is not among them.
	Unknown  []string
	URLKnown bool
}

// Login reads a provider block of d's, which may be unset.
func (d Dialect) Login(block Value) (l Login) {
	read := func(s Setting) string {
		if !block.Get(s.Argument).IsKnown() {
			l.Unknown = append(l.Unknown, s.Argument)
		}
		return s.In(block)
	}
	settings := d.Settings()
	l.URL = read(settings.URL)
	if l.URLKnown = l.Unknown == nil; settings.Token == nil {
		// One that cannot be translated is left for the connection to refuse.
		if address, err := d.LibvirtURL(l.URL); l.URLKnown && err == nil {
			l.URL = address
		}
		return l
	}
	var token []string
	for _, part := range settings.Token {
		token = append(token, read(part))
	}
	if !slices.Contains(token, "") {
		l.Token = strings.Join(token, "=")
	}
	// The native provider refuses two logins, and the others prefer the token.
	if l.Token == "" || d == Native {
		l.User, l.Password = read(settings.User), read(settings.Password)
	}
	if insecure, err := strconv.ParseBool(read(settings.Insecure)); err == nil {
		l.Insecure = &insecure
	}
	if d != Native {
		l.URL = withHTTPSPort(l.URL)
		return l
	}
	l.CAFile, l.Fingerprint = read(Setting{"ca_file", nil}), read(Setting{"fingerprint", nil})
	l.Accelerator = cmp.Or(read(Setting{"accelerator", nil}), os.Getenv("GUESTFORM_ACCELERATOR"))
	for _, endpoint := range block.Each("endpoints") {
		if text, known := endpoint.Text(); known {
			l.Endpoints = append(l.Endpoints, text)
		}
	}
	return l
}

// withHTTPSPort spells out what no port means to the other providers. To guestform it means 8006.
func withHTTPSPort(address string) string {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.Port() != "" {
		return address
	}
	u.Host += ":443"
	return u.String()
}
