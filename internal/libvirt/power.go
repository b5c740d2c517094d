package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

const (
	// A guest that is still booting misses a request to shut down.
	shutdownRepeat = 5 * time.Second
	// idleGrace is all the time that a guest with nothing to save gets.
	idleGrace = 500 * time.Millisecond
)

func (c *conn) state(dom virt.Domain) (machine.State, error) {
	code, _, err := c.rpc.DomainGetState(dom, 0)
	if err != nil {
		return "", err
	}
	switch virt.DomainState(code) {
	case virt.DomainShutoff:
		saved, err := c.rpc.DomainHasManagedSaveImage(dom, 0)
		if saved == 1 {
			return machine.Saved, err
		}
		return machine.Stopped, err
	case virt.DomainPaused, virt.DomainPmsuspended:
		return machine.Paused, nil
	case virt.DomainCrashed:
		return machine.Crashed, nil
	default:
		return machine.Running, nil
	}
}

// PowerState implements machine.Guests.
func (d *Driver) PowerState(ctx context.Context, id string) (machine.State, error) {
	c, dom, err := d.domain(ctx, id)
	if err != nil {
		return "", err
	}
	return c.state(dom)
}

// Start implements machine.Guests.
func (d *Driver) Start(ctx context.Context, id string) error {
	defer d.locks.lock(id)()
	c, g, err := d.load(ctx, id)
	if err != nil {
		return err
	}
	if err := c.start(g); err != nil || !c.containers {
		return err
	}
	// It has let go of any seed that a change replaced while it ran.
	return c.emptyTrash(ctx, g)
}

// Stop implements machine.Guests.
func (d *Driver) Stop(ctx context.Context, id string, grace time.Duration) (bool, error) {
	defer d.locks.lock(id)()
	c, g, err := d.load(ctx, id)
	if err != nil {
		return false, err
	}
	return c.stop(ctx, g, grace)
}

// start brings g to running from any state, and checks that it got there.
func (c *conn) start(g *guest) (err error) {
	if g.state == machine.Running {
		return nil
	}
	if g.marker.Incomplete || g.marker.Deleting && c.containers {
		return fmt.Errorf("machine %q was never finished: `guestform apply` makes it again", g.dom.Name)
	}
	c.cfg.Progress.Step(g.dom.Name, "starting")
	switch g.state {
	case machine.Paused:
		if err = c.rpc.DomainResume(g.dom); err != nil && c.rpc.DomainPmWakeup(g.dom, 0) == nil {
			err = nil
		}
	case machine.Crashed:
		if err = c.rpc.DomainDestroyFlags(g.dom, 0); err == nil {
			err = c.boot(g)
		}
	default:
		err = c.boot(g)
	}
	if err != nil && c.containers {
		return fmt.Errorf("container %q did not start: %w%s", g.dom.Name, err, containerAdvice(err, rootOf(g.def).uid != 0))
	} else if err != nil {
		return fmt.Errorf("machine %q did not start: %w%s", g.dom.Name, err, startAdvice(err))
	}
	if err := c.reread(g); err != nil {
		return err
	}
	if g.state != machine.Running && (g.state != machine.Paused || g.startFlags&virt.DomainStartPaused == 0) {
		return fmt.Errorf("machine %q is %s straight after its start: see libvirt's log for it on the host", g.dom.Name, g.state)
	}
	return c.confirmFilters(g)
}

func (c *conn) boot(g *guest) error {
	for _, l := range g.links() {
		if n, err := c.lookupNetwork(l.Network); l.Network != "" && err == nil && !n.Running {
			if err := c.startNetwork(n); err != nil {
				return err
			}
		}
	}
	if c.containers {
		if err := c.renewLog(g); err != nil {
			return err
		}
	}
	if err := c.guard(g); err != nil {
		return err
	}
	if g.marker.Declared && c.hasStaleChain(g.def) {
		c.spellOutDrives(g.def)
		if err := c.define(g); err != nil {
			return err
		}
	}
	flags := g.startFlags
	if g.marker.FreshNVRAM && c.host.version >= versionResetNVRAM {
		flags |= virt.DomainStartResetNvram
	}
	err := insist(lostFirewallRace, func() error { _, err := c.rpc.DomainCreateWithFlags(g.dom, uint32(flags)); return err })
	for tries := 0; err != nil && strings.Contains(err.Error(), "host forwarding rule") && tries < 5; tries++ {
		if err := c.movePort(g); err != nil {
			return err
		}
		_, err = c.rpc.DomainCreateWithFlags(g.dom, uint32(flags))
	}
	if err != nil || !g.marker.FreshNVRAM && (g.marker.Started || g.marker.Adopted) {
		return err
	}
	g.marker.FreshNVRAM, g.marker.Started = false, true
	return c.saveMarker(g)
}

