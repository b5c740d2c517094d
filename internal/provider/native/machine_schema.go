package native

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// schemaVersion is the format of the state that every resource writes.
const schemaVersion = 1

func optional(doc string, validators ...validator.String) schema.StringAttribute {
	return schema.StringAttribute{Optional: true, MarkdownDescription: doc, Validators: validators}
}

// defaulted is optional, and filled in by the plan or the hypervisor when unset.
func defaulted(doc string, validators ...validator.String) schema.StringAttribute {
	return schema.StringAttribute{Optional: true, Computed: true, MarkdownDescription: doc, Validators: validators}
}

func required(doc string, validators ...validator.String) schema.StringAttribute {
	return schema.StringAttribute{Required: true, MarkdownDescription: doc, Validators: validators}
}

func computed(doc string) schema.StringAttribute {
	return schema.StringAttribute{Computed: true, MarkdownDescription: doc}
}

func flag(doc string) schema.BoolAttribute {
	return schema.BoolAttribute{Optional: true, Computed: true, MarkdownDescription: doc}
}

func urlAttribute() schema.StringAttribute { return computed("The hypervisor that it is on.") }

// Schema implements resource.Resource.
func (r *machineResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	duration := checked{"a duration", func(s string) error { _, err := parseTimeout(s); return err }}
	resp.Schema = schema.Schema{
		Version:             schemaVersion,
		MarkdownDescription: "A virtual machine, made from a cloud image and configured by cloud-init, or a container.",
		Attributes: map[string]schema.Attribute{
			"name": required("The machine's name on the hypervisor, and its host name. A change restarts it.", notEmpty()...),
			"kind": defaulted("`vm`, the default, or `container`. A change replaces the machine.", oneOf(machine.VM, machine.Container)),
			"image": required("A catalogue name such as `debian:13`, a URL, a local path, the `id` of a `guestform_image`, or on Proxmox `template:ID-or-name`. "+
				"A different image replaces the machine; a newer build of the same one never does.", notEmpty()...),
			"cpus":   schema.Int64Attribute{Optional: true, Computed: true, MarkdownDescription: "Virtual CPUs. Default: 1. A change restarts the machine."},
			"memory": defaulted("A size, such as `2GiB`. Default: `1GiB`. A change restarts the machine.", sizeOfAtLeast(16*size.MiB)...),
			"disk": defaulted("The size of the boot disk. Default: `10GiB`, or the image's size if that is more. "+
				"It grows while the machine runs, and never shrinks.", sizeOfAtLeast(size.MiB)...),
			"disks": schema.MapNestedAttribute{
				Optional: true, Computed: true,
				MarkdownDescription: "Data disks by name. Linux lists each under `/dev/disk/by-id`, ending in its name. They are added while the machine runs.",
				NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
					"size":   optional("The size of a disk that is deleted with the machine, or when it leaves this map.", sizeOfAtLeast(size.MiB)...),
					"volume": optional("The `id` of a `guestform_volume` to attach. Detaching it restarts the machine, so that its data is flushed.", notEmpty()...),
					"path":   optional("Where a container mounts it.", notEmpty()...),
				}},
			},
			"storage": defaulted("The libvirt pool or Proxmox storage. Default: on libvirt `default`, which is created if it is missing; "+
				"on Proxmox one that suits. A change copies the disks there.", notEmpty()...),
			"firmware": defaulted("`bios`, `efi` (Secure Boot off) or `efi-secure`. Default: `bios`, or `efi` on arm64. A change restarts the machine.",
				oneOf(machine.BIOS, machine.EFI, machine.EFISecure)),
			"linked": flag("Whether the boot disk is an overlay on the shared image, the default, or a full copy. A change to `false` copies it during a restart."),
			"networks": schema.ListNestedAttribute{
				Optional: true, Computed: true,
				MarkdownDescription: "Network interfaces. One with neither `name` nor `bridge` joins libvirt's `default` network if that is running, " +
					"and otherwise uses user-mode networking; on Proxmox it joins `vmbr0`. Default: one such interface. A change restarts the machine.",
				NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
					"name":    optional("A libvirt network, such as a `guestform_network`, or a Proxmox vnet.", notEmpty()...),
					"bridge":  optional("A bridge of the host.", notEmpty()...),
					"vlan":    schema.Int64Attribute{Optional: true, MarkdownDescription: "A VLAN tag. On libvirt it needs Open vSwitch or libvirt 11."},
					"address": optional("A static address with its prefix length, such as `10.0.0.5/24`. Default: DHCP."),
					"gateway": optional("The default route, for a static address. Default: that of its `guestform_network`, if no other interface has one."),
					"mac":     defaulted("The MAC address. Default: a random one, which the interface then keeps."),
				}},
			},
			"dns": schema.ListAttribute{
				Optional: true, Computed: true, ElementType: types.StringType,
				MarkdownDescription: "The addresses of DNS servers. Default: those that the network gives. A change restarts the machine.",
			},
			"firewall": firewallAttribute(),
			"jump_host": optional("What SSH and Ansible go through to reach it: the `name` of another of the project's machines on this hypervisor, "+
				"or `[user@]host[:port]`.", checked{"a jump host", access.CheckJumpHost}),
			"user": defaulted("The account to log in as, by key only, with sudo. Default: `"+machine.DefaultUser+"`; for a container `root`, which is all that it has on Proxmox.", checked{"a user name", cloudinit.CheckUser}),
			"ssh_keys": schema.ListAttribute{
				Optional: true, Computed: true, ElementType: types.StringType,
				MarkdownDescription: "Public keys for `user`. Default: your own when the machine is made, else a key generated in `.guestform/`.",
			},
			"user_data": optional("cloud-init user-data, in any of its formats. It takes effect together with guestform's own settings."),
			"user_data_wo": schema.StringAttribute{
				Optional: true, WriteOnly: true, Sensitive: true,
				MarkdownDescription: "`user_data` that stays out of plans and state. It needs `user_data_wo_version`, and OpenTofu or Terraform 1.11.",
			},
			"user_data_wo_version": schema.Int64Attribute{Optional: true, MarkdownDescription: "Change this number to say that `user_data_wo` has changed."},
			"vendor_data":          optional("cloud-init vendor-data."),
			"network_config":       optional("cloud-init network configuration, in place of the one written from `networks` and `dns`."),
			"cloud_init_defaults":  flag("`false` delivers `user_data` byte for byte, with no user, keys or host key added. Default: `true`."),
			"on_cloud_init_change": defaulted("What a change to `user`, `ssh_keys` or the cloud-init data does to a machine that has booted: "+
				"`keep` (the default) leaves it alone, `rerun` restarts it and runs cloud-init again, `replace` makes a new one.",
				oneOf(machine.Keep, machine.Rerun, machine.Replace)),
			"wait_for": defaulted("What an apply that boots the machine waits for: `cloud-init` (the default), `ssh`, `address` or `none`.",
				oneOf(machine.WaitCloudInit, machine.WaitSSH, machine.WaitAddress, machine.WaitNone)),
			"running":     flag("Whether the machine is on. Default: `true`."),
			"autostart":   flag("Whether it starts with the host. Default: `true` for a machine that is created running, except in a user's session."),
			"protect":     flag("`true` refuses to destroy or replace the machine, or to delete one of its disks. Default: `false`."),
			"tags":        schema.SetAttribute{Optional: true, Computed: true, ElementType: types.StringType, MarkdownDescription: "Labels, stored with the machine."},
			"description": defaulted("Free text, shown by the hypervisor's own tools.", checked{"printable text", checkPrintable}),
			"libvirt":     optional("XML elements to merge into the `<domain>`. Devices are added; other elements override. A change restarts the machine."),
			"proxmox": schema.MapAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Raw keys of a Proxmox guest's configuration, for what has no argument. Most changes restart the machine.",
			},
			"nodes": schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "The nodes that it may be on. Default: any. A machine that is on another is migrated.",
			},
			"spread":     optional("A label. Machines of the project that share it are placed on different nodes.", notEmpty()...),
			"ha":         flag("Whether Proxmox's high-availability manager looks after it. Default: `false`."),
			"pool":       defaulted("A Proxmox resource pool.", notEmpty()...),
			"vm_id":      schema.Int64Attribute{Optional: true, Computed: true, MarkdownDescription: "Its Proxmox id. Default: a free one. A change replaces the machine."},
			"privileged": flag("`true` makes root in a container the host's root, with all its power. Default: `false`. A change replaces the container."),
			"timeouts": schema.SingleNestedAttribute{
				Optional: true, MarkdownDescription: "Limits, written as `90s`, `20m` or `1h30m`.",
				Attributes: map[string]schema.Attribute{
					"create":   optional("For a creation, download and wait included. Default: `30m`.", duration),
					"update":   optional("For a change. Default: `30m`.", duration),
					"delete":   optional("For a deletion. Default: `10m`.", duration),
					"shutdown": optional("How long the guest gets to shut down before its power is cut. Default: `3m`.", duration),
				},
			},

			"id":       computed("Its libvirt UUID or Proxmox id."),
			"identity": computed("What tells it from a later guest that is given the same `id`."),
			"url":      urlAttribute(),
			"node":     computed("The name of the host that it is on."),
			"address":  computed("Its first address: `127.0.0.1` with user-mode networking, and null while none is known."),
			"addresses": schema.ListAttribute{
				Computed: true, ElementType: types.StringType, MarkdownDescription: "All its addresses, in the order of `networks`.",
			},
			"ssh_port":    schema.Int64Attribute{Computed: true, MarkdownDescription: "The port of SSH at `address`."},
			"ssh_command": computed("A command that logs in, when run in the project's folder."),
			"host_key":    computed("Its public SSH host key."),
		},
	}
}
