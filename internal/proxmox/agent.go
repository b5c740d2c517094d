package proxmox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	sshPort = 22
	// agentTime is past the 3 s that Proxmox takes to find that no agent runs.
	agentTime = 6 * time.Second
	// sightingLife is how long a refresh trusts addresses without asking again.
	sightingLife = time.Hour
)

// sighting is what a guest said when it was last waited for.
type sighting struct {
	// At is in Unix seconds.
	At int64 `json:"at,omitempty"`
	// Addresses are keyed by MAC. Asked says that they did not come from the console.
	Addresses map[string][]netip.Addr `json:"addresses,omitempty"`
	Asked     bool                    `json:"asked,omitempty"`
}

// holds reports whether asking the guest again is not worth a request. One that
// has not restarted keeps its leases, and one without an agent is slow to say so.
func (s sighting) holds(uptime time.Duration, refresh bool) bool {
	age := time.Since(time.Unix(s.At, 0))
	sameBoot := age < uptime+2*time.Second
	return len(s.Addresses) > 0 && sameBoot && (!s.Asked || refresh && age < sightingLife)
}

// ipconfig returns the static address and gateway that Proxmox's own cloud-init gives a VM's NIC.
func (g *guest) ipconfig(key string) (netip.Prefix, netip.Addr) {
	return staticAddress(api.ParseProperties(g.config["ipconfig"+strings.TrimPrefix(key, "net")], ""))
}

// addresses returns g's addresses in the order of its NICs, with one request at
// most. Those of a stopped guest are the last it had, which DHCP gives it again.
func (d *Driver) addresses(ctx context.Context, g *guest, refresh bool) []netip.Addr {
	var all []netip.Addr
	var live map[string][]netip.Addr
	ask := g.state == machine.Running && !g.marker.Seen.holds(g.uptime, refresh)
	for _, l := range g.links() {
		if g.marker.Adopted && g.isVM() {
			l.Address, _ = g.ipconfig(l.Key)
		}
		if l.Address.IsValid() {
			all = append(all, l.Address.Addr())
			continue
		}
		if ask {
			live, ask = d.askAddresses(ctx, g, !refresh), false
		}
		found, reported := live[l.MAC], usable(g.marker.Seen.Addresses[l.MAC])
		// Sources differ in what else they list. One answer keeps plans empty.
		if len(found) == 0 || len(reported) > 0 && slices.Contains(found, reported[0]) {
			found = reported
		}
		all = append(all, found...)
	}
	return all
}

func (g *guest) hasAgent() bool {
	return api.ParseProperties(g.config["agent"], "enabled").Bool("enabled")
}

// askAddresses returns the addresses of g's own NICs by MAC. A guest that does
// not answer has none to tell of; ReadGuestFile says why.
func (d *Driver) askAddresses(ctx context.Context, g *guest, booting bool) map[string][]netip.Addr {
	ask := d.askInterfaces
	if booting {
		ask = d.askBooting
	}
	interfaces, _ := ask(ctx, g)
	found := map[string][]netip.Addr{}
	for _, l := range g.links() {
		for _, iface := range interfaces {
			for _, prefix := range iface.Addresses {
				if addrs := usable(append(found[l.MAC], prefix.Addr())); strings.EqualFold(iface.MAC, l.MAC) && len(addrs) > 0 {
					found[l.MAC] = addrs
				}
			}
		}
	}
	return found
}

// usable drops repeats and link-local addresses, and puts IPv4 first.
func usable(addrs []netip.Addr) []netip.Addr {
	var kept []netip.Addr
	for _, addr := range addrs {
		if !addr.IsLinkLocalUnicast() && !addr.IsUnspecified() && !slices.Contains(kept, addr) {
			kept = append(kept, addr)
		}
	}
	slices.SortStableFunc(kept, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return kept
}

// ReadGuestFile implements machine.Agent.
func (d *Driver) ReadGuestFile(ctx context.Context, id, path string) ([]byte, error) {
	g, err := d.load(ctx, id)
	if err != nil {
		return nil, err
	} else if !g.hasAgent() {
		return nil, fmt.Errorf("%w: the guest's agent option is off", machine.ErrAgentRefused)
	}
	var reply api.Object
	err = d.onAgent(ctx, g, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, 2*agentTime)
		defer cancel()
		reply, err = api.Get[api.Object](ctx, d.api, g.path("agent", "file-read"), api.Params{"file": path})
		return err
	})
	switch {
	case api.Says(err, "No such file"), api.Says(err, "cannot find the"):
		return nil, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	case api.Is(err, api.Denied), api.Says(err, "has been disabled"), api.Says(err, "not allowed"), api.Says(err, "Permission denied"):
		return nil, fmt.Errorf("%w: %w", machine.ErrAgentRefused, err)
	}
	return []byte(reply["content"]), err
}

// MarkProvisioned implements machine.Guests.
func (d *Driver) MarkProvisioned(ctx context.Context, id string, seen machine.Sighting) error {
	return d.withGuest(ctx, id, func(g *guest) error {
		if g.marker.Adopted {
			return nil
		}
		now := sighting{At: time.Now().Unix(), Addresses: map[string][]netip.Addr{}}
		for _, l := range g.links() {
			if found := usable(seen.Addresses[l.MAC]); len(found) > 0 {
				now.Addresses[l.MAC] = found
			}
		}
		if len(now.Addresses) == 0 && slices.ContainsFunc(g.links(), func(l link) bool { return !l.Address.IsValid() }) {
			now.Addresses, now.Asked = d.askAddresses(ctx, g, true), true
		}
		err := d.saveMarker(ctx, g, func(m *marker) {
			if m.Provisioned = true; len(now.Addresses) > 0 {
				m.Seen = now.bounded()
			}
			if m.Seed.HostKey == "" {
				m.Seed.HostKey = seen.HostKey
			}
		})
		if err != nil && !errors.Is(err, machine.ErrNotFound) {
			return fmt.Errorf("cannot record that it is ready: %w", err)
		}
		return err
	})
}

// NoteAddresses implements machine.Agent. A guest that still lacks an IPv4 address on
// some NIC has more to say, and goes on being asked.
func (d *Driver) NoteAddresses(ctx context.Context, id string) error {
	return d.withGuest(ctx, id, func(g *guest) error {
		dynamic := slices.DeleteFunc(g.links(), func(l link) bool { return l.Address.IsValid() })
		if g.marker.Adopted || len(dynamic) == 0 {
			return nil
		}
		now := sighting{At: time.Now().Unix(), Addresses: d.askAddresses(ctx, g, true), Asked: true}
		if slices.ContainsFunc(dynamic, func(l link) bool { return !slices.ContainsFunc(now.Addresses[l.MAC], netip.Addr.Is4) }) {
			return nil
		}
		if err := d.saveMarker(ctx, g, func(m *marker) { m.Seen = now.bounded() }); err != nil {
			return fmt.Errorf("cannot record its addresses: %w", err)
		}
		return nil
	})
}

func (s sighting) bounded() sighting {
	for mac, found := range s.Addresses {
		s.Addresses[mac] = found[:min(len(found), addressesKept)]
	}
	return s
}

// addressesKept bounds what a guest can put in its marker, for each NIC.
const addressesKept = 4
