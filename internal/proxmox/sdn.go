package proxmox

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	zonesPath = "/cluster/sdn/zones"
	vnetsPath = "/cluster/sdn/vnets"
)

// The SDN has two configurations: one that is running, and one that edits go to.
const (
	runningView = "running"
	stagedView  = ""
	// pendingView gives each object that differs between the two a state.
	pendingView = "pending"
)

// sdnObjects are the zone and the vnet that share one id, and the vnet's subnets,
// each as the keys that would make it. What does not exist is nil.
type sdnObjects struct {
	zone, vnet api.Object
	subnets    map[netip.Prefix]api.Object
}

// The keys that a network decides. Any other is left as someone set it.
func zoneKeys() []string   { return []string{"type", "bridge", "peers", "mtu", "nodes", "ipam", "dhcp"} }
func vnetKeys() []string   { return []string{"zone", "tag", "alias"} }
func subnetKeys() []string { return []string{"gateway", "snat", "dhcp-range"} }

// alias is how the web interface shows n's vnet.
func (n network) alias() string { return "guestform " + n.Name }

// objects returns what n should be in the SDN.
func (n network) objects() sdnObjects {
	if n.Zone == "" {
		return sdnObjects{}
	}
	zone := api.Object{"type": string(n.Zone), "bridge": n.Uplink, "peers": strings.Join(n.Peers, ","), "mtu": strconv.Itoa(n.MTU), "nodes": strings.Join(n.Span, ",")}
	vnet := api.Object{"zone": n.SDN, "alias": n.alias(), "tag": strconv.Itoa(n.Tag)}
	subnet := api.Object{"snat": api.Flag(n.Mode == machine.NAT)}
	if n.Gateway.IsValid() {
		subnet["gateway"] = n.Gateway.String()
	}
	if n.DHCP {
		first, last := machine.DHCPRange(n.CIDR)
		zone["ipam"], zone["dhcp"], subnet["dhcp-range"] = "pve", "dnsmasq", dhcpRange(first.String(), last.String())
	}
	return sdnObjects{zone: pruned(zone), vnet: pruned(vnet), subnets: map[netip.Prefix]api.Object{n.CIDR: pruned(subnet)}}
}

func dhcpRange(first, last string) string { return "start-address=" + first + ",end-address=" + last }

// pruned returns a copy of o without these keys, and without those that are unset.
func pruned(o api.Object, but ...string) api.Object {
	o = maps.Clone(o)
	maps.DeleteFunc(o, func(key, value string) bool { return value == "" || value == "0" || slices.Contains(but, key) })
	return o
}

func differing(have, want api.Object, keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return have[key] == want[key] })
}

// satisfies reports whether o has all that want decides.
func (o sdnObjects) satisfies(want sdnObjects) bool {
	differences := slices.Concat(differing(o.zone, want.zone, zoneKeys()), differing(o.vnet, want.vnet, vnetKeys()))
	for cidr, subnet := range want.subnets {
		if o.subnets[cidr] == nil || len(differing(o.subnets[cidr], subnet, subnetKeys())) > 0 {
			return false
		}
	}
	return len(differences) == 0
}

func (d *Driver) sdnList(ctx context.Context, path, view string, since time.Time) ([]api.Object, error) {
	var params api.Params
	if view != stagedView {
		params = api.Params{view: "1"}
	}
	entries, err := d.list(ctx, path, params, since)
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster's SDN: %w", err)
	}
	return entries, nil
}

func subnetsPath(vnet string) string { return vnetsPath + api.Path(vnet, "subnets") }

func withKey(entries []api.Object, key, value string) api.Object {
	if i := slices.IndexFunc(entries, func(e api.Object) bool { return e[key] == value }); i >= 0 {
		return entries[i]
	}
	return nil
}

