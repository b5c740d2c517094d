package bpg

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// fromJSON reads the attributes of a resource, in which "?" is not known yet.
func fromJSON(t *testing.T, text string) value {
	t.Helper()
	var object map[string]any
	if err := json.Unmarshal([]byte("{"+text+"}"), &object); err != nil {
		t.Fatal(err)
	}
	var open func(raw any) any
	open = func(raw any) any {
		for i, item := range (dialect.TreeOf(raw)).Items() {
			raw.([]any)[i] = open(item.Raw)
		}
		for name, attribute := range (dialect.TreeOf(raw)).Attributes() {
			raw.(map[string]any)[name] = open(attribute)
		}
		if raw == "?" {
			return dialect.UnknownTree().Raw
		}
		return raw
	}
	return dialect.TreeOf(open(object))
}

// withDefaults does to a configuration what the SDK's plan does.
func withDefaults(rows []arg, object value) value {
	for _, a := range rows {
		switch v := object.Get(a.name); {
		case a.shape == isBlock && !v.IsUnknown():
			items := v.Items()
			for i := range items {
				items[i] = withDefaults(a.args, items[i])
			}
			object = object.With(a.name, dialect.ListOf(items))
		case v.IsNull():
			object = object.With(a.name, a.def)
		}
	}
	return object
}

// trial is a guest with this configuration, whose state was read for these files.
type trial struct {
	kind     *guestType
	config   api.Object
	files    string
	imported bool
}

type outcome struct {
	// asks is what the driver is asked for, a line each.
	asks    []string
	replace []string
	changed bool
	err     error
}

// edit plans the files. Without a configuration, that is to create the guest.
func (r trial) edit(t *testing.T, files string) outcome {
	t.Helper()
	live, config := proxmox.Guest{Kind: r.kind.kind, VMID: 100, Node: "pve1", State: machine.Running, Config: r.config}, fromJSON(t, files)
	c := &dialect.Call{Private: dialect.Private{Notes: map[string]string{}}}
	c.Change = dialect.Change{Config: config.Attributes(), Planned: withDefaults(r.kind.rows, config).Attributes()}
	prior := value{}
	if r.imported {
		c.Private.Notes[importedNote] = "yes"
	}
	if r.files != "" || r.imported {
		prior = withDefaults(r.kind.rows, fromJSON(t, r.files)).With("id", dialect.TreeOf("100"))
		pveguest.NoteConversion(c, prior, live)
		maps.Copy(prior.Attributes(), r.kind.attributes(live, prior, r.imported))
		c.Change.Prior, c.Change.Planned["id"] = prior.Attributes(), "100"
		for name := range r.kind.outputs {
			c.Change.Prior[name] = []any{}
		}
		c.Change.Planned["idmap"], c.Change.Prior["idmap"] = nil, nil
	}
	var o outcome
	o.replace, o.err = r.kind.rewrite(c)
	planned := c.Planned()
	if o.changed = !planned.Equal(prior); o.err != nil || o.replace != nil {
		return o
	}
	asked, err := r.kind.translate(prior, planned, live)
	if o.err = err; err != nil {
		return o
	}
	for key, text := range asked.Set {
		o.asks = append(o.asks, key+"="+text)
	}
	for slot, disk := range asked.Disks {
		line := fmt.Sprint(slot, ": ", disk.Storage, " ", disk.Format, " ", disk.Volume, " ", disk.ImportFrom, " ", asked.images[slot])
		if disk.Size != 0 {
			line += " " + disk.Size.String()
		}
		o.asks = append(o.asks, spaced(line))
	}
	for verb, names := range map[string][]string{"drop": asked.Drop, "detach": asked.Detach} {
		for _, name := range names {
			o.asks = append(o.asks, verb+" "+name)
		}
	}
	slices.Sort(o.asks)
	return o
}

func (o outcome) is(t *testing.T, asks string) {
	t.Helper()
	if diff := cmp.Diff(strings.Split(asks, " | "), strings.Split(strings.Join(o.asks, " | "), " | ")); diff != "" || o.err != nil || o.replace != nil {
		t.Errorf("error %v, replaced for %v, asks (-want):\n%s", o.err, o.replace, diff)
	}
}

