package testbed

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// A User is an unprivileged account that exists only in the sandbox.
type User struct {
	Name string
	Home string
	// Env is the whole environment of the user's commands: PATH, HOME, the XDG directories and such.
	Env []string

	uid, gid int
}

// Session creates a user to run commands that use qemu:///session. No daemon is started; the user's
// processes, daemon and guests included, are killed when the test ends. The user may not use any
// system daemon.
func Session(t testing.TB) *User {
	t.Helper()
	needSandbox(t)
	Need(t, "libvirtd")
	return newUser(t, false)
}

// Member creates a user whose only privilege is the libvirt group, which every Daemon admits.
func Member(t testing.TB) *User {
	t.Helper()
	needSandbox(t)
	return newUser(t, true)
}

func newUser(t testing.TB, inLibvirtGroup bool) *User {
	t.Helper()
	s := newSlot(t)
	u := &User{Name: fmt.Sprintf("tester%d", s.n), Home: s.path("home"), uid: 70000 + s.n, gid: 70000 + s.n}
	if inLibvirtGroup {
		group, err := user.LookupGroup("libvirt")
		must(t, err)
		u.gid, err = strconv.Atoi(group.Gid)
		must(t, err)
	} else {
		appendLine(t, "/etc/group", fmt.Sprintf("%s:x:%d:", u.Name, u.gid))
	}
	appendLine(t, "/etc/passwd", fmt.Sprintf("%s:*:%d:%d::%s:/bin/sh", u.Name, u.uid, u.gid, u.Home))

	bin := filepath.Join(u.Home, "bin")
	u.Env = []string{
		"PATH=" + bin + ":/usr/local/bin:/usr/bin:/bin",
		"USER=" + u.Name,
		"HOME=" + u.Home,
		"TMPDIR=" + os.TempDir(),
		"XDG_RUNTIME_DIR=" + s.path("run"),
		"XDG_CACHE_HOME=" + filepath.Join(u.Home, ".cache"),
		"XDG_CONFIG_HOME=" + filepath.Join(u.Home, ".config"),
		"XDG_DATA_HOME=" + filepath.Join(u.Home, ".local", "share"),
		"XDG_STATE_HOME=" + filepath.Join(u.Home, ".local", "state"),
	}
	must(t, os.MkdirAll(bin, 0o755))
	must(t, os.Mkdir(s.path("run"), 0o700))
	u.Own(t, s.dir)
	t.Cleanup(func() {
		for pids := u.processes(); len(pids) > 0; pids = u.processes() {
			for _, pid := range pids {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	return u
}

// processes lists the user's live processes. The account is new, so the test started them all.
func (u *User) processes() []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		status, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "status"))
		if bytes.Contains(status, fmt.Appendf(nil, "\nUid:\t%d\t", u.uid)) && !bytes.Contains(status, []byte("\nState:\tZ")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func appendLine(t testing.TB, path, line string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer f.Close()
	_, err = f.WriteString(line + "\n")
	must(t, err)
}

// Command returns a command that runs as the user, in the user's home.
func (u *User) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = u.Home
	cmd.Env = append([]string(nil), u.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u.uid), Gid: uint32(u.gid)}}
	return cmd
}

// Install copies a program or another file that only root can reach into ~/bin, which is first on
// the user's PATH, and returns the copy's path.
func (u *User) Install(t testing.TB, path string) string {
	t.Helper()
	copied := filepath.Join(u.Home, "bin", filepath.Base(path))
	run(t, exec.Command("install", "-m", "0755", path, copied))
	return copied
}

// Own gives the user a file, or a directory with all that is in it.
func (u *User) Own(t testing.TB, root string) {
	t.Helper()
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, u.uid, u.gid)
	}))
}
