// Package proxmox is the driver for Proxmox VE 8.4 and later, through its API alone.
//
// A change is made in three parts: observe the guest (observe.go), compute the
// difference as pure functions (diff.go for what it means, keys.go for what is
// sent), and execute it (update.go). Plan and apply share the first two. A new
// guest is claimed bare (create.go), and then takes the same path.
//
// A dialect asks in Proxmox's own keys (desired.go, keyed.go). Its difference is worked
// out in keydiff.go and keydisks.go, and executed by the same steps (execute.go).
package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// Config is what a Driver needs.
type Config struct {
	Client   *api.Client
	Project  owner.Project
	Images   *image.Store
	Progress progress.Sink
	// Emulate makes new VMs run without KVM. NeedKVM forbids falling back to that.
	Emulate, NeedKVM bool
	// Offline forbids having a node download anything.
	Offline bool
	// AnyRelease admits a server before 8.4, for a caller that imports no images.
	AnyRelease bool
	// Heartbeat is how often the builder of a template shows that it is alive;
	// 10 s by default. Everyone who shares a cluster must agree on it.
	Heartbeat time.Duration
}

// Driver is one cluster, or one node on its own.
type Driver struct {
	cfg Config
	api *api.Client

	version   memo[api.Version]
	granted   memo[rights]
	listed    memo[[]api.Object]
	haEntries memo[[]api.Object]
	stores    memo[[]storage]
	configs   memo[[]*guest]
	templates memo[[]template]
	originals memo[*guest]
	firstFree memo[api.Number]
	recent    recent

	firewallOptions memo[api.Object]
	expected        forecast

	filesChanged watermark

	locks gates
	// cloning is held shared from finding a template until it is cloned, and
	// exclusively to remove one.
	cloning sync.RWMutex
	ledger  ledger

	saidEmulation, consoleRefused atomic.Bool

	mu sync.Mutex
	// places holds where each guest was last found.
	places map[int]place
	// loaded holds the VMIDs of the guests that were asked for by their handle,
	// and tried those that were offered to a new guest.
	loaded, tried map[int]bool
}

var (
	_ machine.Driver = (*Driver)(nil)
	_ machine.Agent  = (*Driver)(nil)
)

// New returns a driver that has not connected yet.
func New(cfg Config) *Driver {
	cfg.Heartbeat = cmp.Or(cfg.Heartbeat, 10*time.Second)
	return &Driver{cfg: cfg, api: cfg.Client, places: map[int]place{}, loaded: map[int]bool{}, tried: map[int]bool{}}
}

// URL implements machine.Driver.
func (d *Driver) URL() string { return d.api.URL() }

// Connect implements machine.Driver.
func (d *Driver) Connect(ctx context.Context) error {
	_, err := d.release(ctx)
	return err
}

// Close implements machine.Driver.
func (d *Driver) Close() error {
	d.api.Close()
	return nil
}

// release returns the server's version, and refuses one that is too old.
func (d *Driver) release(ctx context.Context) (api.Version, error) {
	v, err := d.version.since("", time.Time{}, func() (api.Version, error) { return d.api.Version(ctx) })
	if err == nil && !v.AtLeast(8, 4) && !d.cfg.AnyRelease {
		err = fmt.Errorf("%s runs Proxmox VE %s, which cannot import a disk image through its API: upgrade it to 8.4 or later", d.URL(), v)
	}
	return v, err
}

// await polls done until it holds. It gives up after patience if that is not
// zero, and says what it waited for.
func (d *Driver) await(ctx context.Context, what string, patience time.Duration, done func() (bool, error)) error {
	started := time.Now()
	for pause := d.api.Backoff(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if patience != 0 && time.Since(started) > patience {
			return fmt.Errorf("gave up waiting for %s after %s", what, patience)
		}
		if err := pause.Wait(ctx); err != nil {
			return fmt.Errorf("stopped waiting for %s: %w", what, err)
		}
	}
}

// tidyTime bounds the clean-up after a failure, which outlives the caller's deadline.
const tidyTime = 2 * time.Minute

func afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), tidyTime)
}