const cloned = `"clone": [{"vm_id": 9000}]`

func TestCreate(t *testing.T) {
	template := api.Object{"scsi0": "nas:9000/base-9000-disk-0.Raw,size=10G", "sata1": "nas:9000/vm-9000-cloudinit.qcow2,media=cdrom",
		"net0": "virtio=BC:24:11:00:00:01", "net1": "virtio=BC:24:11:00:00:02", "serial0": "socket", "hookscript": "nas:snippets/hook"}
	for name, test := range map[string]struct {
		trial
		files, asks string
	}{
		"a blank VM has every default": {trial{kind: vmType()}, `"disk": [{"interface": "virtio0"}], "network_device": [{}]`,
			"acpi=1 | agent=enabled=0,fstrim_cloned_disks=0,type=virtio | balloon=0 | bios=seabios | boot=order=virtio0;net0 | cores=1 | cpu=qemu64 | keyboard=en-us | " +
				"memory=512 | net0=model=virtio,bridge=vmbr0,firewall=0 | numa=0 | onboot=1 | ostype=other | protection=0 | scsihw=virtio-scsi-pci | sockets=1 | tablet=1 | virtio0: local-lvm 8GiB"},
		"a clone has only what is said": {trial{kind: vmType(), config: template}, cloned + `, "bios": "ovmf", "disk": [{"interface": "scsi0"}], "initialization": [{}]`,
			"bios=ovmf | drop hookscript | onboot=1 | sata1: local-lvm | scsi0: local-lvm"},
		"its NICs replace the template's": {trial{kind: vmType(), config: template}, cloned + `, "network_device": [{"vlan_id": 7}], "mac_addresses": ["BC:24:11:00:00:09"]`,
			"drop hookscript | drop net1 | net0=model=virtio,bridge=vmbr0,firewall=0,macaddr=BC:24:11:00:00:09,tag=7 | onboot=1"},
		"images and volumes": {trial{kind: vmType()}, cloned + `, "disk": [{"interface": "scsi1", "file_id": "local:iso/a.img"}, {"interface": "scsi2", "file_id": "local:import/a.qcow2", "size": 3},
			{"interface": "scsi3", "datastore_id": "", "path_in_datastore": "/dev/sdb", "size": 9}, {"interface": "scsi4", "path_in_datastore": "vm-7-disk-0"}], "tpm_state": [{}], "efi_disk": [{}]`,
			"efidisk0: local-lvm raw | onboot=1 | scsi1: local-lvm qcow2 local:iso/a.img 8GiB | scsi2: local-lvm qcow2 local:import/a.qcow2 3GiB | scsi3: /dev/sdb | scsi4: local-lvm:vm-7-disk-0 | tpmstate0: local-lvm"},
		"what is unknown is left out": {trial{kind: vmType()}, cloned + `, "name": "?", "network_device": [{"bridge": "?"}], "disk": "?"`, "onboot=1"},
		"a container": {trial{kind: containerType()}, `"operating_system": [{"template_file_id": "a:b"}], "environment_variables": {"B": "2", "A": "x=y"}`,
			"arch=amd64 | cmode=tty | console=1 | cores=1 | cpulimit=0 | env=A=x=y\x00B=2 | memory=512 | onboot=1 | ostype=unmanaged | protection=0 | rootfs: local 4GiB | swap=0 | tty=2 | unprivileged=0"},
	} {
		t.Run(name, func(t *testing.T) { test.edit(t, test.files).is(t, test.asks) })
	}
}

func vmTrial(files string) trial {
	return trial{kind: vmType(), files: files, config: api.Object{
		"onboot": "1", "tags": "a;b", "description": "one\ntwo", "hotplug": "disk,usb", "cores": "4", "cpu": "host,hidden=1", "memory": "current=1024", "vga": "qxl", "serial0": "socket",
		"scsi0": "nas:100/vm-100-disk-0.qcow2,size=2252M", "scsi1": "nas:100/vm-100-disk-1.Raw,size=5G", "efidisk0": "nas:100/vm-100-disk-2.Raw,efitype=4m,size=528K",
		"ide2": "nas:100/vm-100-cloudinit.qcow2,media=cdrom", "net0": "virtio=BC:24:11:00:00:0A,bridge=vmbr0", "usb3": "host=1-1",
		"ciuser": "ops", "cipassword": maskedPassword, "sshkeys": "key%20one%0Akey%20two%0A", "cicustom": "user=nas:snippets/a,vendor=nas:snippets/v",
	}}
}