// movePort forwards SSH from another port, as something has taken this one.
func (c *conn) movePort(g *guest) error {
	old := g.links()
	g.marker.Links = slices.Clone(old)
	for i, l := range old {
		if l.userMode() {
			g.marker.Links[i].SSHPort = c.freePort()
		}
	}
	setLinks(g.def, old, g.marker.Links)
	return c.define(g)
}

func startAdvice(err error) string {
	for _, known := range []struct{ sign, advice string }{
		{"annot allocate memory", "The host has too little free memory: lower memory, or stop something else there."},
		{"bridge helper", "A session may use only the bridges that /etc/qemu/bridge.conf allows: add `allow BRIDGE` there."},
		{"Permission denied", "QEMU's user must be able to enter every directory above the storage pool, and AppArmor or SELinux must know the pool's path."},
		{`"write" lock`, "Another running machine has one of its volumes attached: detach it there first."},
		{"No such device", "A bridge in networks does not exist on the host: `ip link show type bridge` lists those that do."},
	} {
		if strings.Contains(err.Error(), known.sign) {
			return "\n" + known.advice
		}
	}
	return ""
}

func (g *guest) grace() time.Duration {
	return cmp.Or(g.marker.Settings.Timeouts.Shutdown, machine.DefaultShutdownTimeout)
}

// stop powers g off, and checks that it is. An interruption leaves the guest to
// finish shutting down by itself.
func (c *conn) stop(ctx context.Context, g *guest, grace time.Duration) (forced bool, err error) {
	if g.state == machine.Stopped {
		return false, nil
	}
	if g.state == machine.Saved || g.state == machine.Paused && grace > 0 {
		// It has data in memory that only it can write out.
		if err := c.start(g); err != nil {
			return false, err
		}
	}
	off := false
	if g.state == machine.Running && grace > 0 {
		c.cfg.Progress.Step(g.dom.Name, "shutting down")
		if off, err = c.askToStop(ctx, g, grace); err != nil {
			return false, fmt.Errorf("machine %q was asked to shut down, and has not yet: %w", g.dom.Name, err)
		}
	}
	if !off {
		forced = !c.nothingToSave(g)
		if err := c.rpc.DomainDestroyFlags(g.dom, 0); err != nil && !isCode(err, virt.ErrOperationInvalid) {
			return false, fmt.Errorf("cannot power off machine %q: %w", g.dom.Name, err)
		}
	}
	if err := c.reread(g); err != nil {
		return forced, err
	}
	if g.state != machine.Stopped {
		return forced, fmt.Errorf("machine %q is still %s after it was powered off: see libvirt's log for it on the host", g.dom.Name, g.state)
	}
	return forced, nil
}

// askToStop reports whether the guest shut itself down in time.
func (c *conn) askToStop(ctx context.Context, g *guest, grace time.Duration) (off bool, err error) {
	var asked time.Time
	began := time.Now()
	_, err = poll(ctx, grace, func() (bool, error) {
		state, err := c.state(g.dom)
		if off = state == machine.Stopped; off || err != nil {
			return true, err
		}
		if c.containers && time.Since(asked) > time.Second {
			c.askContainerToStop(g)
			asked = time.Now()
		} else if time.Since(asked) > shutdownRepeat {
			// This tries the agent and then the power button. Whether it worked
			// shows in the state.
			_ = c.rpc.DomainShutdown(g.dom)
			asked = time.Now()
		}
		return time.Since(began) > idleGrace && c.nothingToSave(g), nil
	})
	return off, err
}

// nothingToSave recognises a machine that no operating system has taken over,
// such as one stuck in its firmware. Mounting a file system writes to it, and
// this one has written nothing since it was powered on.
func (c *conn) nothingToSave(g *guest) bool {
	// The counters start again when a machine is restored or migrated.
	code, reason, err := c.rpc.DomainGetState(g.dom, 0)
	if err != nil || c.containers || virt.DomainState(code) != virt.DomainRunning || virt.DomainRunningReason(reason) != virt.DomainRunningBooted {
		return false
	}
	_, read, writes, _, _, err := c.rpc.DomainBlockStats(g.dom, "")
	// One made elsewhere may run from memory, so it must not have loaded a system either.
	return err == nil && writes == 0 && (!g.marker.Adopted || read < int64(size.MiB) && bootsOnlyFromDisks(g.live))
}

func bootsOnlyFromDisks(live *etree.Element) bool {
	others := []string{"./os/kernel", "./os/boot[@dev='network']", "./devices/interface/boot", "./devices/hostdev", "./devices/filesystem", "./qemu:commandline"}
	return live != nil && live.FindElement("./devices/disk") != nil && !slices.ContainsFunc(others, func(path string) bool { return live.FindElement(path) != nil })
}
