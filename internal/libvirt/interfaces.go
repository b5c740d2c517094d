package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
)

// AddressSource is who is asked for a guest's addresses.
type AddressSource = virt.DomainInterfaceAddressesSource

// The sources: libvirt's DHCP server, the guest's agent, and the host's ARP table.
const (
	Lease = virt.DomainInterfaceAddressesSrcLease
	Agent = virt.DomainInterfaceAddressesSrcAgent
	ARP   = virt.DomainInterfaceAddressesSrcArp
)

// ErrNoAddress ends a wait for an address.
var ErrNoAddress = errors.New("it has no address")

// AddressQuery asks for a guest's addresses.
type AddressQuery struct {
	// Sources are asked in turn. The first to know an address of a NIC speaks for it.
	Sources []AddressSource
	// Await has the MACs that must each have an address, and AwaitAny asks for one on any NIC.
	Await    []string
	AwaitAny bool
	Timeout  time.Duration
}

// Interface is a NIC as a source reports it.
type Interface struct {
	Name, MAC string
	Addresses []netip.Prefix
}

func (i Interface) reachable() bool {
	return slices.ContainsFunc(i.Addresses, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() })
}

// metBy reports whether found has all that q waits for. An agent also lists the bridges
// inside the guest, so only the domain's own MACs count.
func (q AddressQuery) metBy(found []Interface, g *guest) bool {
	has := func(mac string) bool {
		return slices.ContainsFunc(found, func(i Interface) bool { return strings.EqualFold(i.MAC, mac) && i.reachable() })
	}
	var own []string
	for _, mac := range g.def.FindElements("./devices/interface/mac") {
		own = append(own, mac.SelectAttrValue("address", ""))
	}
	return !slices.ContainsFunc(q.Await, func(mac string) bool { return !has(mac) }) && (!q.AwaitAny || len(own) == 0 || slices.ContainsFunc(own, has))
}

// Interfaces returns a running domain's NICs that have addresses, and none for one that is
// off. A wait that ends without what it is for gives what there is, and ErrNoAddress.
func (d *Driver) Interfaces(ctx context.Context, uuidOrName string, q AddressQuery) (found []Interface, _ error) {
	c, dom, err := d.findDomain(ctx, uuidOrName)
	waits := q.AwaitAny || len(q.Await) > 0
	if err != nil || dom.ID < 0 && !waits {
		return nil, err
	}
	g := &guest{dom: dom}
	met, err := poll(ctx, q.Timeout, func() (bool, error) {
		if waits || slices.Contains(q.Sources, Agent) {
			if err := c.reread(g); err != nil || g.state != machine.Running {
				return true, err
			}
		}
		if found = c.askSources(g, q.Sources); !waits || q.metBy(found, g) {
			return true, nil
		}
		progress.Waiting(ctx)
		c.cfg.Progress.Step(dom.Name, "waiting for an address")
		return false, nil
	})
	switch {
	case err != nil || !waits:
		return found, err
	case g.state != machine.Running:
		return found, fmt.Errorf("domain %q is %s, so %w%s", dom.Name, g.state, ErrNoAddress, d.lastWords(ctx, g.id()))
	case !met:
		return found, fmt.Errorf("domain %q has run for %s, and %w. Check that it boots, that its network has DHCP, and on a bridge that it runs qemu-guest-agent%s",
			dom.Name, q.Timeout, ErrNoAddress, d.lastWords(ctx, g.id()))
	}
	return found, nil
}

func (c *conn) askSources(g *guest, sources []AddressSource) (found []Interface) {
	for _, source := range sources {
		if source == Agent && !g.hasAgent() {
			continue
		}
		// A source that fails has nothing to say, and there may be others.
		answers, _ := c.rpc.DomainInterfaceAddresses(g.dom, uint32(source), 0)
		earlier := len(found)
		for _, answer := range answers {
			nic := Interface{Name: answer.Name, MAC: strings.Join(answer.Hwaddr, "")}
			for _, a := range answer.Addrs {
				if addr, err := netip.ParseAddr(a.Addr); err == nil {
					nic.Addresses = append(nic.Addresses, netip.PrefixFrom(addr, int(a.Prefix)))
				}
			}
			if i := slices.IndexFunc(found[:earlier], func(known Interface) bool { return strings.EqualFold(known.MAC, nic.MAC) }); i < 0 {
				found = append(found, nic)
			} else if !found[i].reachable() {
				found[i] = nic
			}
		}
	}
	return found
}

// lastWords returns the end of a machine's console for an error, if it keeps a log.
func (d *Driver) lastWords(ctx context.Context, id string) string {
	log, err := d.ConsoleLog(ctx, id)
	if err != nil {
		return ""
	}
	if text, err := log.Next(ctx); err == nil && len(text) > 0 {
		return ". Its console ends with:\n" + cloudinit.Tail(text, 10)
	}
	return ""
}
