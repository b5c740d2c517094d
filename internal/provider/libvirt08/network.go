package libvirt08

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

func networkType() *dialect.Resource {
	text, flag := dialect.String(), dialect.Bool()
	address, number := text.Check(checkAddress), text.Check(checkPort)
	return &dialect.Resource{
		Names: []string{"libvirt_network"},
		Fields: dialect.Fields{
			"name": text.Required().ForceNew(), "domain": text, "bridge": text.Computed(), "mtu": dialect.Int().Between(0, 65535), "autostart": flag.Computed(),
			"mode": text.Default(modeNAT).Same(strings.EqualFold).Check(checkMode), "addresses": dialect.List(text.Check(checkSubnet)),
			"dhcp":   dialect.Block(dialect.Fields{"enabled": flag.Computed()}).Computed(),
			"routes": dialect.Blocks(dialect.Fields{"cidr": text.Required().Check(checkPrefix), "gateway": address.Required()}),
			"dns": dialect.Block(dialect.Fields{
				"enabled": flag.Default(true), "local_only": flag,
				"forwarders": dialect.Blocks(dialect.Fields{"address": address, "domain": text}),
				"hosts":      dialect.BlockSet(dialect.Fields{"ip": address, "hostname": text}),
				"srvs": dialect.Blocks(dialect.Fields{
					"service": text, "protocol": text, "domain": text, "target": text, "port": number, "weight": number, "priority": number,
				}),
			}).Computed(),
			"dnsmasq_options": dialect.Block(dialect.Fields{"options": dialect.Blocks(dialect.Fields{"option_name": text, "option_value": text})}),
			"xml":             virtshared.XMLBlock(),
		},
		Rewrite: rewriteNetwork, Plan: planNetwork, Create: createNetwork, Read: readNetwork, Update: updateNetwork,
		Delete: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			notes, err := virtshared.Driver(c).DeleteDefinedNetwork(ctx, d.Id())
			c.WarnOf(notes)
			return err
		},
		// Read takes a name as well as a UUID.
		Import: func(context.Context, *dialect.Call, *schema.ResourceData) error { return nil },
	}
}

func checkMode(text string) error {
	if !slices.Contains([]string{modeNAT, modeNone, "route", "open", modeBridge}, strings.ToLower(text)) {
		return fmt.Errorf(`%q is not valid: use one of "nat", "none", "route", "open", "bridge"`, text)
	}
	return nil
}

func checkPrefix(text string) error {
	if _, err := netip.ParsePrefix(text); err != nil {
		return fmt.Errorf("%q is not a subnet: write one such as 10.0.0.0/24", text)
	}
	return nil
}

func checkSubnet(text string) error {
	if subnet, err := netip.ParsePrefix(text); err == nil && subnet.Addr().BitLen()-subnet.Bits() < 3 {
		return fmt.Errorf("%s leaves too few addresses for guests: use /%d or a larger subnet", text, subnet.Addr().BitLen()-3)
	}
	return checkPrefix(text)
}

func rewriteNetwork(c *dialect.Call) (replace []string, err error) {
	had, want, err := loadChange[network](c)
	if err != nil {
		return nil, err
	}
	planned, config := c.Change.Planned, c.Config()
	if config.Get("bridge").IsUnset() && want.mode() == modeBridge && had.mode() != modeBridge {
		return nil, machine.Argf("bridge", `mode = "bridge" needs the name of a bridge of the host: set bridge`)
	}
	if had.ID == "" {
		return nil, nil
	}
	if config.Get("bridge").IsUnset() && had.mode() == modeBridge && want.mode() != modeBridge {
		planned["bridge"] = dialect.Unknown{}
	}
	if dialect.TreeOf(planned).IsOpen() || had.Autostart != want.Autostart {
		return nil, nil
	}
	imported, sameSheet := c.Private.Notes[importedNote] != "", virtshared.SameStylesheet(only(had.XML).XSLT, only(want.XML).XSLT)
	same := sameSheet && len(had.meanings().differ(want.meanings())) == 0
	// In 0.7 the state has false for a dns block that leaves enabled out.
	if lenient := len(had.DNS) > 0 && config.Get("dns.enabled").IsNull(); !same && c.Driver != nil && (imported || lenient && sameSheet) {
		ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
		defer cancel()
		r, _, err := redefineNetwork(ctx, c)
		if err != nil {
			return nil, err
		} else if !sameSheet {
			// The import took the stylesheet's work for arguments.
			r.Was.XML = ""
		}
		if same, err = virtshared.Driver(c).SatisfiesNetwork(ctx, r); err != nil {
			return nil, err
		}
	}
	if same {
		c.Change.Planned = c.Change.Prior
	}
	return nil, nil
}

