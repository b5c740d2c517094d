package native

import (
	"net/netip"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
)

func firewallAttribute() schema.ListNestedAttribute {
	return schema.ListNestedAttribute{
		Optional: true,
		MarkdownDescription: "Rules that let connections in. Everything else inbound is dropped, SSH too, and `[]` drops all. " +
			"Default: no firewall. A change needs no restart.",
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"port": optional("A port, or a range such as `\"8000-8100\"`. Default: all ports.",
				checked{"a port", func(s string) error { _, err := machine.ParsePorts(s); return err }}),
			"protocol": optional("`tcp` (the default), `udp`, `icmp` or `any`.", oneOf(machine.TCP, machine.UDP, machine.ICMP, machine.AnyProtocol)),
			"from": schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Addresses and subnets. Default: anywhere; on a network with `isolate`, its own subnet and its `allow_from`.",
			},
		}},
	}
}

func ruleType() types.ObjectType {
	return types.ObjectType{AttrTypes: map[string]attr.Type{
		"port": types.StringType, "protocol": types.StringType, "from": types.ListType{ElemType: types.StringType},
	}}
}

func sourcesOf(rule types.Object) types.List {
	from, _ := rule.Attributes()["from"].(types.List)
	return from
}

func sourcesIn(list types.List) (sources []netip.Prefix) {
	for _, s := range stringsIn(list.Elements()) {
		if source, err := machine.ParseSource(s); err == nil {
			sources = append(sources, source)
		}
	}
	return sources
}

// sourcesValue is null if there are none.
func sourcesValue(sources []netip.Prefix) types.List {
	if len(sources) == 0 {
		return types.ListNull(types.StringType)
	}
	return listOf(sources)
}

// firewall leaves out the rules that are not wholly known.
func (m machineModel) firewall() *machine.Firewall {
	if !known(m.Firewall) {
		return nil
	}
	f := &machine.Firewall{}
	for _, element := range m.Firewall.Elements() {
		if o, _ := element.(types.Object); known(o) && wholly(o) {
			protocol := or(field(o, "protocol"), text(string(machine.TCP)))
			ports, _ := machine.ParsePorts(field(o, "port").ValueString())
			f.Allow = append(f.Allow, machine.Rule{Protocol: machine.Protocol(protocol.ValueString()), Ports: ports, From: sourcesIn(sourcesOf(o))})
		}
	}
	return f
}

func firewallValue(f *machine.Firewall) types.List {
	if f == nil {
		return types.ListNull(ruleType())
	}
	elements := []attr.Value{}
	for _, rule := range f.Allow {
		elements = append(elements, types.ObjectValueMust(ruleType().AttrTypes, map[string]attr.Value{
			"port": text(rule.Ports.String()), "protocol": text(string(rule.Protocol)), "from": sourcesValue(rule.From),
		}))
	}
	return types.ListValueMust(ruleType(), elements)
}

func (f faults) checkFirewall(m machineModel) {
	for i, element := range m.Firewall.Elements() {
		where := path.Root("firewall").AtListIndex(i)
		rule, _ := element.(types.Object)
		if rule.IsNull() {
			f.at(where, "it is null: remove it from the list")
		}
		if !known(rule) {
			continue
		}
		protocol, port, from := field(rule, "protocol"), field(rule, "port"), sourcesOf(rule)
		switch name := machine.Protocol(protocol.ValueString()); {
		case known(port) && (name == machine.ICMP || name == machine.AnyProtocol):
			f.at(where.AtName("port"), `protocol %s has no ports: leave port out, or write a rule each for "tcp" and "udp"`, protocol)
		case port.IsNull() && protocol.IsNull() && from.IsNull():
			// The engine drops a misspelt attribute of an object without a word.
			f.at(where, `a rule needs port, protocol or from: check their spelling. To open every TCP port, write protocol = "tcp"`)
		case known(from) && len(from.Elements()) == 0:
			f.at(where.AtName("from"), "an empty list could mean nobody or everybody: remove the rule, or leave from out")
		}
		f.checkSources(where.AtName("from"), from)
	}
	if wholly(m.Firewall) && !m.firewall().Opens(machine.SSHPort) && m.WaitFor.ValueString() == string(machine.WaitSSH) {
		f.at(path.Root("wait_for"), `the firewall drops SSH, so that wait would never end: add { port = 22 } to firewall, or wait for "cloud-init"`)
	}
}

func (f faults) checkSources(where path.Path, sources types.List) {
	for i, element := range sources.Elements() {
		if s, _ := element.(types.String); !s.IsUnknown() {
			if _, err := machine.ParseSource(s.ValueString()); err != nil {
				f.at(where.AtListIndex(i), "%v", err)
			}
		}
	}
}

// warnOfLockout tells of a new firewall that leaves no way in.
func warnOfLockout(f faults, plan, state machineModel) {
	if wholly(plan.Firewall) && !plan.firewall().Opens(machine.SSHPort) && state.firewall().Opens(machine.SSHPort) {
		f.AddWarning("The firewall of machine "+plan.Name.String()+" drops SSH",
			"No rule opens TCP port 22, so `guestform ssh` and Ansible will not reach it. To let them in, add { port = 22 }.")
	}
}
