//go:build linux

package e2e

import (
	"bytes"
	xdr "encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

// blow is a way for an apply to be cut short.
type blow string

const (
	kill       blow = "SIGKILL"
	interrupt  blow = "SIGINT"
	disconnect blow = "a lost connection"
)

// point is a moment in an apply: when the hypervisor has been sent its nth write and
// has yet to answer, or, if late, at the request after that.
type point struct {
	write int
	late  bool
}

func (p point) String() string {
	return fmt.Sprintf("%s write %d", map[bool]string{false: "during", true: "after"}[p.late], p.write)
}

// tripwire watches the requests that reach a hypervisor, and acts at a point.
type tripwire struct {
	mu     sync.Mutex
	writes int
	at     point
	act    func()
}

// arm starts the count anew. disarm returns it, and whether act was called.
func (w *tripwire) arm(at point, act func()) (disarm func() (writes int, fired bool)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes, w.at, w.act = 0, at, act
	return func() (int, bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		fired := w.act == nil
		w.act = nil
		return w.writes, fired
	}
}

func (w *tripwire) see(write bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	passed := w.writes == w.at.write
	if write {
		w.writes++
	}
	if w.act != nil && (w.at.late && passed || !w.at.late && w.writes == w.at.write) {
		w.act()
		w.act = nil
	}
}

// longestOutage outlasts the Proxmox client's retries of one request. It goes on
// retrying the step for minutes.
const longestOutage = 5 * time.Second

// strike runs guestform in a process group of its own, and deals it a blow at a point.
func (h *host) strike(how blow, at point, args ...string) (r result, writes int, fired bool) {
	h.t.Helper()
	var out bytes.Buffer
	cmd := h.cmd(h.binary, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &out, &out, &syscall.SysProcAttr{Setpgid: true}
	started := make(chan struct{})
	var outage *time.Timer
	disarm := h.wire.arm(at, func() {
		if <-started; how == disconnect {
			h.setReachable(false)
			outage = time.AfterFunc(longestOutage, func() { h.setReachable(true) })
		} else if err := syscall.Kill(-cmd.Process.Pid, map[blow]syscall.Signal{kill: syscall.SIGKILL, interrupt: syscall.SIGINT}[how]); err != nil {
			h.t.Error(err)
		}
	})
	if err := cmd.Start(); err != nil {
		h.t.Fatal(err)
	}
	close(started)
	_ = cmd.Wait() // the exit code is in the result
	writes, fired = disarm()
	if outage != nil && outage.Stop() {
		h.setReachable(true)
	}
	return result{t: h.t, all: out.String(), code: cmd.ProcessState.ExitCode()}, writes, fired
}

// relay stands between guestform and a libvirt daemon, and shows a tripwire each call.
type relay struct {
	uri string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

// shortTempDir is t.TempDir with a path that a socket's has room for.
func shortTempDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", ""))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func newRelay(t *testing.T, socket string, wire *tripwire) *relay {
	t.Helper()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(shortTempDir(t), "sock")))
	r := &relay{uri: "qemu+unix:///system?socket=" + listener.Addr().String()}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			daemon, err := new(net.Dialer).DialContext(t.Context(), "unix", socket)
			if err != nil || !r.admit(client, daemon) {
				_ = client.Close()
				continue
			}
			go func() { _, _ = io.Copy(client, daemon); _ = client.Close() }()
			go func() { passCalls(daemon, client, wire); _ = daemon.Close() }()
		}
	}()
	return r
}

func (r *relay) admit(client, daemon net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		_ = daemon.Close()
		return false
	}
	r.conns = append(r.conns, client)
	return true
}

func (r *relay) setReachable(up bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = !up
	for _, conn := range r.conns {
		if r.down {
			_ = conn.Close()
		}
	}
	r.conns = nil
}

// passCalls copies libvirt's messages. Each starts with its length, and then has its
// program, version, procedure and type.
func passCalls(daemon io.Writer, client io.Reader, wire *tripwire) {
	for length := make([]byte, 4); ; {
		if _, err := io.ReadFull(client, length); err != nil {
			return
		}
		rest := make([]byte, xdr.BigEndian.Uint32(length)-4)
		if _, err := io.ReadFull(client, rest); err != nil {
			return
		}
		if _, err := daemon.Write(slices.Concat(length, rest)); err != nil {
			return
		}
		const call = 0
		wire.see(xdr.BigEndian.Uint32(rest[12:]) == call && slices.Contains(libvirtWrites(), xdr.BigEndian.Uint32(rest[8:])))
	}
}

// libvirtWrites are the numbers of the procedures that guestform changes a host with.
func libvirtWrites() []uint32 {
	return []uint32{
		160, // DomainAttachDeviceFlags
		251, // DomainBlockResize
		196, // DomainCreateWithFlags
		10,  // DomainCreateXML
		350, // DomainDefineXMLFlags
		234, // DomainDestroyFlags
		161, // DomainDetachDeviceFlags
		358, // DomainRename
		28,  // DomainResume
		29,  // DomainSetAutostart
		264, // DomainSetMetadata
		33,  // DomainShutdown
		258, // DomainShutdownFlags
		231, // DomainUndefineFlags
		174, // DomainUpdateDeviceFlags
		39,  // NetworkCreate
		41,  // NetworkDefineXML
		42,  // NetworkDestroy
		48,  // NetworkSetAutostart
		49,  // NetworkUndefine
		291, // NetworkUpdate
		180, // NwfilterDefineXML
		181, // NwfilterUndefine
		78,  // StoragePoolCreate
		77,  // StoragePoolDefineXML
		90,  // StoragePoolSetAutostart
		93,  // StorageVolCreateXML
		125, // StorageVolCreateXMLFrom
		94,  // StorageVolDelete
		260, // StorageVolResize
		208, // StorageVolUpload
	}
}
