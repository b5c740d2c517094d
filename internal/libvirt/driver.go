// Package libvirt is the driver for libvirt with QEMU/KVM, and its LXC driver for containers.
//
// Everything goes through libvirt's API, storage and console logs included, so
// a remote host needs no shared files. A change is made in three parts: observe
// the guest (observe.go), compute the difference as a pure function (diff.go),
// and execute it (update.go). Plan and apply share the first two.
package libvirt

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
)

// Config is what a Driver needs.
type Config struct {
	Target      dial.Target
	Accelerator Accelerator
	Project     owner.Project
	Images      *image.Store
	Progress    progress.Sink
}

// Driver is one libvirt daemon.
type Driver struct {
	cfg     Config
	streams *streams
	locks   keyedMutex
	// bases is held shared from finding a base image until a disk depends on
	// it, and exclusively to remove one.
	bases sync.RWMutex
	// census remembers who uses which file, for deletes.
	census  cachedCensus
	storage storageMemory

	// turns bounds the heavy work and the logins that run at once.
	turns turns

	// started has the ids of the declared domains that were powered on.
	started sync.Map

	saidEmulation, saidUserMode, saidUnseen atomic.Bool

	mu      sync.Mutex
	current *conn
	// lxc is the connection for containers, or why there is none.
	lxc struct {
		mu     sync.Mutex
		rpc    *virt.Libvirt
		absent error
	}
}

var (
	_ machine.Driver  = (*Driver)(nil)
	_ machine.Gateway = (*Driver)(nil)
)

// conn is a Driver with a live connection.
type conn struct {
	*Driver
	rpc  *virt.Libvirt
	host host
	// containers says that rpc leads to the LXC driver.
	containers bool
	// networks, if not nil, keeps those that have been looked up: see checking.
	networks map[string]network
}

// New returns a driver that has not connected yet.
func New(cfg Config) *Driver {
	return &Driver{cfg: cfg, streams: newStreams(cfg.Target)}
}

// URL implements machine.Driver.
func (d *Driver) URL() string { return d.cfg.Target.String() }

// Connect implements machine.Driver.
func (d *Driver) Connect(ctx context.Context) error {
	_, err := d.connect(ctx)
	return err
}

// Nodes implements machine.Driver.
func (d *Driver) Nodes(ctx context.Context) ([]machine.Node, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return []machine.Node{{Name: c.host.name, Online: true, CPUs: c.host.cpus, Memory: c.host.memory}}, nil
}

// Node implements machine.SingleHost.
func (d *Driver) Node(ctx context.Context) (string, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	return c.host.name, nil
}

// Close implements machine.Driver.
func (d *Driver) Close() error {
	d.streams.close()
	d.lxc.mu.Lock()
	if d.lxc.rpc != nil {
		hangUp(d.lxc.rpc)
	}
	d.lxc.rpc, d.lxc.absent = nil, nil
	d.lxc.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil {
		hangUp(d.current.rpc)
		d.current = nil
	}
	return nil
}

// connect returns the shared connection, dialling again if it was lost.
func (d *Driver) connect(ctx context.Context) (*conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil && d.current.rpc.IsConnected() {
		return d.current, nil
	}
	rpc, err := d.cfg.Target.Connect(ctx)
	if err != nil {
		return nil, err
	}
	facts, err := readHost(rpc)
	if err != nil {
		hangUp(rpc)
		return nil, fmt.Errorf("cannot read what %s can do: %w", d.URL(), err)
	}
	d.current = &conn{Driver: d, rpc: rpc, host: facts}
	return d.current, nil
}

func (d *Driver) notify(subject, text string) {
	d.cfg.Progress.Send(progress.Event{Kind: progress.Notice, Subject: subject, Text: text})
}
