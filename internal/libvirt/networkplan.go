package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// PlanNetwork implements machine.Networks.
func (d *Driver) PlanNetwork(ctx context.Context, want machine.Network) (plan machine.Plan, err error) {
	c, err := d.connect(ctx)
	if err != nil {
		return plan, err
	}
	if want.UUID == "" {
		err = c.checkNewNetwork(&plan, want)
		return plan, err
	}
	have, err := c.lookupNetwork(want.UUID)
	if err == nil {
		err = c.checkNetworkChange(&plan, have, have.keepUplink(want))
	}
	return plan, err
}

func (c *conn) checkNewNetwork(plan *machine.Plan, want machine.Network) error {
	if c.cfg.Target.Session() {
		return fmt.Errorf("%s cannot make networks, which takes root: use qemu:///system, or leave networks unset for user-mode networking", c.URL())
	}
	var faults machine.Faults
	faults.Add(c.checkNetwork(plan, network{}, want))
	if want.Name == "" || faults.Add(checkName(want.Name)) {
		return faults.Err()
	}
	n, err := c.lookupNetwork(want.Name)
	if errors.Is(err, machine.ErrNotFound) {
		faults.Add(c.checkSubnet(want, true))
	} else if !faults.Add(err) {
		plan.Holder = &machine.NameTakenError{What: "network", Name: want.Name, URL: c.URL(), ID: want.Name, Ours: c.ownsNetwork(n), Marked: n.Owner.Project != ""}
	}
	return faults.Err()
}

// checkNetwork refuses what this host cannot give a network that is now have.
func (c *conn) checkNetwork(plan *machine.Plan, have network, want machine.Network) error {
	var faults machine.Faults
	faults.Add(c.checkNodes("nodes", want.Nodes...))
	if want.Uplink != "" && want.Uplink != have.Uplink && c.lacksBridge(want.Uplink) {
		faults.Add(machine.Argf("uplink", "this host has no bridge %q: `ip link show type bridge` lists those it has", want.Uplink))
	}
	if err := c.checkVLAN(link{VLAN: want.VLAN}); err != nil && !have.tagsVLANs {
		faults.Add(&machine.ArgError{Arg: "vlan", Err: err})
	}
	if want.Isolate && !faults.Add(c.checkMayFilter("isolate")) {
		have.VLAN = want.VLAN
		if want.Uplink != have.Uplink {
			have.Bridge = want.Uplink
		}
		if err := c.checkFiltering(plan, link{Network: want.Name}, have); err != nil {
			faults.Add(&machine.ArgError{Arg: "isolate", Err: err})
		}
	}
	return faults.Err()
}

// checkSubnet refuses a subnet that a running network has. While planning, this
// project's own are passed over: the plan may be about to remove them.
func (c *conn) checkSubnet(want machine.Network, planning bool) error {
	networks, err := c.listNetworks()
	for _, n := range networks {
		// The host routes neither, and two projects may well share one LAN.
		outside := n.Mode == machine.Bridged && want.Mode == machine.Bridged
		if n.Running && !outside && n.UUID != want.UUID && n.CIDR.Overlaps(want.CIDR) && (!planning || !c.ownsNetwork(n)) {
			return machine.Argf("cidr", "%s overlaps %s of network %q: choose another subnet, or leave cidr unset for a free one", want.CIDR, n.CIDR, n.Name)
		}
	}
	return err
}

// needsRestart reports whether libvirt takes up a change only when the network starts.
func needsRestart(have, want machine.Network) bool {
	if want.Mode != have.Mode || want.Uplink != have.Uplink || want.VLAN != have.VLAN {
		return true
	}
	return want.Mode != machine.Bridged && (want.CIDR != have.CIDR || want.DHCP != have.DHCP || want.Domain != have.Domain)
}

func (c *conn) checkNetworkChange(plan *machine.Plan, have network, want machine.Network) error {
	if err := c.checkNetwork(plan, have, want); err != nil {
		return err
	}
	restart := needsRestart(have.Network, want)
	if restart || want.CIDR != have.CIDR {
		if err := c.checkSubnet(want, true); err != nil {
			return err
		}
	}
	users, err := c.networkUsers(have)
	if err != nil {
		return err
	}
	if restart && len(users.running) > 0 {
		return fmt.Errorf("this change restarts the network, which would cut off %s: stop them first, with `guestform stop`", wording.ListOrNone(users.running))
	}
	if len(users.running) > 0 && (want.Domain != have.Domain || want.Gateway.IsValid() && want.Gateway != have.Gateway) {
		plan.Notef(fmt.Sprintf("The running machines on network %q keep its old gateway and domain", have.Name),
			"For %s to take up the new ones, run `guestform stop` and apply again.", wording.ListOrNone(users.running))
	}
	if open := slices.Concat(users.foreign, users.unlisted); want.Isolate && len(open) > 0 {
		plan.Notef(fmt.Sprintf("isolate does not cover every machine on network %q", have.Name),
			"This project filters only its own machines' NICs that name the network in networks. That leaves out %s.", wording.ListOrNone(open))
	}
	return nil
}

// freeSubnet picks a /24 that neither libvirt nor this computer uses.
func (c *conn) freeSubnet(name string) (netip.Prefix, error) {
	networks, err := c.listNetworks()
	if err != nil {
		return netip.Prefix{}, err
	}
	var used []netip.Prefix
	for _, n := range networks {
		used = append(used, n.CIDR)
	}
	local, _ := net.InterfaceAddrs()
	for _, addr := range local {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			used = append(used, prefix)
		}
	}
	return machine.FreeSubnet(name, used)
}
