package dial

import (
	"os"
	"syscall"
)

func detached() *syscall.SysProcAttr {
	const createNoWindow = 0x08000000 // a hidden console of its own, which our Ctrl-C does not reach
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP | createNoWindow}
}

// killTree kills a detached process. The ssh of a ProxyJump exits when its input ends.
func killTree(p *os.Process) { _ = p.Kill() }