func redefineNetwork(ctx context.Context, c *dialect.Call) (r libvirt.NetworkRedefinition, want network, err error) {
	had, want, err := loadChange[network](c)
	if err != nil {
		return r, want, err
	}
	// DHCP is on unless the files turn it off.
	if c.Planned().Get("dhcp").IsOpen() || had.ID == "" && c.Config().Get("dhcp.enabled").IsNull() {
		want.DHCP = nil
	}
	r.ID, r.Partial, r.Want.Autostart = had.ID, isOpen(c), &want.Autostart
	if r.Want.XML, err = want.definition(ctx); err != nil || had.ID == "" {
		return r, want, err
	}
	if r.Was.XML, err = had.definition(ctx); machine.Blamed(err) == virtshared.StylesheetPath && ctx.Err() == nil {
		// The old stylesheet may have included a file that is gone.
		r.Was.XML, err = had.render()
	}
	return r, want, err
}

func planNetwork(ctx context.Context, c *dialect.Call, _ *schema.ResourceDiff) (plan machine.Plan, err error) {
	r, want, err := redefineNetwork(ctx, c)
	if err == nil && r.ID != "" {
		plan, err = virtshared.Driver(c).PlanDefinedNetwork(ctx, r)
	}
	config := c.Config()
	idle := func(argument, why string) {
		plan.Notef(fmt.Sprintf("%s of network %q has no effect", argument, want.Name), "%s", why)
	}
	names := only(want.DNS)
	switch records := len(names.Hosts)+len(names.SRVs)+len(names.Forwarders) > 0; {
	case want.mode() == modeBridge:
		for _, argument := range []string{"addresses", "dns", "dhcp"} {
			if !config.Get(argument).IsUnset() && config.Get(argument+".enabled").Raw != false {
				idle(argument, `With mode = "bridge", libvirt serves nothing on the network.`)
			}
		}
	case records && !names.Enabled:
		idle("dns", "Its records are not served while enabled is false.")
	}
	return plan, err
}

func createNetwork(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	r, want, err := redefineNetwork(ctx, c)
	if err != nil {
		return err
	}
	made, notes, err := virtshared.Driver(c).CreateDefinedNetwork(ctx, r.Want)
	if c.WarnOf(notes); made.ID == "" {
		return err
	}
	d.SetId(made.ID)
	if failed := storeNetwork(c, d, want, made); err == nil {
		return failed
	}
	return err
}

func updateNetwork(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	r, want, err := redefineNetwork(ctx, c)
	if err != nil {
		return err
	}
	changed, notes, err := virtshared.Driver(c).UpdateDefinedNetwork(ctx, r)
	if c.WarnOf(notes); err != nil {
		return err
	}
	delete(c.Private.Notes, importedNote)
	return storeNetwork(c, d, want, changed)
}

func storeNetwork(c *dialect.Call, d *schema.ResourceData, want network, found libvirt.DefinedNetwork) error {
	_, planned, err := loadChange[network](c)
	if err != nil {
		return err
	}
	now, err := decodeNetwork(found.XML)
	if err != nil {
		return err
	}
	return store(c, d, planned, want.completed(now))
}

func readNetwork(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	had, err := load[network](c.Change.Prior)
	if err != nil {
		return err
	}
	found, err := virtshared.RefreshNetwork(ctx, c, d.Id())
	if err != nil {
		return err
	}
	d.SetId(found.ID)
	next, err := decodeNetwork(found.XML)
	if had.Name == "" {
		c.Private.Notes[importedNote] = "yes"
	} else if err == nil {
		next, err = had.drifted(ctx, next)
	}
	if machine.Blamed(err) == virtshared.StylesheetPath {
		c.Warn("Changes made by hand were not looked for", "Network %q: %s", had.Name, err)
	} else if err != nil {
		return err
	}
	next.Autostart = found.Autostart
	return store(c, d, had, next)
}
