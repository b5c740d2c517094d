package libvirt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

const (
	tagPrefix = "guestform-"
	fenceName = tagPrefix + "fence"
	// fenceLock is held to change the fence, and is the last lock taken.
	fenceLock = "fence"
)

// nicTag names what belongs to one NIC of a machine, but lies outside its domain
// and has no metadata: its filter, and its entry in a network.
func nicTag(id, mac string) string { return tagPrefix + id + "-" + strings.ReplaceAll(mac, ":", "") }

// taggedFor returns the id of the machine that a nicTag names, or "" for any other name.
func taggedFor(name string) string {
	rest, tagged := strings.CutPrefix(name, tagPrefix)
	if at := strings.LastIndex(rest, "-"); tagged && at > 0 && uuid.Validate(rest[:at]) == nil {
		return rest[:at]
	}
	return ""
}

func filterKey(name string) string { return "filter:" + name }

// insist repeats a call that loads rules into the kernel, while its error is one
// that may pass. ebtables fails whenever another program changes the host's firewall
// at the same moment, and libvirt then goes back to the rules that it had.
func insist(mayPass func(error) bool, call func() error) error {
	err := call()
	for pause := 50 * time.Millisecond; err != nil && mayPass(err) && pause < 4*time.Second; pause += pause / 2 {
		time.Sleep(pause)
		err = call()
	}
	return err
}

func lostFirewallRace(err error) bool { return strings.Contains(err.Error(), "(nf_tables)") }

// readFilter returns nil if there is no such filter.
func (c *conn) readFilter(name string) (*etree.Element, error) {
	var text string
	handle, err := c.rpc.NwfilterLookupByName(name)
	if err == nil {
		text, err = c.rpc.NwfilterGetXMLDesc(handle, 0)
	}
	if isCode(err, virt.ErrNoNwfilter) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read filter %s: %w", name, err)
	}
	return xmldoc.Parse(text)
}

func (c *conn) hasFilter(want *etree.Element) (bool, error) {
	have, err := c.readFilter(want.SelectAttrValue("name", ""))
	return have != nil && gist(have) == gist(want), err
}

// putFilter stores want, unless it is there already. libvirt switches the NICs
// that have the filter to its new rules, with no moment in between.
func (c *conn) putFilter(want *etree.Element) (changed bool, err error) {
	name := want.SelectAttrValue("name", "")
	have, err := c.readFilter(name)
	if err != nil || have != nil && gist(have) == gist(want) {
		return false, err
	}
	// Two processes that make the fence at once must agree on its UUID.
	id := uuid.NewSHA1(uuid.NameSpaceURL, []byte(markerNamespace+"/"+name)).String()
	if have != nil {
		id = xmldoc.TextAt(have, "uuid")
	}
	def := want.Copy()
	add(def, "uuid").SetText(id)
	if err := insist(isAnswer, func() error { _, err := c.rpc.NwfilterDefineXML(render(def)); return err }); err != nil {
		return false, fmt.Errorf("libvirt refused filter %s; the host needs iptables and ebtables: %w", name, err)
	}
	return true, nil
}

// listFilters returns guestform's, of any project. A daemon that cannot list them
// has no driver for them.
func (c *conn) listFilters() (nics []virt.Nwfilter, fenced bool) {
	all, _, _ := c.rpc.ConnectListAllNwfilters(1, 0)
	fenced = slices.ContainsFunc(all, func(f virt.Nwfilter) bool { return f.Name == fenceName })
	return slices.DeleteFunc(all, func(f virt.Nwfilter) bool { return taggedFor(f.Name) == "" }), fenced
}

// dropFilter leaves a filter that a running guest has, which libvirt will not remove.
func (c *conn) dropFilter(filter virt.Nwfilter) error {
	if err := c.rpc.NwfilterUndefine(filter); err != nil && !isCode(err, virt.ErrNoNwfilter, virt.ErrOperationInvalid) {
		return fmt.Errorf("cannot remove filter %s: %w", filter.Name, err)
	}
	return nil
}