func containerTrial(files string) trial {
	return trial{kind: containerType(), files: files, config: api.Object{
		"onboot": "1", "hostname": "CT100", "unprivileged": "1", "ostype": "debian", "rootfs": "local:100/vm-100-disk-0.Raw,size=4G",
		"mp0": "nas:100/vm-100-disk-1.Raw,mp=/a,size=1G", "mp3": "nas:100/vm-100-disk-2.Raw,mp=/b,size=2G",
	}}
}

const (
	disk0   = `{"interface": "scsi0", "datastore_id": "nas", "size": 2}`
	disk1   = `{"interface": "scsi1", "datastore_id": "nas"}`
	system  = `"unprivileged": true, "operating_system": [{"template_file_id": "a:b", "type": "debian"}]`
	mountA  = `{"path": "/a", "volume": "nas", "size": "1G"}`
	mountB  = `{"path": "/b", "volume": "nas:2"}`
	mounted = system + `, "mount_point": [` + mountA + `,` + mountB + `]`
)

func TestSpellingIsNoChange(t *testing.T) {
	for _, pair := range [][2]string{
		{`"tags": ["a", "b"]`, `"tags": ["B", "a"]`},
		{`"description": "x"`, `"description": "one\r\ntwo\n"`},
		{`"hotplug": "x"`, `"hotplug": "usb,disk"`},
		{`"vm_id": 100`, `"vm_id": -1`},
		{`"disk": [` + disk0 + `,` + disk1 + `]`, `"disk": [` + disk1 + `,` + disk0 + `]`},
		{`"network_device": [{}]`, `"network_device": [{"mac_address": "bc:24:11:00:00:0a"}]`},
		{`"initialization": [{"user_account": [{"username": "x", "password": "x", "keys": ["x"]}]}]`,
			`"initialization": [{"datastore_id": "nas", "user_account": [{"username": "ops", "password": "any", "keys": ["key one\nkey two\n"]}]}]`},
	} {
		if o := vmTrial(cloned+","+pair[0]).edit(t, cloned+","+pair[1]); o.changed || o.err != nil {
			t.Errorf("%s: %+v", pair[1], o)
		}
	}
}

func TestAPinnedMachineVersionIsNoChange(t *testing.T) {
	const files = `"node_name": "pve1", "machine": "q35"`
	for system, want := range map[string]string{"win11": "q35", "l26": "pc-q35-9.0"} {
		live := proxmox.Guest{Kind: machine.VM, Node: "pve1", Config: api.Object{"ostype": system, "machine": "pc-q35-9.0"}}
		if got := vmType().attributes(live, withDefaults(vmType().rows, fromJSON(t, files)), false)["machine"]; got != want {
			t.Errorf("%s reads as %q, want %q", system, got, want)
		}
	}
}

