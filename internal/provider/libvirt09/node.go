package libvirt09

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

func outputs(field dialect.Field, names string) dialect.Fields {
	fields := dialect.Fields{}
	for name := range strings.FieldsSeq(names) {
		fields[name] = field.Output()
	}
	return fields
}

func nodeSources() []*dialect.Resource {
	text, number := dialect.String(), dialect.Int()
	source := func(name string, read func(context.Context, *dialect.Call) (dialect.Tree, error), fields ...dialect.Fields) *dialect.Resource {
		return &dialect.Resource{Names: []string{name}, Fields: outputs(text, "id").And(fields...), Plain: &dialect.Plain{Read: read}}
	}
	capability := outputs(number, "domain bus slot function iommu_group device_number size logical_block_size num_blocks host target lun").And(outputs(text,
		"type class product_id product_name vendor_id vendor_name interface address link_speed link_state block drive_type model serial scsi_type"))
	return []*dialect.Resource{
		source("libvirt_node_info", readNodeInfo, outputs(text, "cpu_model"),
			outputs(number, "memory_total_kb cpu_cores_total numa_nodes cpu_sockets cpu_cores_per_socket cpu_threads_per_core")),
		source("libvirt_node_devices", readNodeDevices, dialect.Fields{"capability": text, "devices": dialect.Set(text).Output()}),
		source("libvirt_node_device_info", readNodeDevice, outputs(text, "path parent"),
			dialect.Fields{"name": text.Required(), "capability": dialect.Object(capability).Output()}),
	}
}

// hashID returns the id that upstream derives from this text, so that an output of it does not change.
func hashID(format string, a ...any) string {
	var sum int64
	for _, r := range fmt.Sprintf(format, a...) {
		sum = sum*31 + int64(r)
	}
	return strings.TrimPrefix(strconv.FormatInt(sum, 10), "-")
}

func readNodeInfo(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	n, err := virtshared.Driver(c).NodeInfo(ctx)
	return dialect.TreeOf(map[string]any{
		"id":        hashID("%s-%d-%d-%d-%d-%d-%d", n.Model, n.MemoryKiB, n.CPUs, n.NUMANodes, n.Sockets, n.Cores, n.Threads),
		"cpu_model": n.Model, "memory_total_kb": n.MemoryKiB, "cpu_cores_total": n.CPUs, "numa_nodes": n.NUMANodes,
		"cpu_sockets": n.Sockets, "cpu_cores_per_socket": n.Cores, "cpu_threads_per_core": n.Threads,
	}), err
}

func readNodeDevices(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	capability := c.Config().Get("capability").Text()
	names, err := virtshared.Driver(c).NodeDevices(ctx, capability)
	devices := make([]any, len(names))
	for i, name := range names {
		devices[i] = name
	}
	return c.Config().Set("devices", devices).Set("id", hashID("%s-%d", cmp.Or(capability, "all"), len(names))), err
}

func readNodeDevice(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	text, err := virtshared.Driver(c).NodeDevice(ctx, c.Config().Get("name").Text())
	if err != nil {
		return dialect.Tree{}, err
	}
	return describeDevice(c.Config().Get("name").Text(), text)
}

// capabilityPaths says, for each type of device that upstream describes, where its attributes are in
// <capability>. One without a path is in the element of its name.
func capabilityPaths() map[string]string {
	const maker = " product_id=product@id product_name=product vendor_id=vendor@id vendor_name=vendor"
	return map[string]string{
		"pci":        "domain bus slot function class iommu_group=iommuGroup@number" + maker,
		"usb_device": "bus device_number=device" + maker,
		"net":        "interface address link_speed=link@speed link_state=link@state",
		"storage":    "block drive_type model vendor_name=vendor serial size logical_block_size num_blocks",
		"scsi":       "host bus target lun scsi_type=type",
		"scsi_host":  "host", "system": "", "usb": "", "drm": "",
	}
}

func describeDevice(name, text string) (dialect.Tree, error) {
	device, err := xmldoc.Parse(text)
	if err != nil {
		return dialect.Tree{}, fmt.Errorf("cannot read the XML of device %q: %w", name, err)
	}
	at := func(path string) string {
		if element, attr, isAttr := strings.Cut(path, "@"); isAttr {
			return xmldoc.AttrAt(device, element, attr)
		}
		return xmldoc.TextAt(device, path)
	}
	capability := map[string]any{"type": "unknown"}
	if paths, known := capabilityPaths()[at("capability@type")]; known {
		capability["type"] = at("capability@type")
		for entry := range strings.FieldsSeq(paths) {
			attribute, path, _ := strings.Cut(entry, "=")
			if value := at("capability/" + cmp.Or(path, attribute)); value != "" {
				capability[attribute] = value
			}
		}
	}
	return dialect.TreeOf(map[string]any{"id": name, "name": name, "path": at("path"), "parent": at("parent"), "capability": capability}), nil
}