// readObjects reads one view. Proxmox lists no subnets, in any view, for a vnet
// whose deletion is staged.
func (d *Driver) readObjects(ctx context.Context, id, view string, since time.Time) (o sdnObjects, err error) {
	zones, err := d.sdnList(ctx, zonesPath, view, since)
	if err != nil {
		return o, err
	}
	vnets, err := d.sdnList(ctx, vnetsPath, view, since)
	if err != nil {
		return o, err
	}
	o = sdnObjects{
		zone: pruned(withKey(zones, "zone", id), "zone", "digest", "pending"), vnet: pruned(withKey(vnets, "vnet", id), "vnet", "type", "digest"),
		subnets: map[netip.Prefix]api.Object{},
	}
	if o.vnet == nil {
		return o, nil
	}
	subnets, err := d.sdnList(ctx, subnetsPath(id), view, since)
	if err != nil && !api.Is(err, api.Missing) {
		return o, err
	}
	for _, entry := range subnets {
		subnet := pruned(entry, "subnet", "id", "type", "vnet", "zone", "cidr", "network", "mask", "digest", "dhcp-range")
		for _, r := range entry.Objects("dhcp-range") {
			subnet["dhcp-range"] = dhcpRange(r["start-address"], r["end-address"])
		}
		if cidr, err := netip.ParsePrefix(entry["cidr"]); err == nil {
			o.subnets[cidr] = subnet
		}
	}
	return o, nil
}

// request is one write to the API.
type request struct {
	method, path string
	params       api.Params
}

// remakesZone reports whether the zone must go: neither key can change in one with a subnet.
func remakesZone(have, want sdnObjects) bool {
	return want.zone == nil || have.zone["type"] != want.zone["type"] || have.zone["ipam"] != want.zone["ipam"]
}

// stagingSteps returns the edits that take the objects of id from have to want.
func stagingSteps(id string, have, want sdnObjects) (steps []request) {
	zonePath, vnetPath := zonesPath+api.Path(id), vnetsPath+api.Path(id)
	subnetPath := func(cidr netip.Prefix) string {
		return subnetsPath(id) + api.Path(have.vnet["zone"]+"-"+strings.Replace(cidr.String(), "/", "-", 1))
	}
	anew := remakesZone(have, want)
	for _, cidr := range slices.SortedFunc(maps.Keys(have.subnets), netip.Prefix.Compare) {
		if anew || want.subnets[cidr] == nil {
			steps = append(steps, request{http.MethodDelete, subnetPath(cidr), nil})
		}
	}
	if have.vnet != nil && (anew || want.vnet == nil) {
		steps = append(steps, request{http.MethodDelete, vnetPath, nil})
	}
	if have.zone != nil && anew {
		steps = append(steps, request{http.MethodDelete, zonePath, nil})
	}
	if anew {
		have = sdnObjects{}
	}
	put := func(collection, path string, have, want api.Object, keys []string, name api.Params) {
		if want != nil && have == nil {
			maps.Copy(name, want)
			steps = append(steps, request{http.MethodPost, collection, name})
		} else if keys = differing(have, want, keys); want != nil && len(keys) > 0 {
			e := newEdit(have)
			for _, key := range keys {
				e.putOrDrop(key, want[key])
			}
			steps = append(steps, request{http.MethodPut, path, e.params()})
		}
	}
	put(zonesPath, zonePath, have.zone, want.zone, zoneKeys(), api.Params{"zone": id})
	put(vnetsPath, vnetPath, have.vnet, want.vnet, vnetKeys(), api.Params{"vnet": id})
	for _, cidr := range slices.SortedFunc(maps.Keys(want.subnets), netip.Prefix.Compare) {
		put(subnetsPath(id), subnetPath(cidr), have.subnets[cidr], want.subnets[cidr], subnetKeys(), api.Params{"subnet": cidr.String(), "type": "subnet"})
	}
	return steps
}

// stage edits the staged objects of id until they are as wanted.
func (d *Driver) stage(ctx context.Context, id, lock string, want sdnObjects) error {
	defer d.listed.forget()
	return d.api.Repeat(ctx, func() error {
		have, err := d.readObjects(ctx, id, stagedView, time.Now())
		if err != nil {
			return err
		}
		for _, step := range stagingSteps(id, have, want) {
			if err := d.api.Do(ctx, step.method, step.path, withLock(step.params, lock)); err != nil {
				return err
			}
		}
		return nil
	})
}

func withLock(params api.Params, lock string) api.Params {
	if lock == "" {
		return params
	}
	locked := api.Params{"lock-token": lock}
	maps.Copy(locked, params)
	return locked
}

// unstage takes back the edits to the objects of id. Version 9's own rollback would
// take everyone's.
func (d *Driver) unstage(ctx context.Context, id, lock string) error {
	// The second round sees the subnets of a vnet that the first has put back.
	for range 2 {
		want, err := d.readObjects(ctx, id, runningView, time.Now())
		if err == nil {
			err = d.stage(ctx, id, lock, want)
		}
		if err != nil {
			return fmt.Errorf("cannot take back the staged edits to SDN zone %s; the next apply tries again: %w", id, err)
		}
	}
	return nil
}
