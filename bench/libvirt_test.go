//go:build linux

package bench

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

func libvirtPeer() peer {
	return peer{"GUESTFORM_TEST_UPSTREAM_LIBVIRT09", "dmacvicar/libvirt", "0.9.7"}
}

func libvirtVersion(b *testing.B) string {
	b.Helper()
	return "libvirt " + version(b, "virsh", "--version")
}

// host is a new libvirt daemon with a default pool and network.
type host struct {
	*testbed.Daemon
	b *testing.B
	// counted is a URI that leads there through a relay, which counts the calls.
	counted string
	calls   atomic.Int64
}

func newHost(b *testing.B) *host {
	b.Helper()
	h := &host{Daemon: testbed.Start(b), b: b}
	h.AddDefaultNetwork(b)
	h.Virsh(b, "pool-define-as", "default", "dir", "--target", "/var/lib/libvirt/images")
	h.Virsh(b, "pool-start", "default")

	_, socket, _ := strings.Cut(h.URI, "socket=")
	listener, err := net.Listen("unix", socket+"-counted")
	check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	h.counted = "qemu:///system?socket=" + listener.Addr().String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go h.relay(client, socket)
		}
	}()
	return h
}

// relay ends at any error, which the client then reports.
func (h *host) relay(client net.Conn, socket string) {
	defer client.Close()
	daemon, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	defer daemon.Close()
	go func() {
		_, _ = io.Copy(client, daemon)
		_ = client.Close()
	}()
	// A packet starts with its length. Its fifth word is 0 in a call.
	const typeOffset = 16
	for packets := bufio.NewReaderSize(io.TeeReader(client, daemon), 1<<18); ; {
		header, err := packets.Peek(typeOffset + 4)
		if err != nil {
			return
		}
		if binary.BigEndian.Uint32(header[typeOffset:]) == 0 {
			h.calls.Add(1)
		}
		if _, err := packets.Discard(int(binary.BigEndian.Uint32(header))); err != nil {
			return
		}
	}
}

func (h *host) requests() int { return int(h.calls.Load()) }

// has fails unless the daemon has n domains.
func (h *host) has(n int) {
	h.b.Helper()
	if names := strings.Fields(h.Virsh(h.b, "list", "--all", "--name")); len(names) != n {
		h.b.Fatalf("the daemon has %d domains, and should have %d", len(names), n)
	}
}

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl bench"

// fleet returns an initialised project of n native machines that stay stopped.
func (h *host) fleet(n int) *project {
	h.b.Helper()
	p := ourProject(h.b, "GUESTFORM_URL="+h.counted)
	p.requests = h.requests
	p.native()
	p.file("main.tf", `resource "guestform_machine" "vm" {
  count    = %d
  name     = "vm-${count.index}"
  image    = %q
  memory   = "256MiB"
  ssh_keys = [%q]
  running  = false
}
`, n, testbed.BlankImage(h.b, 1<<30), publicKey)
	p.run("init")
	return p
}

// peerFleet is fleet in the peer's resources: each machine has an overlay, a seed and a NIC.
func (h *host) peerFleet(n int) *project {
	h.b.Helper()
	p := libvirtPeer().project(h.b)
	p.requests = h.requests
	text, err := os.ReadFile(filepath.Join("testdata", "libvirt09.tf"))
	check(h.b, err)
	p.file("main.tf", "%s", text)
	p.file("terraform.tfvars", "uri = %q\nmachines = %d\nimage = %q\nkey = %q\n", h.counted, n, testbed.BlankImage(h.b, 1<<30), publicKey)
	p.run("init")
	return p
}

// BenchmarkLibvirtFleet applies 50 machines, and plans them again.
func BenchmarkLibvirtFleet(b *testing.B) {
	const machines = 50
	s, upstream := newSheet(b), libvirtPeer()
	var ours, theirs, floor struct{ apply, plan series }
	for b.Loop() {
		h := newHost(b)
		p := h.fleet(machines)
		p.apply(&ours.apply)
		p.plan(&ours.plan)
		h.has(machines)
		h.Stop()

		p = floorProject(b, machines)
		p.apply(&floor.apply)
		p.plan(&floor.plan)

		if upstream.given() {
			h = newHost(b)
			p = h.peerFleet(machines)
			p.apply(&theirs.apply)
			p.plan(&theirs.plan)
			h.has(machines)
			h.Stop()
		}
	}
	s.row("Apply 50", "guestform", ours.apply)
	s.row("", upstream.String(), theirs.apply)
	s.row("", "the floor", floor.apply)
	s.row("No-change plan of 50", "guestform", ours.plan)
	s.row("", upstream.String(), theirs.plan)
	s.row("", "the floor", floor.plan)
	s.faster("Apply 50", ours.apply, theirs.apply, upstream, 10)
	s.faster("No-change plan of 50", ours.plan, theirs.plan, upstream, 50)
	s.report("libvirt-fleet", libvirtVersion(b))
}
