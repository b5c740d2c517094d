package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/home"
	"github.com/guestform/guestform/internal/wording"
)

// ProxyCommand returns the command that carries a connection to a guest through a qemu+ssh host, or
// nil for any other target. One argument is "%h:%p", which stands for the guest's address and port.
// The arguments are not quoted.
func (t Target) ProxyCommand() []string {
	if t.transport != overSSH {
		return nil
	}
	return t.sshCommand([]string{"-W", "%h:%p"})
}

// login returns ssh and the options that the URI asks for. All else is left to the user's config.
func (t Target) login() []string {
	p := t.params
	argv := []string{cmp.Or(home.Expand(p.command), "ssh")}
	add := func(when bool, args ...string) {
		if when {
			argv = append(argv, args...)
		}
	}
	add(t.user != "", "-l", t.user)
	add(t.port != "", "-p", t.port)
	add(p.keyfile != "", "-i", home.Expand(p.keyfile))
	add(p.knownHosts != "", "-o", `UserKnownHostsFile="`+strings.ReplaceAll(p.knownHosts, `"`, `\"`)+`"`)
	add(p.noVerify != "" || p.knownHostsVerify == "auto", "-o", "StrictHostKeyChecking=accept-new")
	add(p.knownHostsVerify == "ignore", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile="+os.DevNull)
	return argv
}

// loginCommand is what a user would type to reach the host.
func (t Target) loginCommand(remote ...string) string {
	return wording.ShellCommand(slices.Concat(t.login(), []string{t.host}, remote))
}

// sshCommand returns an unattended ssh. Of repeated options ssh keeps the first, so extra wins.
func (t Target) sshCommand(extra []string, remote ...string) []string {
	return slices.Concat(t.login(), extra, []string{
		"-T", "-x", "-a",
		"-o", "BatchMode=yes",
		"-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=4",
		// Use the user's shared connection, but do not become one that others would lose with us.
		"-o", "ControlMaster=no",
		// Leave out what the user's config adds for interactive logins.
		"-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none", "-o", "PermitLocalCommand=no",
		"--", t.host,
	}, remote)
}

// lastPause is the longest between two tries at a busy server. All add up to about twice that.
const lastPause = 3200 * time.Millisecond

// connectSSH tries again while sshd turns it away, as one does that has ten handshakes under way.
func (t Target) connectSSH(ctx context.Context) (*libvirt.Libvirt, error) {
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		l, err := t.trySSH(ctx)
		if !errors.Is(err, errTurnedAway) || pause > lastPause {
			return l, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (t Target) trySSH(ctx context.Context) (*libvirt.Libvirt, error) {
	if key := home.Expand(t.params.keyfile); key != "" {
		// ssh would only warn, and go on with other keys.
		if _, err := os.Stat(key); err != nil {
			return nil, fmt.Errorf("cannot read the key: %w. Correct the URL's keyfile", err)
		}
	}
	p, err := startSSH(t.sshCommand([]string{"-o", "LogLevel=INFO"}, wording.ShellCommand([]string{"sh", "-c", t.relayScript()})))
	if err != nil {
		return nil, err
	}
	l, err := t.open(ctx, p)
	if !errors.Is(err, errHungUp) {
		return l, err
	}
	if verdict, socket := relayVerdict(p.chatter.String()); verdict == noRelay {
		return t.connectForwarded(ctx, socket)
	}
	return nil, t.explainSSH(ctx, p)
}

// connectForwarded has ssh forward a private local socket to the daemon's.
func (t Target) connectForwarded(ctx context.Context, socket string) (*libvirt.Libvirt, error) {
	dir, err := os.MkdirTemp("", "guestform-ssh-")
	if err != nil {
		return nil, fmt.Errorf("cannot forward the socket: %w. Check TMPDIR", err)
	}
	defer os.RemoveAll(dir)
	local := filepath.Join(dir, "sock")

	// Unlike -N, a command that waits for input ends ssh even if this process is killed. A shared
	// connection would keep the forwarding after we have gone.
	p, err := startSSH(t.sshCommand([]string{
		"-o", "LogLevel=INFO", "-o", "ClearAllForwardings=no", "-o", "ExitOnForwardFailure=no",
		"-o", "ControlPath=none", "-L", local + ":" + socket,
	}, "sh -c 'read line'"))
	if err != nil {
		return nil, err
	}

	var l *libvirt.Libvirt
	conn, err := dialForwarded(ctx, p, local)
	if err == nil {
		l, err = t.open(ctx, tunnel{conn, p})
	}
	if !errors.Is(err, errHungUp) {
		return l, err
	} else if turnedAway.MatchString(p.stderr.String()) {
		return nil, t.explainSSH(ctx, p)
	}
	return nil, fmt.Errorf("%[1]s has no virt-ssh-helper, socat or nc with -U, and its sshd did not forward %[2]s (%[3]s). On %[1]s, install libvirt's client tools, socat or netcat-openbsd; or set AllowTcpForwarding and AllowStreamLocalForwarding to yes in sshd_config",
		t.host, socket, lastLine(p.stderr.String()))
}

// dialForwarded waits for ssh to listen, and ends it if it never does.
func dialForwarded(ctx context.Context, p *sshProcess, path string) (net.Conn, error) {
	for {
		if conn, err := net.Dial("unix", path); err == nil {
			return conn, nil
		}
		select {
		case <-time.After(pollInterval):
		case <-p.exited:
			return nil, errors.Join(errHungUp, p.Close())
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), p.Close())
		}
	}
}

// A tunnel is a forwarded connection that ends its ssh when closed.
type tunnel struct {
	io.ReadWriteCloser
	ssh *sshProcess
}

func (t tunnel) Close() error { return errors.Join(t.ReadWriteCloser.Close(), t.ssh.Close()) }
