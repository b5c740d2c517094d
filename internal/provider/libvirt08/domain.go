package libvirt08

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
	"github.com/guestform/guestform/internal/size"
)

const defaultLeaseTimeout = 5 * time.Minute

func domainType(cpuIsMap bool) *dialect.Resource {
	return &dialect.Resource{
		Names: []string{"libvirt_domain"}, Fields: domainFields(cpuIsMap), Timeouts: &schema.ResourceTimeout{Create: new(defaultLeaseTimeout)},
		Guest: &dialect.GuestType{
			Kind: machine.VM, View: viewDomain, Touch: "emulator", KeepsDisks: true, UniqueName: true, ImportID: func(_, id string) string { return id },
			Login: func(domain dialect.Values, others func(string) []dialect.Values) string {
				for _, seed := range others("libvirt_cloudinit_disk") {
					if seed.Text("id") == domain.Text("cloudinit") {
						return cloudinit.LoginUser(seed.Text("user_data"))
					}
				}
				return ""
			},
			Identify: func(ctx context.Context, driver machine.Driver, v dialect.Values) (string, error) {
				dom, err := driver.(*libvirt.Driver).ReadDomain(ctx, v.Text("id"))
				return dom.ID, err
			},
		},
		Rewrite: rewriteDomain, Plan: planDomain, Create: createDomain, Read: readDomain, Update: updateDomain, Delete: deleteDomain,
		// Read takes a name as well as a UUID.
		Import: func(context.Context, *dialect.Call, *schema.ResourceData) error { return nil },
		Upgrade: func(state map[string]any) {
			if blocks, isList := state["cpu"].([]any); isList && cpuIsMap {
				state["cpu"] = only(blocks)
			} else if pairs, _ := state["cpu"].(map[string]any); len(pairs) > 0 && !cpuIsMap {
				state["cpu"] = []any{pairs}
			}
		},
	}
}

