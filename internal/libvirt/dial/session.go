package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const pollInterval = 25 * time.Millisecond

// sessionSocketDir follows libvirt, which uses the XDG directories on macOS too.
func sessionSocketDir() string {
	for _, name := range []string{"XDG_RUNTIME_DIR", "XDG_CACHE_HOME"} {
		if dir := os.Getenv(name); dir != "" {
			return filepath.Join(dir, "libvirt")
		}
	}
	home, _ := os.UserHomeDir()
	return filepath.Join(home, ".cache", "libvirt")
}

// daemonProgram finds the daemon, also in directories that are not on a plain user's PATH.
func (t Target) daemonProgram() (path string, found bool) {
	for _, socket := range t.socketNames() {
		name := map[string]string{"virtqemud-sock": "virtqemud", "libvirt-sock": "libvirtd"}[socket]
		for _, dir := range []string{"", "/usr/sbin/", "/usr/local/sbin/", "/opt/homebrew/sbin/"} {
			if path, err := exec.LookPath(dir + name); err == nil {
				return path, true
			}
		}
	}
	return "", false
}

func (t Target) sessionAvailable(ctx context.Context) bool {
	if conn, err := t.dialLocal(ctx); err == nil {
		_ = conn.Close()
		return true
	}
	_, found := t.daemonProgram()
	return found
}

// spawnSession starts the user's daemon and connects to it. The daemon outlives this process, and
// exits after two minutes with neither clients nor guests.
func (t Target) spawnSession(ctx context.Context) (net.Conn, error) {
	program, found := t.daemonProgram()
	if !found {
		return nil, fmt.Errorf("no session daemon is running, and none is installed. %s", installFix)
	}
	for {
		conn, complaint, err := t.spawnOnce(ctx, program)
		if !errors.Is(err, errNoListener) {
			return conn, err
		}
		// Another daemon holds the lock: one that a second client has just started, or one that
		// is on its way out.
		if !strings.Contains(complaint, "pid file") {
			return nil, fmt.Errorf("the session daemon exited at once (%s). Run `%s` to see why, or use qemu:///system", lastLine(complaint), program)
		}
	}
}

// spawnOnce returns errNoListener, and what the daemon printed, if it exits and no other listens.
func (t Target) spawnOnce(ctx context.Context, program string) (conn net.Conn, complaint string, err error) {
	// A pipe would break when this process ends.
	log, err := os.CreateTemp("", "guestform-libvirtd-")
	if err != nil {
		return nil, "", fmt.Errorf("cannot start the session daemon: %w. Check TMPDIR", err)
	}
	defer os.Remove(log.Name())
	defer log.Close()

	cmd := exec.Command(program, "--timeout=120")
	cmd.Dir, cmd.Env, cmd.Stderr = "/", daemonEnvironment(), log
	exited, err := startDetached(cmd)
	if err != nil {
		return nil, "", fmt.Errorf("cannot start the session daemon: %w. %s", err, installFix)
	}
	for gone := false; !gone; {
		select {
		case <-exited:
			gone = true
		default:
		}
		time.Sleep(pollInterval)
		if ctx.Err() != nil {
			return nil, "", ctx.Err()
		}
		if conn, err = t.dialLocal(ctx); !errors.Is(err, errNoListener) {
			return conn, "", err
		}
	}
	printed, _ := os.ReadFile(log.Name())
	return nil, string(printed), err
}

// daemonEnvironment keeps this process's tokens and variables out of a daemon that outlives it.
func daemonEnvironment() []string {
	kept := []string{"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS"}
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(kept, name) && !strings.HasPrefix(name, "XDG_")
	})
}
