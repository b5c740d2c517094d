package libvirt08

import (
	"context"
	"fmt"
	"strings"

	"github.com/beevik/etree"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

func nodeSources() []*dialect.Resource {
	text, number := dialect.String(), dialect.Int().Output()
	return []*dialect.Resource{
		{Names: []string{"libvirt_node_info"}, Read: readNodeInfo, Fields: dialect.Fields{
			"cpu_model": text.Output(), "memory_total_kb": number, "cpu_cores_total": number, "numa_nodes": number,
			"cpu_sockets": number, "cpu_cores_per_socket": number, "cpu_threads_per_core": number,
		}},
		{Names: []string{"libvirt_node_devices"}, Read: readNodeDevices, Fields: dialect.Fields{"capability": text, "devices": dialect.Set(text).Output()}},
		{Names: []string{"libvirt_node_device_info"}, Read: readNodeDevice, Fields: dialect.Fields{
			"name": text.Required(), "path": text.Output(), "parent": text.Output(), "xml": text.Output(),
			"devnode":    dialect.BlockSet(dialect.Fields{"type": text.Output(), "path": text.Output()}).Output(),
			"capability": dialect.Block(capabilityFields()).Computed(),
		}},
	}
}

// capabilityTexts are the attributes that hold the text of the element of that name.
func capabilityTexts() []string {
	return strings.Fields(`class domain bus slot function block drive_type model serial size logical_block_size num_blocks
		device number subclass protocol description host target lun unique_id`)
}

func capabilityFields() dialect.Fields {
	text, texts := dialect.String(), dialect.Map(dialect.String())
	fields := dialect.Fields{
		"interface": text, "address": text, "features": dialect.List(text),
		"hardware": texts, "firmware": texts, "product": texts, "vendor": texts, "link": texts, "capability": texts,
		"iommu_group": dialect.Block(dialect.Fields{"number": text.Output(), "addresses": dialect.List(texts).Output()}).Computed(),
	}
	for _, name := range append(capabilityTexts(), "type", "scsi_type", "drm_type") {
		fields[name] = text.Computed()
	}
	return fields
}

func readNodeInfo(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	info, err := virtshared.Driver(c).NodeInfo(ctx)
	if err != nil {
		return err
	}
	d.SetId(digestID(fmt.Sprint(info)))
	return dialect.Store(d, map[string]any{
		"cpu_model": info.Model, "memory_total_kb": int(info.MemoryKiB), "cpu_cores_total": info.CPUs, "numa_nodes": info.NUMANodes,
		"cpu_sockets": info.Sockets, "cpu_cores_per_socket": info.Cores, "cpu_threads_per_core": info.Threads,
	})
}

func readNodeDevices(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	names, err := virtshared.Driver(c).NodeDevices(ctx, dialect.Of(d).Text("capability"))
	if err != nil {
		return err
	}
	d.SetId(digestID(fmt.Sprint(names)))
	return d.Set("devices", names)
}

func readNodeDevice(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	text, err := virtshared.Driver(c).NodeDevice(ctx, dialect.Of(d).Text("name"))
	if err != nil {
		return err
	}
	attributes, err := describeDevice(text)
	if err != nil {
		return err
	}
	d.SetId(digestID(text))
	return dialect.Store(d, attributes)
}

func describeDevice(text string) (map[string]any, error) {
	device, err := parseXML(text)
	if err != nil {
		return nil, err
	}
	var nodes, capabilities []any
	for _, node := range device.SelectElements("devnode") {
		nodes = append(nodes, map[string]any{"type": node.SelectAttrValue("type", ""), "path": node.Text()})
	}
	if e := device.SelectElement("capability"); e != nil {
		capabilities = append(capabilities, describeCapability(e))
	}
	return map[string]any{"xml": text, "path": xmldoc.TextAt(device, "path"), "parent": xmldoc.TextAt(device, "parent"), "devnode": nodes, "capability": capabilities}, nil
}

func describeCapability(e *etree.Element) map[string]any {
	kind := e.SelectAttrValue("type", "")
	capability := map[string]any{"type": kind}
	for _, name := range append(capabilityTexts(), "interface", "address") {
		capability[name] = xmldoc.TextAt(e, name)
	}
	if kind == "scsi" || kind == "drm" {
		capability[kind+"_type"] = xmldoc.TextAt(e, "type")
	}
	for name, keys := range map[string]string{
		"hardware": "vendor version serial uuid", "firmware": "vendor version release_date", "link": "speed state", "capability": "type", "product": "id", "vendor": "id",
	} {
		if part := e.SelectElement(name); part != nil {
			texts := map[string]any{}
			for key := range strings.FieldsSeq(keys) {
				texts[key] = part.SelectAttrValue(key, xmldoc.TextAt(part, key))
			}
			if capability[name] = texts; keys == "id" {
				texts["name"] = part.Text()
			}
		}
	}
	var features, members []any
	for _, feature := range e.SelectElements("feature") {
		features = append(features, feature.SelectAttrValue("name", ""))
	}
	for _, address := range e.FindElements("iommuGroup/address") {
		member := map[string]any{}
		for _, attr := range address.Attr {
			member[attr.Key] = attr.Value
		}
		members = append(members, member)
	}
	if capability["features"] = features; kind == "pci" {
		capability["iommu_group"] = []any{map[string]any{"number": xmldoc.AttrAt(e, "iommuGroup", "number"), "addresses": members}}
	}
	return capability
}