func TestUpdate(t *testing.T) {
	vm := func(files string) trial { return vmTrial(cloned + "," + files) }
	both := `"disk": [` + disk0 + `,` + disk1 + `]`
	for name, test := range map[string]struct {
		trial
		files, asks string
	}{
		"the first disk goes, and the second stays itself": {vm(both), cloned + `, "disk": [` + disk1 + `]`, "detach scsi0"},
		"a disk moves, and keeps an odd size":              {vm(both), cloned + "," + strings.Replace(both, "nas", "fast", 1), "scsi0: fast"},
		"a disk from an image is added":                    {vm(`"disk": []`), cloned + `, "disk": [{"interface": "scsi2", "file_id": "a:import/b"}]`, "scsi2: local-lvm qcow2 a:import/b 8GiB"},
		"options that no argument has stay":                {vm(`"cpu": [{}]`), cloned + `, "cpu": [{"cores": 4, "type": "max"}]`, "cpu=cputype=max,hidden=1"},
		"a block that is added to a clone counts in full":  {vm(`"acpi": true`), cloned + `, "memory": [{}]`, "balloon=0 | memory=512"},
		"a device keeps its slot":                          {vm(`"usb": [{}]`), cloned + `, "usb": [{"host": "1-2"}, {"host": "1-3"}]`, "usb3=host=1-2,usb3=0 | usb4=host=1-3,usb3=0"},
		"EFI variables get another type":                   {vm(`"efi_disk": [{}]`), cloned + `, "efi_disk": [{"datastore_id": "nas"}]`, "efidisk0: nas"},
		"a snippet changes": {vm(`"initialization": [{}]`), cloned + `, "initialization": [{"datastore_id": "nas", "user_data_file_id": "nas:snippets/b"}]`,
			"cicustom=user=nas:snippets/b,vendor=nas:snippets/v"},
		"cloud-init goes":         {vm(`"initialization": [{}]`), cloned, "drop cicustom | drop ciupgrade | drop ide2"},
		"the first mount goes":    {containerTrial(mounted), system + `, "mount_point": [` + mountB + `]`, "detach mp0"},
		"a mount comes first":     {containerTrial(mounted), strings.Replace(mounted, mountA, `{"path": "/c", "volume": "/srv"},`+mountA, 1), "mp4: /srv"},
		"a mount is renamed":      {containerTrial(mounted), strings.Replace(mounted, "/b", "/c", 1), "mp3:"},
		"a mount moves and grows": {containerTrial(mounted), strings.Replace(mounted, `"nas", "size": "1G"`, `"fast", "size": "3G"`, 1), "mp0: fast 3GiB"},
	} {
		t.Run(name, func(t *testing.T) { test.edit(t, test.files).is(t, test.asks) })
	}
}

func TestReplacement(t *testing.T) {
	imaged := func(id string) string {
		return cloned + `, "disk": [{"interface": "scsi1", "datastore_id": "nas", "file_id": "` + id + `"}]`
	}
	for _, test := range []struct {
		trial
		files, want string
	}{
		{vmTrial(cloned), `"clone": [{"vm_id": 9001}]`, "clone"},
		{vmTrial(cloned), `"clone": [{"vm_id": "?"}]`, "clone"},
		{vmTrial(cloned), cloned + `, "vm_id": 101`, "vm_id"},
		{vmTrial(imaged("a:iso/1")), imaged("a:iso/2"), "disk"},
		{containerTrial(mounted), strings.Replace(mounted, "a:b", "a:c", 1), "operating_system"},
		{containerTrial(mounted), strings.Replace(mounted, "true", "false", 1), "unprivileged"},

		{vmTrial(cloned), `"clone": [{"vm_id": 9000, "node_name": "pve2", "datastore_id": "fast", "retries": 3}], "node_name": "pve2"`, ""},
		{vmTrial(cloned), `"acpi": true`, ""},
		{vmTrial(`"acpi": true`), cloned, ""},
		{vmTrial(imaged("")), imaged("a:iso/2"), ""},
		{vmTrial(imaged("a:iso/1")), imaged(""), ""},
		{vmTrial(cloned + `, "initialization": [{}]`), cloned + `, "initialization": [{"user_data_file_id": "?", "type": "configdrive2"}]`, ""},
		{containerTrial(mounted), mounted + `, "pool_id": "p", "initialization": [{"user_account": [{"password": "new"}]}]`, ""},
	} {
		if o := test.edit(t, test.files); strings.Join(o.replace, " ") != test.want || o.err != nil {
			t.Errorf("%s: replaced for %q, want %q; error %v", test.files, o.replace, test.want, o.err)
		}
	}
}

func TestImport(t *testing.T) {
	vm, container := vmTrial(""), containerTrial("")
	vm.imported, container.imported = true, true
	files := cloned + `, "disk": [{"interface": "scsi1", "datastore_id": "nas", "file_id": "a:iso/b"}], "initialization": [{"datastore_id": "nas"}]`
	if o := vm.edit(t, files); o.changed || o.err != nil {
		t.Errorf("an imported clone: %+v", o)
	}
	vm.edit(t, files+`, "name": "new"`).is(t, "name=new")
	if o := container.edit(t, mounted+`, "initialization": [{"user_account": [{"password": "x"}]}]`); o.changed || o.err != nil {
		t.Errorf("an imported container: %+v", o)
	}
}

