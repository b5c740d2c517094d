package dial

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/digitalocean/go-libvirt"
)

const (
	systemSocketDir = "/var/run/libvirt"
	installFix      = "Install libvirt and QEMU (on Debian or Ubuntu: `sudo apt install libvirt-daemon-system qemu-system qemu-utils`)"
)

// Default returns the local system daemon if it admits this user. Otherwise, and never for root, it
// returns the user's session daemon if that runs or could be started.
func Default() (Target, error) {
	if runtime.GOOS == "windows" {
		return Target{}, errors.New("there is no local libvirt on Windows. Set the provider's url, or GUESTFORM_URL, to a host such as qemu+ssh://user@host/system")
	}
	ctx := context.Background()
	system := Target{transport: overUnix}
	l, err := system.Connect(ctx)
	if err == nil {
		return system, l.Disconnect()
	}
	if session := (Target{transport: overUnix, session: true}); os.Geteuid() != 0 && session.sessionAvailable(ctx) {
		return session, nil
	}
	return Target{}, fmt.Errorf("%w. To use another host, set the provider's url or GUESTFORM_URL", err)
}

// socketNames lists the sockets that a daemon may have, best first. virtqemud passes storage and
// network calls on to its sibling daemons; libvirt-sock is libvirtd's, or virtproxyd's.
func (t Target) socketNames() []string {
	modular := "virtqemud-sock"
	if t.containers {
		modular = "virtlxcd-sock"
	}
	switch t.params.mode {
	case "direct":
		return []string{modular}
	case "legacy":
		return []string{"libvirt-sock"}
	default:
		return []string{modular, "libvirt-sock"}
	}
}

func (t Target) localSockets() []string {
	if t.params.socket != "" {
		return []string{t.params.socket}
	}
	dir := systemSocketDir
	if t.session {
		dir = sessionSocketDir()
	}
	var paths []string
	for _, name := range t.socketNames() {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// errNoListener means that every socket is missing, or is left over from a daemon that has gone.
var errNoListener = errors.New("no daemon is listening")

func (t Target) dialLocal(ctx context.Context) (net.Conn, error) {
	var dialer net.Dialer
	paths := t.localSockets()
	for _, path := range paths {
		conn, err := dialer.DialContext(ctx, "unix", path)
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("you may not open %s. %s", path, t.groupFix())
		case !errors.Is(err, fs.ErrNotExist) && !strings.Contains(err.Error(), "refused"):
			return nil, fmt.Errorf("%w. Check the socket's path", err)
		}
	}
	return nil, fmt.Errorf("%w on %s", errNoListener, strings.Join(paths, " or "))
}

func (t Target) connectUnix(ctx context.Context) (*libvirt.Libvirt, error) {
	if t.session && t.params.socket == "" && os.Geteuid() == 0 {
		return nil, errors.New("root has no session daemon. Use qemu:///system, or run as another user")
	}
	conn, err := t.dialLocal(ctx)
	if errors.Is(err, errNoListener) {
		_, installed := t.daemonProgram()
		switch {
		case t.containers:
			err = ErrNoContainers
		case t.params.socket != "":
			err = fmt.Errorf("%w. Start the daemon, or correct the URL's socket", err)
		case t.session:
			conn, err = t.spawnSession(ctx)
		case !installed:
			err = fmt.Errorf("%w. %s", err, installFix)
		default:
			err = fmt.Errorf("%w. Start it with %s, or without systemd, `sudo virtlogd -d && sudo libvirtd -d`", err, startFix)
		}
	}
	if err != nil {
		return nil, err
	}
	return t.open(ctx, conn)
}
