package libvirt

import (
	"context"
	"fmt"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

// Checkup is what a diagnosis needs to know of a daemon.
type Checkup struct {
	Hostname string
	// Version is libvirt's, as it numbers them: 9_000_000 is 9.0.0.
	Version        uint64
	Local, Session bool
	// OffersKVM says that libvirt may use KVM, and HardwareKVM that it is also fast.
	OffersKVM, HardwareKVM bool
	// Unfit says why the native resources can make no machine, if that is so.
	Unfit error
	// NoContainers says why it can run no container, if that is so.
	NoContainers error
	// Labels holds the base label of each security model in force. That of "dac"
	// is QEMU's user and group, as in "+64055:+64055".
	Labels map[string]string
	Pools  []PoolState
	// Networks says of each network whether it is running.
	Networks map[string]bool
}

// PoolState is a storage pool.
type PoolState struct {
	Name, Dir          string
	Active, HoldsFiles bool
	// Missing marks a default pool that the driver would define.
	Missing bool
}

func (p pool) state() PoolState {
	return PoolState{Name: p.name, Dir: p.dir, Active: p.active, HoldsFiles: p.holdsFiles(), Missing: p.missing}
}

// Checkup describes the daemon, and changes nothing.
func (d *Driver) Checkup(ctx context.Context) (Checkup, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return Checkup{}, err
	}
	u := Checkup{
		Hostname: c.host.name, Version: c.host.version, Local: d.cfg.Target.Local(), Session: d.cfg.Target.Session(),
		OffersKVM: c.host.offers("kvm"), Labels: map[string]string{}, Networks: map[string]bool{},
	}
	u.HardwareKVM = u.OffersKVM && c.hasVirtualizationFlag()
	_, u.Unfit = c.platform()
	_, u.NoContainers = c.as(ctx, machine.Container)
	for _, model := range c.host.caps.Host.SecModel {
		u.Labels[model.Name] = ""
		for _, label := range model.Labels {
			u.Labels[model.Name] = label.Value
		}
	}
	pools, err := c.listPools()
	if err != nil {
		return u, err
	}
	for _, p := range pools {
		u.Pools = append(u.Pools, p.state())
	}
	for _, flags := range []virt.ConnectListAllNetworksFlags{virt.ConnectListNetworksInactive, virt.ConnectListNetworksActive} {
		// A daemon without the network driver has none, and still runs guests on bridges or in user mode.
		networks, _, _ := c.rpc.ConnectListAllNetworks(1, flags)
		for _, network := range networks {
			u.Networks[network.Name] = flags == virt.ConnectListNetworksActive
		}
	}
	return u, nil
}

// PoolFor returns the pool that a resource's storage argument means, and changes nothing.
func (d *Driver) PoolFor(ctx context.Context, storage string) (PoolState, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return PoolState{}, err
	}
	p, err := c.choosePool(storage)
	return p.state(), err
}

// Release returns Version as people write it.
func (u Checkup) Release() string {
	return fmt.Sprintf("%d.%d.%d", u.Version/1_000_000, u.Version/1000%1000, u.Version%1000)
}
