package telmate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// object reads JSON that has ' for ", and no braces around it.
func object(t *testing.T, text string) tree {
	t.Helper()
	var values map[string]any
	if err := json.Unmarshal([]byte("{"+strings.ReplaceAll(text, "'", `"`)+"}"), &values); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return dialect.TreeOf(values)
}

// guestWith takes "KEY: VALUE" lines with | between them.
func guestWith(kind machine.Kind, keys string) proxmox.Guest {
	g := proxmox.Guest{Kind: kind, VMID: 100, Node: "pve1", State: machine.Running}
	if keys != "" {
		g.Config = api.Object{}
		for line := range strings.SplitSeq(keys, "|") {
			key, value, _ := strings.Cut(line, ": ")
			g.Config[key] = value
		}
	}
	return g
}

func typeAt(kind machine.Kind, version string) *guestType {
	if kind == machine.Container {
		return containerType(releaseOf(version))
	}
	return vmType(releaseOf(version))
}

// steps has a line for each thing that a change asks of the driver.
func steps(c *change) (lines []string) {
	for key, value := range c.Set {
		lines = append(lines, key+": "+value)
	}
	for key, disk := range c.Disks {
		options := api.Object(maps.Collect(filled(disk.Options))).Properties("")
		parts := []string{key + ":", disk.Volume, disk.Storage, disk.Format, options}
		if disk.Size > 0 {
			parts = append(parts, disk.Size.String())
		} else if disk.CloudInit {
			parts = append(parts, "cloud-init")
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(parts, " ")), " "))
	}
	for verb, keys := range map[string][]string{"drop ": c.Drop, "detach ": c.Detach} {
		for _, key := range keys {
			lines = append(lines, verb+key)
		}
	}
	return slices.Sorted(slices.Values(lines))
}

func TestNewGuests(t *testing.T) {
	const template = "scsi0: nas:9/base-9-disk-0.qcow2,size=8G|ciuser: debian|serial0: socket|agent: 1,fstrim_cloned_disks=1|net0: virtio=BC:24:11:00:00:01,bridge=vmbr9,trunks=5"
	for _, c := range []struct {
		kind                     machine.Kind
		version, original, files string
		want, not                string
	}{
		{machine.VM, "2.6.7", "", ``, "onboot: 1|boot: cdn|ostype: l26|cpu: host|numa: 0", "scsihw|agent|balloon|description"},
		{machine.VM, "2.9.11", "", `'disk': [{'type': 'scsi', 'slot': 0, 'storage': 'a', 'size': '1024M', 'backup': 1}]`, "onboot: 0|boot: c|scsi0: a backup=1 1GiB", "scsihw"},
		{machine.VM, "2.9.14", template, `'sshkeys': ' k a@b', 'network': [{'model': 'e1000', 'tag': -1}]`, "scsihw: lsi|sshkeys: %20k%20a%40b%0A|net0: e1000,trunks=5", "boot|ostype|drop|agent"},
		{machine.VM, "2.9.14", template, `'disk': [{'type': 'virtio', 'slot': 0, 'storage': 'a', 'size': '9G'}]`, "scsi0: a 9GiB", "virtio0"},
		{machine.VM, "3.0.1-rc4", "", `'cpu': 'kvm64', 'network': [{'model': 'virtio', 'bridge': 'b'}]`, "cpu: kvm64|net0: virtio,bridge=b|cores: 1", "description"},
		{machine.VM, "3.0.1-rc6", "", `'cpu_type': 'max', 'desc': 'd'`, "cpu: max|description: d", ""},
		{machine.VM, "3.0.2-rc09", template, `'sshkeys': ' k  a@b\n\n'`, "drop ciuser|agent: 0,fstrim_cloned_disks=1|sshkeys: k%20a%40b%0A|balloon: 0|ciupgrade: 0", "drop serial0|drop net0|detach|cores|numa"},
		{machine.VM, "3.0.2-rc09", "", `'disk': [{'slot': 'ide0', 'passthrough': true, 'disk_file': '/dev/x', 'iothread': true}, {'slot': 'sata1', 'type': 'cdrom', 'passthrough': true},
			{'slot': 'scsi2', 'type': 'ignore'}, {'slot': 'scsi3', 'type': 'cloudinit', 'storage': 'a'}, {'slot': 'virtio0', 'storage': 'a', 'size': '2', 'emulatessd': true}]`,
			"ide0: /dev/x replicate=0|sata1: cdrom media=cdrom|scsi3: a raw cloud-init|virtio0: a raw replicate=0 2GiB", "scsi2"},
		{machine.VM, "3.0.2-rc09", "", `'pci': [{'id': 2, 'mapping_id': 'gpu', 'rombar': false, 'primary_gpu': true}], 'usb': [{'id': 1, 'mapping_id': 'key'}, {'id': 3}]`,
			"hostpci2: mapping=gpu,rombar=0,x-vga=1|usb1: mapping=key|usb3: host=spice", ""},
		{machine.Container, "2.8.0", "", ``, "swap: 512|unprivileged: 0|cpuunits: 1024", "cores"},
		{machine.Container, "2.9.14", "hostname: a|features: nesting=1", `'clone': '9'`, "swap: 0|cores: 1", "unprivileged|drop"},
	} {
		got := steps(typeAt(c.kind, c.version).translate(history{}, tree{}, object(t, c.files), guestWith(c.kind, c.original)))
		for want := range strings.SplitSeq(c.want, "|") {
			if !slices.Contains(got, want) {
				t.Errorf("%s {%s} lacks %q: %q", c.version, c.files, want, got)
			}
		}
		for not := range strings.SplitSeq(c.not, "|") {
			if not != "" && slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, not) }) {
				t.Errorf("%s {%s} has %q: %q", c.version, c.files, not, got)
			}
		}
	}
}

