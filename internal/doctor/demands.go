package doctor

import (
	"cmp"
	"strings"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/proxmox"
)

// demands is what a project asks of a Proxmox cluster.
type demands struct {
	// jobs holds, for each that is needed, the argument that asks for it, if one does.
	jobs             map[proxmox.Job]project.Position
	stores           []storageUse
	nodes, templates []project.Value
	// filters are the arguments that take the datacenter firewall.
	filters []project.Value
	// uploads says that files are sent to a storage.
	uploads bool
}

// storageUse is a content type that a storage must take. Without a name or a node, any will do.
type storageUse struct {
	name, node, content string
	at                  project.Position
	// seed marks the storage of a cloud-init drive.
	seed bool
}

func (d *demands) need(jobs ...proxmox.Job) {
	for _, job := range jobs {
		d.jobs[job] = project.Position{}
	}
}

// needIf needs a job if an argument is true, or a text.
func (d *demands) needIf(v project.Value, job proxmox.Job) {
	if text := v.String(); text != "" && text != "false" {
		d.jobs[job] = v.At
	}
}

// store records the storage that v names, alone or as the start of a volume id.
func (d *demands) store(v project.Value, node, content string, seed bool) {
	if name, _, _ := strings.Cut(v.String(), ":"); name != "" && content != "" && !strings.HasPrefix(name, "/") && name != "none" && name != "cdrom" {
		d.stores = append(d.stores, storageUse{name, node, content, v.At, seed})
	}
}

func (h *host) demands() demands {
	d := demands{jobs: map[proxmox.Job]project.Position{}}
	if h.native() {
		d.need(proxmox.JobGuests, proxmox.JobStorage, proxmox.JobBridges, proxmox.JobMigrate, proxmox.JobWatch, proxmox.JobPlace, proxmox.JobDownload)
		if len(h.users) == 0 {
			d.uploads, d.stores = true, []storageUse{{content: "images", at: h.at}, {content: "import", at: h.at}}
		}
	}
	for _, r := range h.users {
		switch {
		case r.Data:
		case h.native():
			d.addNative(r, h.at)
		case h.provider.Dialect == project.BPG:
			d.addBPG(r)
		default:
			d.addTelmate(r)
		}
	}
	return d
}

func (d *demands) addNative(r *project.Resource, provider project.Position) {
	if firewall := r.Get("firewall"); firewall.IsSet() {
		d.filters = append(d.filters, firewall)
	}
	if kind(r) == "network" {
		d.addNetwork(r)
		return
	} else if !r.Get("kind").IsKnown() {
		return
	}
	content := "images"
	if r.Get("kind").String() == "container" {
		content = "rootdir"
	} else if kind(r) != "volume" {
		d.uploads, d.stores = true, append(d.stores, storageUse{content: "import", at: provider})
	}
	if storage := r.Get("storage"); !storage.IsSet() {
		d.stores = append(d.stores, storageUse{content: content, at: provider})
	} else {
		d.store(storage, "", content, false)
	}
	if image := r.Get("image"); strings.HasPrefix(image.String(), "template:") {
		d.templates = append(d.templates, image)
	}
	d.nodes = append(append(d.nodes, r.Each("nodes")...), r.Get("node"))
	d.needIf(r.Get("pool"), proxmox.JobPools)
	d.needIf(r.Get("ha"), proxmox.JobHA)
	d.needIf(r.Get("privileged"), proxmox.JobPrivilege)
}

func (d *demands) addNetwork(r *project.Resource) {
	if isolate := r.Get("isolate"); isolate.IsSet() && isolate.String() != "false" {
		d.filters = append(d.filters, isolate)
	}
	d.nodes = append(d.nodes, r.Each("nodes")...)
	if d.need(proxmox.JobPools); !r.Get("uplink").IsSet() || r.Get("vlan").IsSet() {
		d.jobs[proxmox.JobNetworks] = r.Get("name").At
	}
}

func (d *demands) addBPG(r *project.Resource) {
	node := r.Get("node_name").String()
	d.nodes = append(d.nodes, r.Get("node_name"))
	switch kind(r) {
	case "file", "download_file":
		d.need(proxmox.JobStorage)
		d.uploads = d.uploads || r.Get("content_type").String() != "snippets"
		d.store(r.Get("datastore_id"), node, r.Get("content_type").String(), false)
		return
	case "vm", "container":
	default:
		return
	}
	content := map[string]string{"vm": "images", "container": "rootdir"}[kind(r)]
	d.need(proxmox.JobGuests, proxmox.JobStorage, proxmox.JobBridges)
	d.needIf(r.Get("agent", "enabled"), proxmox.JobWatch)
	d.needIf(r.Get("migrate"), proxmox.JobMigrate)
	d.templates = append(d.templates, r.Get("clone", "vm_id"))
	for _, block := range []string{"clone", "disk", "efi_disk", "tpm_state", "initialization"} {
		for _, part := range r.Each(block) {
			d.store(part.Get("datastore_id"), node, content, block == "initialization")
		}
	}
	for _, file := range []string{"user", "vendor", "network", "meta"} {
		d.store(r.Get("initialization", file+"_data_file_id"), node, "snippets", false)
	}
	d.store(r.Get("operating_system", "template_file_id"), node, "vztmpl", false)
}

func (d *demands) addTelmate(r *project.Resource) {
	node := cmp.Or(r.Get("target_node").String(), r.Get("pve_node").String())
	d.nodes = append(append(d.nodes, r.Each("target_nodes")...), r.Get("target_node"), r.Get("pve_node"))
	content := map[string]string{"vm_qemu": "images", "lxc": "rootdir", "cloud_init_disk": "iso"}[kind(r)]
	if content == "" {
		return
	}
	d.need(proxmox.JobGuests, proxmox.JobStorage, proxmox.JobBridges)
	d.uploads = d.uploads || content == "iso"
	d.needIf(r.Get("hastate"), proxmox.JobHA)
	d.templates = append(d.templates, r.Get("clone"), r.Get("clone_id"))
	d.store(r.Get("ostemplate"), node, "vztmpl", false)
	r.Walk(func(path []string, v project.Value) {
		if name := path[len(path)-1]; name == "storage" || name == "cloudinit_cdrom_storage" {
			d.store(v, node, content, strings.Contains(strings.Join(path, "."), "cloudinit"))
		}
	})
}