func viewDomain(v dialect.Values) dialect.Guest {
	g := dialect.Guest{ID: v.Text("id"), Name: v.Text("name"), Running: v.Bool("running"), Memory: size.Bytes(v.Int("memory")) * size.MiB}
	for _, block := range v.Blocks("network_interface") {
		n := machine.NIC{Network: cmp.Or(block.Text("network_name"), block.Text("network_id")), Bridge: block.Text("bridge"), MAC: strings.ToLower(block.Text("mac"))}
		addresses := slices.DeleteFunc(parseAddresses(block.Texts("addresses")), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
		if len(addresses) > 0 {
			// A NIC that exists, and has no name in DHCP, may only have had the address on lease.
			if g.Address = cmp.Or(g.Address, addresses[0].String()); g.ID == "" || block.Text("hostname") != "" {
				n.Address = netip.PrefixFrom(addresses[0], addresses[0].BitLen())
			}
		}
		g.NICs = append(g.NICs, n)
	}
	return g
}

// withIdentities gives a MAC to each NIC that has none, and a WWN to each SCSI disk. They
// follow from seed, so that a change which is tried again does not add a second device.
func (d domain) withIdentities(seed string) domain {
	d.NICs, d.Disks = slices.Clone(d.NICs), slices.Clone(d.Disks)
	for i := range d.NICs {
		for try := 0; d.NICs[i].MAC == ""; try++ {
			sum := sha256.Sum256(fmt.Append(nil, seed, " nic ", i, try))
			if mac := fmt.Sprintf("52:54:00:%02X:%02X:%02X", sum[0], sum[1], sum[2]); d.nicWith(mac).MAC == "" {
				d.NICs[i].MAC = mac
			}
		}
	}
	for i, k := range d.Disks {
		if sum := sha256.Sum256(fmt.Append(nil, seed, " disk ", k.source())); k.SCSI && k.WWN == "" {
			d.Disks[i].WWN = fmt.Sprintf("05abcd%x", sum[:5])
		}
	}
	return d
}

func (k disk) source() string { return cmp.Or(k.VolumeID, k.URL, k.File, k.BlockDevice) }

// nicWith returns the zero NIC if d has none with this MAC.
func (d domain) nicWith(mac string) nic {
	if i := slices.IndexFunc(d.NICs, func(n nic) bool { return strings.EqualFold(n.MAC, mac) }); i >= 0 && mac != "" {
		return d.NICs[i]
	}
	return nic{}
}

// named returns d with the names of the networks that it gives by id, as far as they exist.
func (s *site) named(ctx context.Context, d domain) (domain, error) {
	d.NICs = slices.Clone(d.NICs)
	for i, n := range d.NICs {
		if n.Network == "" && n.NetworkID != "" {
			network, err := s.network(ctx, n.NetworkID)
			if d.NICs[i].Network = network.Name; err != nil && !errors.Is(err, machine.ErrNotFound) {
				return d, err
			}
		}
	}
	return d, nil
}

// change is a create or an update of a domain, translated for the driver.
type change struct {
	*site
	libvirt.Redefinition
	had, want domain
}

// prepare translates the call's change. seed is for withIdentities, unless the domain exists.
func prepare(ctx context.Context, c *dialect.Call, seed string) (u change, err error) {
	if u.had, u.want, err = loadChange[domain](c); err != nil {
		return u, err
	}
	u.site, u.ID, u.Partial = newSite(virtshared.Driver(c)), u.had.ID, isOpen(c)
	if u.ID != "" {
		if u.site, _, _, err = visit(ctx, c, u.ID, u.had); err != nil {
			return u, err
		}
		u.want.Emulator = cmp.Or(u.want.Emulator, dialect.FromTree(c.Change.Config).Text("emulator"), u.had.Emulator)
	}
	if u.want, err = u.named(ctx, u.want.withIdentities(cmp.Or(u.ID, seed))); err != nil {
		return u, err
	}
	u.Want.Running, u.Want.Autostart = &u.want.Running, &u.want.Autostart
	if u.Want.XML, err = u.definition(ctx, u.want); err != nil || u.ID == "" {
		return u, err
	}
	// What is only spelt another way is no change.
	was, err := overlay(u.want, u.had, append(u.had.meanings().differ(u.want.meanings()), "disk", "network_interface", "xml"))
	if err != nil {
		return u, err
	}
	past := *u.site
	past.asAttached = true
	if u.Was.XML, err = past.definition(ctx, was); machine.Blamed(err) == virtshared.StylesheetPath && ctx.Err() == nil {
		// The old stylesheet may have included a file that is gone.
		was.XML = nil
		u.Was.XML, err = past.definition(ctx, was)
	}
	return u, err
}

// checkPresent refuses to define a domain whose volumes or networks are not there.
func (u change) checkPresent(ctx context.Context) error {
	var faults machine.Faults
	keys := map[string]string{"cloudinit": seedKey(u.want.CloudInit)}
	for i, k := range u.want.Disks {
		keys[fmt.Sprintf("disk.%d.volume_id", i)] = k.VolumeID
	}
	for argument, key := range keys {
		if v, err := u.volume(ctx, key); !faults.Add(err) && key != "" && v.Pool == "" {
			faults.Add(machine.Argf(argument, "no running pool of %s has the volume %q: give the id of a libvirt_volume, or use file for a path outside the pools", u.driver.URL(), key))
		}
	}
	for i, n := range u.want.NICs {
		// A stylesheet may plug it in elsewhere.
		if p := n.plug(); p.kind == toNetwork && only(u.want.XML).XSLT == "" {
			if _, err := u.network(ctx, p.name); errors.Is(err, machine.ErrNotFound) {
				faults.Add(machine.Argf(fmt.Sprint("network_interface.", i), "%s has no network %q: name one that `virsh net-list --all` shows, "+
					"or refer to a libvirt_network, so that it is made first", u.driver.URL(), p.name))
			} else {
				faults.Add(err)
			}
		}
	}
	return faults.Err()
}

func createDomain(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	u, err := prepare(ctx, c, rand.Text())
	if err == nil {
		err = u.checkPresent(ctx)
	}
	if err != nil {
		return err
	}
	var dom libvirt.Domain
	if err = u.reserve(ctx, c); err == nil {
		dom, err = u.driver.CreateDomain(ctx, u.Want)
	}
	if taken, is := errors.AsType[*machine.NameTakenError](err); is {
		taken.Address = c.Type + ".NAME"
	}
	if dom.ID == "" {
		return errors.Join(err, u.release(context.WithoutCancel(ctx), c, u.want.NICs))
	}
	d.SetId(dom.ID)
	c.Private.Identity = dom.ID
	// Upstream has these empty, and never null, which a string template would refuse.
	texts := map[string]any{"description": u.want.Description, "kernel": u.want.Kernel, "initrd": u.want.Initrd}
	return u.finish(ctx, c, d, dom, errors.Join(err, dialect.Store(d, texts)))
}

func updateDomain(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	u, err := prepare(ctx, c, "")
	if err == nil {
		err = u.checkPresent(ctx)
	}
	if err == nil {
		err = u.reserve(ctx, c)
	}
	if err != nil {
		return err
	}
	dom, done, err := u.driver.UpdateDomain(ctx, u.Redefinition)
	if c.WarnOf(done.Notes); err != nil {
		return err
	}
	if err = u.finish(ctx, c, d, dom, nil); err == nil {
		delete(c.Private.Notes, importedNote)
	}
	return err
}

// finish waits for the addresses unless there has been a failure, and writes the state.
func (u change) finish(ctx context.Context, c *dialect.Call, d *schema.ResourceData, dom libvirt.Domain, failure error) error {
	_, planned, err := loadChange[domain](c)
	if err != nil || dom.XML == "" {
		return errors.Join(failure, err)
	}
	lasting := context.WithoutCancel(ctx)
	now, err := u.sight(lasting, dom.XML)
	if err != nil {
		return errors.Join(failure, err)
	}
	// A stylesheet may have given a NIC another MAC.
	next := u.want
	for i, n := range next.NICs {
		if now.nicWith(n.MAC).MAC == "" && i < len(now.NICs) && next.nicWith(now.NICs[i].MAC).MAC == "" {
			next.NICs[i].MAC = now.NICs[i].MAC
		}
	}
	if next, err = u.completed(lasting, next, now, isMap(d.Get("cpu"))); err == nil && failure == nil {
		err = u.awaitAddresses(ctx, c, dom, next, d.Timeout(schema.TimeoutCreate))
	}
	return errors.Join(failure, err, store(c, d, planned, next))
}

func deleteDomain(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	had, err := load[domain](c.Change.Prior)
	if err != nil {
		return err
	}
	s := newSite(virtshared.Driver(c))
	if err := s.driver.DeleteDomain(ctx, d.Id(), libvirt.Removal{}); err != nil {
		return err
	}
	return s.release(ctx, c, had.NICs)
}