func TestRefusals(t *testing.T) {
	imported, template := containerTrial(""), vmTrial(`"template": true`)
	imported.imported, template.config["template"] = true, "1"
	for _, test := range []struct {
		trial
		files, want string
	}{
		{imported, strings.Replace(mounted, "true", "false", 1), "has unprivileged = true"},
		// It was restored as unprivileged, and the files have not changed.
		{containerTrial(strings.Replace(mounted, "true", "false", 1)), strings.Replace(mounted, "true", "false", 1), "has unprivileged = true"},
		{template, `"template": false`, "cannot turn back"},
		{trial{kind: containerType()}, `"started": true`, "add an operating_system block or a clone block"},
		{trial{kind: containerType()}, cloned + `, "initialization": [{"user_account": [{"keys": ["k"]}]}]`, "cannot give a cloned container keys"},
		{trial{kind: containerType()}, system + `, "mount_point": [{"path": "/a", "volume": "nas"}]`, "has no size"},
		{trial{kind: vmType()}, `"disk": [{"interface": "ide3"}], "cdrom": [{}]`, "ide3 is taken by a disk block"},
		{trial{kind: vmType()}, `"disk": [{"interface": "ide2"}], "initialization": [{}]`, "ide2 is taken"},
		{trial{kind: vmType()}, `"usb": [{}]`, "set host or mapping"},
	} {
		if o := test.edit(t, test.files); o.err == nil || !strings.Contains(o.err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.files, o.err, test.want)
		}
	}
}

// TestRoundTrip gives each argument that is a key a value other than its default, and reads that back.
func TestRoundTrip(t *testing.T) {
	for _, kind := range []*guestType{vmType(), containerType()} {
		files := sample(kind.rows, dialect.TreeOf(map[string]any{}))
		live := view{keys: map[string]api.Object{}}
		for key, s := range encode(kind.rows, files, live).keys {
			if live.keys[key] = s.options; !strings.HasPrefix(key, "@") && !volumeKey.MatchString(key) {
				maps.Copy(live.keys, viewOf(proxmox.Guest{Kind: kind.kind, Config: api.Object{key: s.spell(key)}}).keys)
			}
		}
		live.keys[poolKey], live.keys[runningKey] = api.Object{wholeValue: "pool_id"}, api.Object{wholeValue: "0"}
		compareRows(t, kind.rows, files, dialect.TreeOf(decoder{live: live, importing: true}.decode(kind.rows, value{})), kind.name)
	}
}

func sample(rows []arg, object value) value {
	special := map[string]string{"disk.interface": "scsi0", "cdrom.interface": "ide3", "hostpci.device": "hostpci1", "numa.device": "numa0", "mount_point.size": "3G", "dns.server": ""}
	for i, a := range rows {
		v := map[shape]any{isText: a.name, isFlag: a.def.Raw != true, isWhole: 7 + i, isReal: 1.25, isList: []any{"a", "b"}, isMap: map[string]any{"A": "b=c"}}[a.shape]
		if a.name == "enabled" && !a.isBound() {
			v = true
		} else if a.shape == isBlock {
			item := sample(a.args, value{})
			for name := range item.Attributes() {
				if text, found := special[a.name+"."+name]; found {
					item = item.With(name, dialect.TreeOf(text))
				}
			}
			v = []any{item.Raw}
		}
		object = object.With(a.name, dialect.TreeOf(v))
	}
	return object
}

func compareRows(t *testing.T, rows []arg, want, got value, path string) {
	for _, a := range rows {
		switch x, y := want.Get(a.name), got.Get(a.name); {
		case !a.isBound() || a.has(born|output):
		case a.shape == isBlock:
			compareRows(t, a.args, x.Item(0), y.Item(0), path+"."+a.name)
		case !a.alike(x, y):
			t.Errorf("%s.%s: wrote %v, and read %v", path, a.name, x.Raw, y.Raw)
		}
	}
}
