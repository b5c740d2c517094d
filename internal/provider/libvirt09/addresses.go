package libvirt09

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

const (
	// addressWait is upstream's default for wait_for_ip, and ours for the data source.
	addressWait = 5 * time.Minute
	// waitVariable sets the data source's, for which upstream's schema has no argument.
	waitVariable = "GUESTFORM_ADDRESS_WAIT"
)

func sourceField() dialect.Field { return dialect.String().OneOf("lease", "agent", "any") }

func sourcesOf(source dialect.Tree) []libvirt.AddressSource {
	switch source.Text() {
	case "lease":
		return []libvirt.AddressSource{libvirt.Lease}
	case "agent":
		return []libvirt.AddressSource{libvirt.Agent}
	}
	return []libvirt.AddressSource{libvirt.Lease, libvirt.Agent}
}

// awaitAddresses does each wait_for_ip. As upstream, it takes any NIC's address unless the files give a MAC.
func awaitAddresses(ctx context.Context, c *dialect.Call, dom libvirt.Domain) error {
	for _, nic := range c.Planned().Get("devices.interfaces").Items() {
		wait := nic.Get("wait_for_ip")
		if wait.IsNull() {
			continue
		}
		q := libvirt.AddressQuery{Sources: sourcesOf(wait.Get("source")), AwaitAny: true, Timeout: cmp.Or(seconds(wait.Get("timeout")), addressWait)}
		if mac := nic.Get("mac.address").Text(); mac != "" {
			q.Await = []string{mac}
		}
		if _, err := virtshared.Driver(c).Interfaces(ctx, dom.ID, q); err != nil {
			return err
		}
	}
	return nil
}

func interfaceAddresses() *dialect.Resource {
	text := dialect.String().Output()
	return &dialect.Resource{
		Names: []string{"libvirt_domain_interface_addresses"}, Plain: &dialect.Plain{Read: readAddresses},
		Fields: dialect.Fields{
			"id": text, "source": sourceField(),
			"domain": dialect.String().Required().Note("If the same apply has started it, the read waits for an address."),
			"interfaces": dialect.Objects(dialect.Fields{
				"name": text, "hwaddr": text, "addrs": dialect.Objects(dialect.Fields{"type": text, "addr": text, "prefix": dialect.Int().Output()}).Output(),
			}).Output(),
		},
	}
}

func readAddresses(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	driver, name, sources := virtshared.Driver(c), c.Config().Get("domain").Text(), sourcesOf(c.Config().Get("source"))
	dom, err := driver.ReadDomain(ctx, name)
	if _, notNumber := strconv.Atoi(name); notNumber == nil && errors.Is(err, machine.ErrNotFound) {
		return dialect.Tree{}, machine.Argf("domain", "%w. A libvirt_domain's id changes with each start: give its uuid or its name", err)
	} else if err != nil {
		return dialect.Tree{}, &machine.ArgError{Arg: "domain", Err: err}
	}
	if dom.State == machine.Running && driver.StartedLately(dom.ID) {
		err = awaitFirstAddress(ctx, c, dom, sources)
	}
	// As upstream, it reports all that one source knows, and nothing of the next.
	var found []libvirt.Interface
	for _, source := range sources {
		if err == nil && len(found) == 0 && isOn(dom) {
			found, err = driver.Interfaces(ctx, dom.ID, libvirt.AddressQuery{Sources: []libvirt.AddressSource{source}})
		}
	}
	interfaces := make([]any, len(found))
	for i, nic := range found {
		interfaces[i] = describeInterface(nic)
	}
	return c.Config().Set("id", dom.ID).Set("interfaces", interfaces), err
}

// awaitFirstAddress only warns if none comes, as the domain is as the files ask.
func awaitFirstAddress(ctx context.Context, c *dialect.Call, dom libvirt.Domain, sources []libvirt.AddressSource) error {
	limit, err := time.ParseDuration(cmp.Or(os.Getenv(waitVariable), addressWait.String()))
	if err != nil || limit < 0 {
		return fmt.Errorf("%s is %q: set it to a duration such as 90s, or to 0 for no wait", waitVariable, os.Getenv(waitVariable))
	}
	var def libvirtxml.Domain
	if err := def.Unmarshal(dom.XML); err != nil || limit == 0 || def.Devices == nil || len(def.Devices.Interfaces) == 0 {
		return err
	}
	summary := fmt.Sprintf("Domain %q has no address yet", dom.Name)
	if !slices.ContainsFunc(sources, func(source libvirt.AddressSource) bool { return canAnswer(def.Devices, source) }) {
		c.Warn(summary, `Only a NIC on one of libvirt's networks gets a lease, and only a domain with the channel org.qemu.guest_agent.0 has an agent. Add one, or set source to the other.`)
		return nil
	}
	_, err = virtshared.Driver(c).Interfaces(ctx, dom.ID, libvirt.AddressQuery{Sources: sources, AwaitAny: true, Timeout: limit})
	if errors.Is(err, libvirt.ErrNoAddress) {
		c.Warn(summary, "%s\nThe next apply reads it again. %s sets how long this waits.", err, waitVariable)
		return nil
	}
	return err
}

func canAnswer(devices *libvirtxml.DomainDeviceList, source libvirt.AddressSource) bool {
	if source == libvirt.Lease {
		return slices.ContainsFunc(devices.Interfaces, func(nic libvirtxml.DomainInterface) bool { return nic.Source != nil && nic.Source.Network != nil })
	}
	return slices.ContainsFunc(devices.Channels, func(channel libvirtxml.DomainChannel) bool {
		return channel.Target != nil && channel.Target.VirtIO != nil && channel.Target.VirtIO.Name == "org.qemu.guest_agent.0"
	})
}

func describeInterface(nic libvirt.Interface) map[string]any {
	addresses := make([]any, len(nic.Addresses))
	for i, address := range nic.Addresses {
		family := map[bool]string{true: "ipv4", false: "ipv6"}[address.Addr().Is4()]
		addresses[i] = map[string]any{"type": family, "addr": address.Addr().String(), "prefix": address.Bits()}
	}
	described := map[string]any{"name": nic.Name, "addrs": addresses}
	if nic.MAC != "" {
		described["hwaddr"] = nic.MAC
	}
	return described
}
