package dial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
)

// connectTimeout leaves room for a session daemon to start, or for a touch of a security key.
const connectTimeout = 45 * time.Second

// Connect returns an open connection. It gives up when ctx ends, or after 45 seconds; once it has
// returned, ctx has no effect. Disconnect, or the loss of the connection, ends any ssh process. A
// lost connection cannot be reopened: call Connect again.
func (t Target) Connect(ctx context.Context) (*libvirt.Libvirt, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()

	var connect func(context.Context) (*libvirt.Libvirt, error)
	switch t.transport {
	case overUnix:
		connect = t.connectUnix
	case overSSH:
		connect = t.connectSSH
	case overTLS:
		connect = t.connectTLS
	case overTCP:
		connect = t.connectTCP
	default:
		return nil, errors.New("cannot connect to libvirt: no URL was given")
	}

	l, err := connect(ctx)
	switch {
	case err == nil:
		return l, nil
	case errors.Is(ctx.Err(), context.Canceled):
		err = ctx.Err()
	case ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded):
		err = unreached{fmt.Errorf("no answer in time (%w). %s", context.DeadlineExceeded, t.silenceFix())}
	}
	return nil, fmt.Errorf("cannot connect to libvirt at %s: %w", t, err)
}

// unreached is a failure on the way to the daemon.
type unreached struct{ error }

func (u unreached) Unwrap() error { return u.error }

// Unreached reports whether Connect failed before the host could say which drivers it has.
func Unreached(err error) bool { return errors.As(err, new(unreached)) }

func (t Target) silenceFix() string {
	switch t.transport {
	case overUnix:
		return "Look for a password dialog from polkit, or restart the daemon"
	case overSSH:
		return fmt.Sprintf("Check that `%s` works without a prompt", t.loginCommand("virsh", "-c", t.driverURI(), "version"))
	default:
		return fmt.Sprintf("Check that %s is up, that no firewall is in the way, and that the port is libvirt's for qemu+%s", t.host, t.transport)
	}
}

// open starts libvirt's protocol on a stream, which is closed if that fails.
func (t Target) open(ctx context.Context, stream io.ReadWriteCloser) (*libvirt.Libvirt, error) {
	conn := newConn(stream)
	stop := context.AfterFunc(ctx, conn.shut)
	l := libvirt.NewWithDialer(dialers.NewAlreadyConnected(conn))
	err := l.ConnectToURI(libvirt.ConnectURI(t.driverURI()))
	if err == nil {
		err = checkStorage(l)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err == nil {
		return l, nil
	}
	conn.shut()
	if conn.foreign.Load() {
		return nil, errors.New("what answers there is not libvirt. Check the address in the URL")
	}
	return nil, t.explainRefusal(err)
}

// checkStorage finds a storage driver that is a package or daemon of its own, and is absent.
func checkStorage(l *libvirt.Libvirt) error {
	_, err := l.ConnectNumOfStoragePools()
	var refusal libvirt.Error
	if errors.As(err, &refusal) && libvirt.ErrorNumber(refusal.Code) != libvirt.ErrAccessDenied {
		return fmt.Errorf("its storage driver does not answer (%s). Install that driver; with modular daemons, run `sudo systemctl enable --now virtstoraged.socket virtnetworkd.socket`", refusal.Message)
	}
	return err
}

// ErrNoContainers means that the host has no LXC driver.
var ErrNoContainers = errors.New("it has no LXC driver. Install that (libvirt-daemon-driver-lxc) and restart libvirtd; " +
	"with modular daemons, run `sudo systemctl enable --now virtlxcd.socket`")

// errHungUp means that the stream ended before libvirt said anything about it.
var errHungUp = errors.New("the connection was closed during the handshake")

func (t Target) explainRefusal(err error) error {
	var refusal libvirt.Error
	if !errors.As(err, &refusal) {
		if errors.Is(err, libvirt.ErrInterrupted) || isBrokenStream(err) {
			return fmt.Errorf("%w. See the daemon's log: `journalctl -u libvirtd -u virtqemud`", errHungUp)
		}
		return err
	}
	switch code := libvirt.ErrorNumber(refusal.Code); {
	case strings.Contains(refusal.Message, "authentication required"):
		return fmt.Errorf("%w by SASL, which is not supported. Use qemu+ssh, or qemu+tls with certificates alone", err)
	case code == libvirt.ErrAuthFailed, code == libvirt.ErrAuthUnavailable, code == libvirt.ErrAuthCancelled, code == libvirt.ErrAccessDenied:
		return fmt.Errorf("polkit refused access (%w). %s", err, t.groupFix())
	case t.containers && (code == libvirt.ErrNoConnect || strings.Contains(refusal.Message, "virtlxcd-sock")):
		return ErrNoContainers
	case code == libvirt.ErrNoConnect:
		return fmt.Errorf("%w. Install libvirt's QEMU driver (libvirt-daemon-driver-qemu) and restart the daemon", err)
	}
	return err
}

func (t Target) groupFix() string {
	const join = "`sudo usermod -aG libvirt $USER`"
	if t.Local() {
		return "Join the libvirt group with " + join + " and log in again, or use qemu:///session"
	}
	return "On " + t.host + ", add the user to the libvirt group: " + join
}

const startFix = "`sudo systemctl enable --now libvirtd.socket` (virtqemud.socket with modular daemons)"

func (t Target) connectTCP(ctx context.Context) (*libvirt.Libvirt, error) {
	conn, err := t.dialHost(ctx, "16509")
	if err != nil {
		return nil, err
	}
	return t.open(ctx, conn)
}

// dialHost opens a TCP connection whose keep-alive probes notice a dead peer within about a minute.
func (t Target) dialHost(ctx context.Context, defaultPort string) (net.Conn, error) {
	port := t.port
	if port == "" {
		port = defaultPort
	}
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 15 * time.Second, Count: 4}}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(t.host, port))
	var unknownName *net.DNSError
	switch {
	case err == nil:
		return conn, nil
	case errors.As(err, &unknownName):
		err = fmt.Errorf("%w. Check the host's name", err)
	case strings.Contains(err.Error(), "refused"): // Windows has an errno of its own for this.
		err = fmt.Errorf("nothing listens on port %s. On %s, run `sudo systemctl enable --now libvirtd-%[3]s.socket` (virtproxyd-%[3]s.socket with modular daemons), or use qemu+ssh", port, t.host, t.transport)
	default:
		err = fmt.Errorf("%w. Check that this machine can reach %s", err, t.host)
	}
	return nil, unreached{err}
}
