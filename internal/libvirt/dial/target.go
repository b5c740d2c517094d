// Package dial turns a libvirt URI into an open connection, over a Unix socket, SSH, TLS or TCP.
package dial

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

type transport string

const (
	overUnix transport = "unix"
	overSSH  transport = "ssh"
	overTLS  transport = "tls"
	overTCP  transport = "tcp"
)

// A Target is a libvirt daemon and the way to it. Targets can be compared with ==. The zero Target
// is not valid; use Parse or Default.
type Target struct {
	transport        transport
	session          bool
	containers       bool
	user, host, port string
	params           parameters
}

// Parse reads a libvirt URI. It touches neither files nor the network.
func Parse(uri string) (Target, error) {
	u, err := url.Parse(strings.TrimSpace(uri))
	if err != nil {
		// The error would repeat the URI, or a piece of it, and that may hold a password.
		return Target{}, errors.New("the libvirt URL is malformed. Write it like qemu:///system or qemu+ssh://user@host:22/system")
	}
	t, err := fromURL(u)
	if err != nil {
		u.RawQuery = ""
		return Target{}, fmt.Errorf("libvirt URL %q: %w", u.Redacted(), err)
	}
	return t, nil
}

func fromURL(u *url.URL) (Target, error) {
	t := Target{user: u.User.Username(), host: u.Hostname(), port: u.Port()}
	switch u.Scheme {
	case "qemu":
		t.transport = overTLS
		if u.Host == "" {
			t.transport = overUnix
		}
	case "qemu+unix", "qemu+ssh", "qemu+tls", "qemu+tcp":
		t.transport = transport(strings.TrimPrefix(u.Scheme, "qemu+"))
	case "lxc":
		return t, errors.New(`one URL serves VMs and containers. Write qemu:///system, and give the machine kind = "container"`)
	case "qemu+libssh", "qemu+libssh2":
		return t, fmt.Errorf("%s is not supported. Use qemu+ssh, which runs your own ssh", u.Scheme)
	default:
		return t, errors.New("it must start with qemu://, qemu+unix://, qemu+ssh://, qemu+tls:// or qemu+tcp://, as in qemu:///system")
	}

	switch path := strings.TrimSuffix(u.Path, "/"); {
	case path == "/system":
	case path == "/session":
		t.session = true
	case path == "" && (u.Host == "system" || u.Host == "session"):
		return t, fmt.Errorf("a slash is missing. Write %s:///%s", u.Scheme, u.Host)
	default:
		return t, errors.New("it must end in /system or /session, as in qemu:///system")
	}

	if err := t.checkAuthority(u); err != nil {
		return t, err
	}
	if u.Fragment != "" {
		return t, errors.New("it has a #. Write that as %23")
	}
	var err error
	t.params, err = parseParameters(t.transport, u.RawQuery)
	return t, err
}

func (t Target) checkAuthority(u *url.URL) error {
	_, hasPassword := u.User.Password()
	port, _ := strconv.Atoi(t.port)
	switch {
	case hasPassword:
		return errors.New("a password cannot be part of it. Use an SSH key or a TLS certificate")
	case t.user != "" && t.transport != overSSH:
		return errors.New("only qemu+ssh takes a user. Remove the user, or use qemu+ssh")
	case t.transport == overUnix && u.Host != "":
		return errors.New("qemu+unix takes no host. Remove the host, or use qemu+ssh")
	case t.transport != overUnix && t.host == "":
		return fmt.Errorf("it names no host. Write it like qemu+%s://host/system", t.transport)
	case strings.HasPrefix(t.host, "-") || strings.HasPrefix(t.user, "-"):
		return errors.New("a host or user cannot start with a dash. Correct the name")
	case t.port != "" && (port < 1 || port > 65535):
		return fmt.Errorf("port %s is out of range. Use 1 to 65535", t.port)
	}
	return nil
}

// String returns the target's canonical URI, which holds no secret and which Parse reads back.
func (t Target) String() string {
	u := url.URL{Scheme: "qemu+" + string(t.transport), Host: t.host, Path: "/" + t.instance()}
	if strings.Contains(t.host, ":") {
		u.Host = "[" + t.host + "]"
	}
	if t.port != "" {
		u.Host += ":" + t.port
	}
	if t.user != "" {
		u.User = url.User(t.user)
	}

	var query []string
	fields := t.params.fields(t.transport)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if value := *fields[name]; value != "" {
			query = append(query, name+"="+strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(value)))
		}
	}
	u.RawQuery = strings.Join(query, "&")
	if t.transport == overUnix && u.RawQuery == "" {
		u.Scheme = "qemu"
	}
	return u.String()
}

// Session reports whether the daemon is a user's own, unprivileged one.
func (t Target) Session() bool { return t.session }

// Local reports whether the daemon is reached by a Unix socket, and so runs on this machine.
func (t Target) Local() bool { return t.transport == overUnix }

func (t Target) instance() string {
	if t.session {
		return "session"
	}
	return "system"
}

// driverURI is what the daemon calls itself.
func (t Target) driverURI() string {
	if t.containers {
		return "lxc:///system"
	}
	return "qemu:///" + t.instance()
}

// Containers returns the way to the same host's LXC driver. Connecting gives
// ErrNoContainers where there is no such driver.
func (t Target) Containers() Target {
	t.containers = true
	if dir, found := strings.CutSuffix(t.params.socket, "virtqemud-sock"); found {
		t.params.socket = dir + "virtlxcd-sock"
	}
	return t
}