func TestChanges(t *testing.T) {
	const (
		v2, v3 = "2.9.14", "3.0.2-rc09"
		disk0  = `{'type': 'scsi', 'slot': 0, 'storage': 'a', 'size': '8G', 'volume': 'a:vm-100-disk-0'}`
		disk2  = `{'type': 'scsi', 'slot': 2, 'storage': 'a', 'size': '9G', 'volume': 'a:vm-100-disk-1'}`
		block  = `{'type': 'scsi', 'storage': 'a', 'size': '%dG'}`
		nested = `'disks': [{'scsi': [{'scsi0': [{'disk': [{'storage': 'a', 'size': '8G'}]}]}]}]`
		// The note is missing from a state that upstream wrote.
		upstreams = "-"
	)
	live := guestWith(machine.VM, "scsi0: a:vm-100-disk-0,size=8G|scsi2: a:vm-100-disk-1,size=9G")
	for name, c := range map[string]struct{ version, inherited, state, files, want string }{
		"renamed": {v3, "", `'desc': 'd\n', 'cores': 2, 'onboot': true, 'vm_state': 'running', 'startup': 'up=1,order=2', 'tags': 'a;b', ` + nested,
			`'description': 'd', 'cpu': [{'cores': 2}], 'start_at_node_boot': true, 'startup_shutdown': [{'order': 2, 'startup_delay': 1}], 'tags': 'B,a',
			'disk': [{'slot': 'scsi0', 'storage': 'a', 'size': '8192M'}]`, "same"},
		"blocks that upstream reads unasked": {v3, upstreams, `'cpu': [{}], 'startup_shutdown': [{}], 'power_state': 'running', 'qemu_os': 'l26', 'args': '-x'`, ``, "same"},
		"started once":                       {v3, "", `'vm_state': 'stopped'`, `'vm_state': 'started'`, "same"},
		"ignored disk":                       {v3, "", nested, `'disks': [{'scsi': [{'scsi0': [{'ignore': true}]}]}]`, "same"},
		"removed disk":                       {v3, upstreams, nested, ``, "detach scsi0"},
		"disk that 2.x has inherited":        {v2, upstreams, `'ciuser': 'debian', 'disk': [` + disk0 + `]`, ``, "same"},
		"disk of the files":                  {v2, "ciuser", `'ciuser': 'debian', 'disk': [` + disk0 + `]`, ``, "detach scsi0"},
		"gap in the slots":                   {v2, "", `'disk': [` + disk0 + `,` + disk2 + `]`, fmt.Sprintf(`'disk': [`+block+`,`+block+`]`, 8, 10), "scsi2: a 10GiB"},
		"first disk removed by slot":         {v2, "", `'disk': [` + disk0 + `,` + disk2 + `]`, `'disk': [` + disk2 + `]`, "detach scsi0"},
		"another bus":                        {v2, "", `'disk': [` + disk0 + `]`, `'disk': [{'type': 'virtio', 'storage': 'a', 'size': '8G'}]`, "detach scsi0|virtio0: a:vm-100-disk-0 a 8GiB"},
		"first NIC removed": {v3, "", `'network': [{'id': 0, 'model': 'virtio', 'macaddr': 'bc:24:11:00:00:00'}, {'id': 1, 'model': 'virtio', 'macaddr': 'bc:24:11:00:00:01'}]`,
			`'network': [{'id': 1, 'model': 'virtio'}]`, "drop net0"},
		"password kept":    {v3, "", `'cipassword': 'a', 'memory': 512`, `'cipassword': 'a', 'memory': 1024`, "memory: 1024"},
		"user-data":        {v3, "", `'cicustom': 'user=a:snippets/1'`, `'cicustom': 'user=a:snippets/2'`, "cicustom: user=a:snippets/2"},
		"another template": {v3, "", `'clone': 'a'`, `'clone': 'b'`, "replace clone"},
		"template by id":   {v3, "", `'clone': 'a'`, `'clone_id': 9`, ""},
		"trigger":          {v2, "", `'force_recreate_on_change_of': 'a'`, `'force_recreate_on_change_of': 'b'`, "replace force_recreate_on_change_of"},
		"another id":       {v2, "", ``, `'vmid': 101`, "replace vmid"},
		"any id":           {v2, "", ``, `'vmid': 0`, "same"},
		"one slot twice":   {v3, "", ``, `'disk': [{'slot': 'ide0', 'type': 'cdrom'}, {'slot': 'ide0', 'type': 'cdrom'}]`, "ide0 is taken by disk.0 already: give this block another slot or id"},
	} {
		kind, files := typeAt(machine.VM, c.version), object(t, c.files)
		state := object(t, c.state).With("id", dialect.TreeOf("pve1/qemu/100")).With("vmid", dialect.TreeOf(100))
		call := &dialect.Call{Change: dialect.Change{Prior: state.Attributes(), Config: files.Attributes(), Planned: files.With("id", state.Get("id")).Attributes()}}
		if c.inherited != upstreams {
			call.Private.Notes = map[string]string{inheritedNote: c.inherited}
		}
		replace, err := kind.rewrite(call)
		planned := dialect.TreeOf(call.Change.Planned)
		got := strings.Join(steps(kind.translate(kind.historyOf(call), state, planned, live)), "|")
		switch {
		case err != nil:
			got = err.Error()
		case len(replace) > 0:
			got = "replace " + strings.Join(replace, " ")
		case planned.Equal(state):
			got = "same"
		}
		if got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

// TestImportReadsEverything makes a guest from what an import has read, and compares the two.
func TestImportReadsEverything(t *testing.T) {
	const shared = "name: a|memory: 2048|cores: 2|cpu: host|tags: a;b|startup: order=1|serial1: socket|vga: qxl,memory=32|ipconfig1: ip=dhcp|sshkeys: k%0A|" +
		"net1: virtio=BC:24:11:00:00:01,bridge=b,tag=5,firewall=1|usb0: host=1234:5678,usb3=1|hostpci0: 0000:01:00,pcie=1"
	for _, c := range []struct {
		kind                 machine.Kind
		version, keys, disks string
	}{
		{machine.VM, "2.9.14", shared + "|virtio1: a:100/vm-100-disk-0.qcow2,backup=0,size=2T", "virtio1: a:100/vm-100-disk-0.qcow2 a qcow2 backup=0 2TiB"},
		{machine.VM, "3.0.2-rc09", strings.Replace(shared, "host|", "host,flags=+aes|", 1) + "|rng0: /dev/random,max_bytes=5|smbios1: base64=1,sku=YQ==,uuid=0-1|" +
			"ide0: none,media=cdrom|ide2: a:vm-100-cloudinit,media=cdrom|sata0: /dev/x,size=1G|scsi1: a:vm-100-disk-0,discard=on,size=1536M",
			"ide0: none media=cdrom|ide2: a raw cloud-init|sata0: /dev/x|scsi1: a raw discard=on 1536MiB"},
		{machine.Container, "3.0.2-rc09", "hostname: a|unprivileged: 1|features: nesting=1|net1: name=eth1,hwaddr=BC:24:11:00:00:01,ip=dhcp|rootfs: a:vm-100-disk-0,size=4G|mp2: /srv,mp=/srv",
			"mp2: /srv backup=0,mp=/srv|rootfs: a 4GiB"},
	} {
		kind, g := typeAt(c.kind, c.version), guestWith(c.kind, c.keys)
		state := dialect.TreeOf(kind.attributes(viewOf(g), object(t, ``), true))
		made := kind.translate(history{}, tree{}, state, proxmox.Guest{})
		for key, want := range g.Config {
			if !volumeKey.MatchString(key) && !proxmox.SameValue(c.kind, key, made.Set[key], want) {
				t.Errorf("%s: %s is %q, want %q", c.version, key, made.Set[key], want)
			}
		}
		if made.Set["net0"] != "" {
			t.Errorf("%s: the gap before net1 has become %q", c.version, made.Set["net0"])
		}
		if made.Set = nil; strings.Join(steps(made), "|") != c.disks {
			t.Errorf("%s: the disks are %q, want %q", c.version, steps(made), c.disks)
		}
	}
}

func TestAPinnedMachineVersionIsNoChange(t *testing.T) {
	for system, want := range map[string]string{"win11": "q35", "l26": "pc-q35-9.0"} {
		live := viewOf(guestWith(machine.VM, "machine: pc-q35-9.0|ostype: "+system))
		if got := typeAt(machine.VM, "3.0.2-rc09").attributes(live, object(t, `'machine': 'q35'`), false)["machine"]; got != want {
			t.Errorf("%s reads as %q, want %q", system, got, want)
		}
	}
}

func TestOlderStates(t *testing.T) {
	state := object(t, `'id': 'pve1/qemu/123', 'vmid': null, 'cpu': 'kvm64', 'network': [{}, {}], 'disk': [{'type': 'virtio', 'slot': 1}]`)
	vmType(releaseOf("3.0.2")).upgrade(state.Attributes())
	got := fmt.Sprint(state.Get("vmid").Int(), " ", state.Get("cpu_type").Text(), " ", state.Get("network").Item(1).Get("id").Text(), " ", state.Get("disk.slot").Text())
	if got != "123 kvm64 1 virtio1" {
		t.Errorf("got %s", got)
	}
}
