package libvirt09

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/size"
)

// arguments returns a domain's values less those that are computed.
func arguments(values dialect.Tree) dialect.Tree { return values.Set("id", nil).Set("uuid", nil) }

// xml returns what a domain's arguments say, and no more.
func (d domains) xml(values dialect.Tree) (string, error) {
	document, err := d.encode(arguments(values))
	if err != nil {
		return "", err
	}
	text, err := document.Marshal()
	if err != nil {
		return "", fmt.Errorf("its arguments make no XML: %w", err)
	}
	return text, nil
}

func (d domains) definition(values dialect.Tree) (libvirt.Definition, error) {
	text, err := d.xml(values)
	def := libvirt.Definition{XML: text, Shutdown: seconds(values.Get("update.shutdown.timeout"))}
	for name, into := range map[string]**bool{"running": &def.Running, "autostart": &def.Autostart} {
		if value := values.Get(name); isSet(value) {
			*into = new(value.Bool())
		}
	}
	for name, flag := range startFlags() {
		if values.Get("create." + name).Bool() {
			def.StartFlags |= flag
		}
	}
	return def, err
}

// startFlags are the attributes of create.
func startFlags() map[string]virt.DomainCreateFlags {
	return map[string]virt.DomainCreateFlags{
		"paused": virt.DomainStartPaused, "autodestroy": virt.DomainStartAutodestroy, "bypass_cache": virt.DomainStartBypassCache,
		"force_boot": virt.DomainStartForceBoot, "validate": virt.DomainStartValidate, "reset_nvram": virt.DomainStartResetNvram,
	}
}

func (d domains) validate(config dialect.Tree) error {
	var faults machine.Faults
	_, err := d.xml(config)
	faults.Add(err)
	faults.Add(d.rivals(config, ""))
	if _, err := tidyMetadata(config.Get("metadata.xml").Text()); err != nil {
		faults.Add(machine.Argf("metadata", "metadata.xml is not well-formed XML: %w", err))
	}
	// The driver finds the same slip in memory.
	if n := config.Get("current_memory").Int(); n > 0 && size.Bytes(n)*size.KiB <= libvirt.LeastUnitless && config.Get("current_memory_unit").IsNull() {
		faults.Add(machine.Argf("current_memory", `current_memory = %d has no unit, so libvirt counts it in KiB, whatever memory_unit is. `+
			`Add current_memory_unit = "MiB"; or "KiB" if that is what you mean`, n))
	}
	waits := slices.ContainsFunc(config.Get("devices.interfaces").Items(), func(nic dialect.Tree) bool { return isSet(nic.Get("wait_for_ip")) })
	if waits && config.Get("create.paused").Bool() {
		faults.Add(machine.Argf("create", "a domain that starts paused gets no address: remove create.paused, or wait_for_ip"))
	}
	return faults.Err()
}

// argumentFor returns the argument that an element or an attribute of <domain> comes from.
func (d domains) argumentFor(element string) string {
	_, local, prefixed := strings.Cut(element, ":")
	for _, m := range d.members {
		tag, _, _ := strings.Cut(tagOf(reflect.TypeFor[libvirtxml.Domain]().FieldByIndex(m.index)), ",")
		if tag == element || prefixed && strings.HasSuffix(tag, " "+local) {
			return m.name
		}
	}
	return element
}

// noteUnwritten warns of arguments that do not reach the XML, as a USB controller's do not in one of another type.
func (d domains) noteUnwritten(plan *machine.Plan, values dialect.Tree, text string) {
	written, err := d.values(text)
	if err != nil {
		return
	}
	if paths := unwritten(d.fields, arguments(values), written, ""); len(paths) > 0 {
		plan.Notef(fmt.Sprintf("Domain %q has arguments without effect", values.Get("name").Text()),
			"libvirt's XML has no place for %s beside the other arguments there. Remove it, or the one that it competes with.", strings.Join(paths, ", "))
	}
}

// unwritten returns the paths at which values have something other than zero, and written has nothing.
func unwritten(fields dialect.Fields, values, written dialect.Tree, prefix string) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(values.Attributes())) {
		field, mirrored := fields[name]
		value, found := attribute(values, name), attribute(written, name)
		switch inner := field.Facts().Fields; {
		case !mirrored || value.IsUnset() || strings.HasSuffix(name, "_unit"):
		case value.Attributes() != nil:
			paths = append(paths, unwritten(inner, value, found, prefix+name+".")...)
		case inner != nil:
			for i, item := range value.Items() {
				paths = append(paths, unwritten(inner, item, found.Item(i), prefix+name+"["+strconv.Itoa(i)+"].")...)
			}
		case found.IsNull() && value.Text() != "0":
			paths = append(paths, prefix+name)
		}
	}
	return paths
}

func viewDomain(v dialect.Values) dialect.Guest {
	memory := etree.NewElement("memory")
	if memory.SetText(v.Text("memory")); v.Text("memory_unit") != "" {
		memory.CreateAttr("unit", v.Text("memory_unit"))
	}
	g := dialect.Guest{ID: v.Text("uuid"), Name: v.Text("name"), Running: v.Bool("running"), Memory: size.Bytes(xmldoc.Bytes(memory))}
	for _, nic := range v.Blocks("devices.interfaces") {
		g.NICs = append(g.NICs, machine.NIC{
			Network: nic.Text("source.network.network"), Bridge: nic.Text("source.bridge.bridge"), MAC: strings.ToLower(nic.Text("mac.address")),
		})
	}
	return g
}
