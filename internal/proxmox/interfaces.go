package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// guestInterface is a NIC as a VM's agent or a container's kernel lists it.
type guestInterface struct {
	Name      string       `json:"name"`
	MAC       string       `json:"hardware-address"`
	Addresses []api.Object `json:"ip-addresses"`
	// Containers on early releases have only these.
	HWAddr string `json:"hwaddr"`
	Inet   string `json:"inet"`
	Inet6  string `json:"inet6"`
}

func (i guestInterface) export() Interface {
	iface := Interface{Name: i.Name, MAC: cmp.Or(i.MAC, i.HWAddr)}
	var texts []string
	for _, entry := range i.Addresses {
		texts = append(texts, entry["ip-address"]+"/"+entry["prefix"], entry["ip-address"])
	}
	for _, text := range append(texts, i.Inet, i.Inet6) {
		prefix, err := netip.ParsePrefix(text)
		if addr, bare := netip.ParseAddr(text); bare == nil {
			// Windows adds a zone to a link-local address.
			prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
		}
		if err == nil && !slices.ContainsFunc(iface.Addresses, func(p netip.Prefix) bool { return p.Addr() == prefix.Addr() }) {
			iface.Addresses = append(iface.Addresses, prefix)
		}
	}
	return iface
}

// askInterfaces makes one short request at most.
func (d *Driver) askInterfaces(ctx context.Context, g *guest) (all []Interface, err error) {
	ctx, cancel := context.WithTimeout(ctx, agentTime)
	defer cancel()
	type agentReply struct {
		Result []guestInterface `json:"result"`
	}
	var reply agentReply
	switch {
	case !g.isVM():
		reply.Result, err = api.Get[[]guestInterface](ctx, d.api, g.path("interfaces"), nil)
	case g.hasAgent():
		reply, err = api.Get[agentReply](ctx, d.api, g.path("agent", "network-get-interfaces"), nil)
	default:
		return nil, fmt.Errorf("%w: the guest's agent option is off", machine.ErrAgentRefused)
	}
	if api.Is(err, api.Denied) || api.Says(err, "has been disabled") || api.Says(err, "not allowed") || api.Says(err, "No QEMU guest agent configured") {
		return nil, fmt.Errorf("%w: %w", machine.ErrAgentRefused, err)
	}
	for _, iface := range reply.Result {
		all = append(all, iface.export())
	}
	return all, err
}

// askBooting is askInterfaces for a guest that may be one of many that do not answer yet.
func (d *Driver) askBooting(ctx context.Context, g *guest) (all []Interface, err error) {
	err = d.onAgent(ctx, g, func() (err error) {
		all, err = d.askInterfaces(ctx, g)
		return err
	})
	return all, err
}

// Interfaces asks a guest once, briefly. One that is not running has none. The error is
// the agent's own, and is machine.ErrAgentRefused if asking again will not help.
func (d *Driver) Interfaces(ctx context.Context, g Guest) ([]Interface, error) {
	if g.State != machine.Running {
		return nil, nil
	}
	return d.askInterfaces(ctx, &guest{place: place{vmid: g.VMID, node: g.Node, kind: g.Kind}, config: g.Config})
}

// defaultAddressWait is the Timeout of an AddressWait that has none.
const defaultAddressWait = 15 * time.Minute

// AwaitAddresses asks a running guest until it has the addresses. It gives up at once
// on an error that will not pass, and otherwise when the time is up; then it returns
// the guest's last answer too.
func (d *Driver) AwaitAddresses(ctx context.Context, running Guest, wait AddressWait) ([]Interface, error) {
	g := &guest{place: place{vmid: running.VMID, node: running.Node, kind: running.Kind}, config: running.Config, handle: running.ID}
	what := wait.String()
	if g.isVM() {
		what += " from its guest agent"
	}
	d.cfg.Progress.Step(g.label(), "waiting for "+what)
	progress.Waiting(ctx)
	started := time.Now()
	limited, cancel := context.WithTimeout(ctx, cmp.Or(wait.Timeout, defaultAddressWait))
	defer cancel()
	var last []Interface
	said := errors.New("it has not answered")
	for pause := d.api.Backoff(); ; {
		found, err := d.askBooting(limited, g)
		switch {
		case err == nil && wait.MetBy(found):
			return found, nil
		case errors.Is(err, machine.ErrAgentRefused):
			return nil, fmt.Errorf("cannot learn the addresses of guest %q: %w", g.label(), err)
		case limited.Err() != nil:
		case err == nil:
			last, said = found, errors.New("it answers, and has none: check its network settings, and the DHCP server if it uses one")
		case api.Says(err, "guest agent is not running"):
			said = fmt.Errorf("%w. Install qemu-guest-agent in the guest, or turn its agent option off", err)
		default:
			// It may have moved, or stopped.
			if said = err; d.readStatus(limited, g) == nil && g.isOff() {
				return nil, fmt.Errorf("guest %q is not running, so waiting for %s is no use: %w", g.label(), what, err)
			}
		}
		if pause.Wait(limited) != nil {
			return last, errors.Join(fmt.Errorf("guest %q: gave up waiting for %s after %s: %w", g.label(), what, time.Since(started).Round(time.Second), said), ctx.Err())
		}
	}
}

func (w AddressWait) String() string {
	switch {
	case w.IPv4 && w.IPv6:
		return "an IPv4 and an IPv6 address"
	case w.IPv4:
		return "an IPv4 address"
	case w.IPv6:
		return "an IPv6 address"
	}
	return "an address"
}

// MetBy reports whether a guest with these interfaces has what is waited for.
func (w AddressWait) MetBy(all []Interface) bool {
	var v4, v6 bool
	for _, iface := range all {
		// Loopback devices and tunnels have no MAC, or one of zeros.
		for _, prefix := range iface.Addresses {
			if addr := prefix.Addr(); strings.Trim(iface.MAC, "0:") != "" && len(usable([]netip.Addr{addr})) > 0 {
				v4, v6 = v4 || addr.Is4(), v6 || addr.Is6()
			}
		}
	}
	return (v4 || v6) && (v4 || !w.IPv4) && (v6 || !w.IPv6)
}
