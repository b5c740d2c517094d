//go:build !linux

package engine

import (
	"net"
	"syscall"
)

// diesWithUs asks for nothing: only Linux can tie a child's life to its parent's.
func diesWithUs() *syscall.SysProcAttr { return nil }

// worksElsewhere is never sure: only Linux shows a peer's working directory.
func worksElsewhere(net.Conn) bool { return false }
