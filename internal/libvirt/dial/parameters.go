package dial

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// parameters holds a URI's query. A parameter at its default is empty, and a set flag is "1".
type parameters struct {
	socket, mode                 string
	command, netcat, proxy       string
	keyfile, noTTY               string
	knownHosts, knownHostsVerify string
	noVerify, pkiPath            string
}

// fields returns the parameters that a transport takes, by name.
func (p *parameters) fields(tr transport) map[string]*string {
	switch tr {
	case overUnix:
		return map[string]*string{"socket": &p.socket, "mode": &p.mode}
	case overSSH:
		return map[string]*string{
			"socket": &p.socket, "mode": &p.mode, "command": &p.command, "netcat": &p.netcat,
			"proxy": &p.proxy, "keyfile": &p.keyfile, "no_tty": &p.noTTY, "no_verify": &p.noVerify,
			"known_hosts": &p.knownHosts, "known_hosts_verify": &p.knownHostsVerify,
		}
	case overTLS:
		return map[string]*string{"pkipath": &p.pkiPath, "no_verify": &p.noVerify}
	default:
		return nil
	}
}

func parseParameters(tr transport, query string) (parameters, error) {
	var p parameters
	// To libvirt, a plus is a plus.
	values, err := url.ParseQuery(strings.ReplaceAll(query, "+", "%2B"))
	if err != nil {
		return p, errors.New("its parameters are malformed. Write them as ?name=value&name=value, with % as %25")
	}
	fields := p.fields(tr)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		field, value := fields[name], values.Get(name)
		switch {
		case len(fields) == 0:
			return p, fmt.Errorf("unknown parameter %q. Remove it; qemu+%s takes none", name, tr)
		case field == nil:
			return p, fmt.Errorf("unknown parameter %q. Remove it; qemu+%s takes %s", name, tr, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		case len(values[name]) > 1:
			return p, fmt.Errorf("%s is given twice. Keep one", name)
		case value == "" || strings.ContainsFunc(value, unicode.IsControl):
			return p, fmt.Errorf("%s is empty or has a control character. Give it a value, or remove it", name)
		}
		if *field, err = canonical(name, value); err != nil {
			return p, err
		}
	}
	return p, p.checkConflicts()
}

// canonical checks a value and gives all its spellings one form.
func canonical(name, value string) (string, error) {
	choose := func(byDefault string, others ...string) (string, error) {
		switch {
		case value == byDefault:
			return "", nil
		case slices.Contains(others, value):
			return value, nil
		}
		return "", fmt.Errorf("%s cannot be %q. Use %s or %s", name, value, byDefault, strings.Join(others, " or "))
	}
	switch name {
	case "mode":
		return choose("auto", "direct", "legacy")
	case "proxy":
		return choose("auto", "native", "netcat")
	case "known_hosts_verify":
		return choose("normal", "auto", "ignore")
	case "no_verify":
		if n, err := strconv.Atoi(value); err == nil && n != 0 {
			value = "1"
		}
		return choose("0", "1")
	case "no_tty":
		if n, _ := strconv.Atoi(value); n == 0 {
			return "", errors.New("no_tty can only be 1, since ssh is never allowed to prompt. Remove it")
		}
		return "", nil
	case "socket":
		if !strings.HasPrefix(value, "/") {
			return "", fmt.Errorf("socket %q is relative. Give its absolute path", value)
		}
	}
	return value, nil
}

func (p *parameters) checkConflicts() error {
	switch {
	case p.socket != "" && p.mode != "":
		return errors.New("socket and mode both choose the socket. Keep one")
	case p.proxy == "native" && (p.socket != "" || p.netcat != ""):
		return errors.New("proxy=native cannot use socket or netcat. Remove proxy")
	case p.noVerify != "" && p.knownHostsVerify != "":
		return errors.New("no_verify and known_hosts_verify both say how host keys are checked. Keep one")
	case p.knownHostsVerify == "ignore" && p.knownHosts != "":
		return errors.New("known_hosts_verify=ignore would not read known_hosts. Keep one")
	}
	return nil
}