// refreshFence brings the fence into line with the host's networks, or removes
// it if no filter is left. Other processes do the same, so it looks again after
// each change.
func (c *conn) refreshFence() error {
	defer c.locks.lock(fenceLock)()
	for range 5 {
		nics, fenced := c.listFilters()
		if len(nics) == 0 && !fenced {
			return nil
		}
		if len(nics) == 0 {
			fence, err := c.rpc.NwfilterLookupByName(fenceName)
			if err == nil {
				err = c.dropFilter(fence)
			}
			if err != nil && !isCode(err, virt.ErrNoNwfilter) {
				return err
			}
			continue
		}
		networks, err := c.listNetworks()
		if err != nil {
			return err
		}
		if changed, err := c.putFilter(fenceElement(networks)); !changed {
			return err
		}
	}
	return nil
}

// dropFilters removes the filters of machine id but those in keep, and any whose
// machine was removed behind guestform's back.
func (c *conn) dropFilters(ctx context.Context, id string, keep []string) error {
	nics, _ := c.listFilters()
	for _, filter := range nics {
		holder := taggedFor(filter.Name)
		if slices.Contains(keep, filter.Name) {
			continue
		} else if holder != id {
			if _, _, err := c.domain(ctx, holder); !errors.Is(err, machine.ErrNotFound) {
				continue
			}
		}
		users, err := c.recentCensus(ctx)
		if err != nil {
			return err
		}
		// A clone keeps the filter of its original, and would not start without it.
		if slices.ContainsFunc(users[filterKey(filter.Name)], func(u user) bool { return idOf(*u.domain) != holder }) {
			continue
		}
		if err := c.dropFilter(filter); err != nil {
			return err
		}
	}
	return c.refreshFence()
}

// boundFilter returns the name of the filter in force on a port of the host, or "".
func (c *conn) boundFilter(port string) (string, virt.NwfilterBinding, error) {
	binding, err := c.rpc.NwfilterBindingLookupByPortDev(port)
	if isCode(err, virt.ErrNoNwfilterBinding) {
		return "", binding, nil
	} else if err != nil {
		return "", binding, fmt.Errorf("cannot read the filter of %s: %w", port, err)
	}
	return binding.Filtername, binding, nil
}

// bind puts a filter in force on the port of one of g's NICs.
func (c *conn) bind(g *guest, port, mac, name string) error {
	bound, binding, err := c.boundFilter(port)
	if err != nil || bound == name {
		return err
	}
	if bound != "" {
		err = c.rpc.NwfilterBindingDelete(binding)
	}
	def := element("filterbinding")
	holder := add(def, "owner")
	add(holder, "name").SetText(g.dom.Name)
	add(holder, "uuid").SetText(g.id())
	add(def, "portdev", "name", port)
	add(def, "mac", "address", mac)
	add(def, "filterref", "filter", name)
	if err == nil {
		err = insist(isAnswer, func() error { _, err := c.rpc.NwfilterBindingCreateXML(render(def), 0); return err })
	}
	if err != nil {
		return fmt.Errorf("cannot put its filter in force on %s; the host needs iptables and ebtables: %w", port, err)
	}
	return nil
}

// unbind takes the filters of machine id out of force, but those in keep.
func (c *conn) unbind(id string, keep []string) error {
	// A daemon that cannot list them has none.
	bindings, _, _ := c.rpc.ConnectListAllNwfilterBindings(1, 0)
	for _, b := range bindings {
		if taggedFor(b.Filtername) != id || slices.Contains(keep, b.Filtername) {
			continue
		}
		text, err := c.rpc.NwfilterBindingGetXMLDesc(b, 0)
		// A clone's binding names its original's filter.
		if err == nil && strings.Contains(text, "<uuid>"+id+"</uuid>") {
			err = c.rpc.NwfilterBindingDelete(b)
		}
		if err != nil && !isCode(err, virt.ErrNoNwfilterBinding) {
			return fmt.Errorf("cannot take its filter off %s: %w", b.Portdev, err)
		}
	}
	return nil
}
