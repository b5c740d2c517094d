package dial

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/guestform/guestform/internal/wording"
)

// What the relay script prints, with a socket's path, when it cannot relay.
const (
	verdictPrefix = "guestform-relay:"
	noHelper      = "no-helper"
	noNetcat      = "no-netcat"
	noSocket      = "no-socket"
	noAccess      = "no-access"
	noRelay       = "no-relay"
)

// relayScript returns a POSIX shell script that joins its input and output to the daemon's socket,
// by the first program that can. It is one line, since the login shell that passes it on may be csh.
func (t Target) relayScript() string {
	p := t.params
	steps := []string{
		`has() { command -v "$1" >/dev/null; }`,
		`stop() { echo; echo ` + verdictPrefix + `$1 "$s"; exit 1; }`,
	}
	add := func(step string) { steps = append(steps, step) }

	if p.proxy != "netcat" && p.socket == "" && p.netcat == "" {
		uri := t.driverURI()
		if p.mode != "" {
			uri += "?mode=" + p.mode
		}
		add(`has virt-ssh-helper && exec virt-ssh-helper "` + uri + `"`)
	}
	if p.proxy == "native" {
		add(`stop ` + noHelper)
		return strings.Join(steps, "; ")
	}

	add(`for s in ` + t.remoteSockets() + `; do test -S "$s" && break; done`)
	add(`test -S "$s" || stop ` + noSocket)
	add(`test -w "$s" || stop ` + noAccess)

	// OpenBSD's netcat lingers after its input ends unless given -N; BusyBox's has no -U.
	add(`try() { has "$1" && case $("$1" -h 2>&1) in *-N*-U*) exec "$1" -N -U "$s";; *-U*) exec "$1" -U "$s";; esac; }`)
	if p.netcat != "" {
		add(`n=` + wording.ShellWord(p.netcat))
		add(`try "$n"; has "$n" && exec "$n" -U "$s"; stop ` + noNetcat)
	} else {
		add(`try nc; try ncat; has socat && exec socat - "UNIX-CONNECT:$s"; stop ` + noRelay)
	}
	return strings.Join(steps, "; ")
}

// remoteSockets returns the sockets to try, as shell words.
func (t Target) remoteSockets() string {
	if t.params.socket != "" {
		return wording.ShellWord(t.params.socket)
	}
	dir := systemSocketDir
	if t.session {
		dir = "${XDG_RUNTIME_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}}/libvirt"
	}
	var words []string
	for _, name := range t.socketNames() {
		words = append(words, fmt.Sprintf(`"%s/%s"`, dir, name))
	}
	return strings.Join(words, " ")
}

// relayVerdict finds why the script stopped, or returns nothing if it did not say.
func relayVerdict(output string) (verdict, socket string) {
	if m := regexp.MustCompile(`(?m)^` + verdictPrefix + `(\S+) (.*)$`).FindStringSubmatch(output); m != nil {
		return m[1], m[2]
	}
	return "", ""
}
