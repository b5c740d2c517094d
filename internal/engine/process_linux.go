package engine

import (
	"fmt"
	"net"
	"os"
	"syscall"
)

// diesWithUs has the kernel kill a child when the thread that started it ends.
func diesWithUs() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// worksElsewhere reports whether the process behind conn surely has another
// working directory: an engine that a provisioner started, for another project.
func worksElsewhere(conn net.Conn) bool {
	unix, ok := conn.(*net.UnixConn)
	if !ok {
		return false
	}
	raw, err := unix.SyscallConn()
	if err != nil {
		return false
	}
	var peer *syscall.Ucred
	_ = raw.Control(func(fd uintptr) {
		peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err != nil || peer == nil {
		return false
	}
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/cwd", peer.Pid))
	ours, ourErr := os.Stat(".")
	return theirErr == nil && ourErr == nil && !os.SameFile(theirs, ours)
}
