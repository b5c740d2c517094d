package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	errTurnedAway = errors.New("the connection was closed before any login")
	// turnedAway also matches after a jump host's failure, which has a line of its own.
	turnedAway = regexp.MustCompile(`(?m)_exchange_identification|^Connection (closed|reset) by \S+ port`)
)

// explainSSH says why an ssh that has exited did not lead to the daemon.
func (t Target) explainSSH(ctx context.Context, p *sshProcess) error {
	stderr := p.stderr.String()
	verdict, socket := relayVerdict(p.chatter.String())
	find := func(pattern string) string {
		return strings.TrimSuffix(regexp.MustCompile(`(?m)^.*(`+pattern+`).*$`).FindString(stderr), ".")
	}

	switch {
	case verdict == noHelper:
		return fmt.Errorf("%s has no virt-ssh-helper. Install libvirt's client tools there, or remove proxy=native from the URL", t.host)
	case verdict == noNetcat:
		return fmt.Errorf("%s has no program %s. Install it there, or remove netcat from the URL", t.host, t.params.netcat)
	case verdict == noAccess, find(`(virt-ssh-helper|nc|socat)\b.*: Permission denied`) != "":
		return fmt.Errorf("the user may not open %s. %s", cmp.Or(socket, "libvirt's socket"), t.groupFix())
	case verdict == noSocket, find(`^(virt-ssh-helper|nc|Ncat|.* socat)\b.*(No such file|refused)`) != "":
		return t.noRemoteDaemon(socket)
	case find(`Host key verification failed`) != "":
		return unreached{t.explainHostKey(ctx, stderr)}
	}
	if line := find(`Permission denied \(|Too many authentication failures`); line != "" {
		return unreached{fmt.Errorf("ssh could not log in without a prompt (%s). Load your key with `ssh-add` or name it with ?keyfile=, and authorise it on the host with `ssh-copy-id`", line)}
	}
	if line := find(`^ssh: |open failed`); line != "" {
		return unreached{fmt.Errorf("%s. Check the host's name and port, and that `%s` works", line, t.loginCommand())}
	}
	said := cmp.Or(lastLine(stderr), lastLine(p.chatter.String()), p.cmd.ProcessState.String())
	if turnedAway.MatchString(stderr) {
		return unreached{fmt.Errorf("%w (%s). Check that `%s` works; if the host is busy, raise MaxStartups in its sshd_config", errTurnedAway, said, t.loginCommand())}
	}
	return fmt.Errorf("ssh ended early (%s). Check that `%s` works", said, t.loginCommand("virsh", "-c", t.driverURI(), "version"))
}

func (t Target) noRemoteDaemon(socket string) error {
	fix := "Install libvirt there, and run " + startFix
	switch {
	case t.params.socket != "":
		fix = "Start the daemon, or correct the URL's socket"
	case t.session:
		fix = "Install libvirt there with virt-ssh-helper, which starts the session daemon"
	}
	return fmt.Errorf("no daemon is listening on %s at %s. %s", cmp.Or(socket, "libvirt's socket"), t.host, fix)
}

// explainHostKey runs ssh again, since only its debugging output shows a key that it rejects. That
// takes the same route as before, and also covers the key of a jump host.
func (t Target) explainHostKey(ctx context.Context, stderr string) error {
	host, key := t.host, "not shown by ssh"
	if p, err := startSSH(t.sshCommand([]string{"-v"}, "true")); err == nil {
		select {
		case <-p.exited:
		case <-ctx.Done():
		}
		_ = p.Close()
		upToFailure, _, _ := strings.Cut(p.stderr.String(), "Host key verification failed")
		host = cmp.Or(lastMatch(`Authenticating to (\S+) as`, upToFailure), host)
		key = cmp.Or(lastMatch(`Server host (?:key|certificate): (\S+ [^\s,]+)`, upToFailure), key)
	}

	const compare = "Compare it with what `ssh-keygen -lf /etc/ssh/ssh_host_%s_key.pub` prints on that host"
	kind := cmp.Or(lastMatch(`^(?:ssh-)?(ed25519|ecdsa|rsa)`, key), "ed25519")
	if old := lastMatch(`Offending \S+ key in (.+)`, stderr); old != "" {
		return fmt.Errorf("the host key of %s has changed to %s; the host was reinstalled, or someone is intercepting the connection. "+compare+". Only if they match, delete the old key at %s and run `%s` once",
			host, key, kind, old, t.loginCommand())
	}
	return fmt.Errorf("the host key of %s is not trusted yet: %s. "+compare+", then run `%s` once and answer yes",
		host, key, kind, t.loginCommand())
}

// lastMatch returns the first group of the pattern's last match in text.
func lastMatch(pattern, text string) string {
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	if len(matches) == 0 {
		return ""
	}
	return matches[len(matches)-1][1]
}
