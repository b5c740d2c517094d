// Package machine is the model that every hypervisor shares: what a user asks
// for, what exists, and the Driver that turns one into the other.
package machine

import (
	"net/netip"
	"time"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/size"
)

// What a new machine gets where its Spec is silent.
const (
	DefaultCPUs   = 1
	DefaultMemory = size.GiB
	// DefaultDisk gives way to the image's own size where that is larger.
	DefaultDisk = 10 * size.GiB
	DefaultUser = "guestform"
	// ContainerUser is the only user that a container can be given.
	ContainerUser = "root"

	DefaultCreateTimeout   = 30 * time.Minute
	DefaultUpdateTimeout   = 30 * time.Minute
	DefaultDeleteTimeout   = 10 * time.Minute
	DefaultShutdownTimeout = 3 * time.Minute
)

// UnknownImage is the image of a machine that guestform did not make.
const UnknownImage = "imported"

// Kind is the sort of guest.
type Kind string

// The kinds of guest.
const (
	VM        Kind = "vm"
	Container Kind = "container"
)

// Firmware is what a VM boots with.
type Firmware string

// The firmwares. EFI has Secure Boot off.
const (
	BIOS      Firmware = "bios"
	EFI       Firmware = "efi"
	EFISecure Firmware = "efi-secure"
)

// ChangePolicy says what changed cloud-init inputs do to an existing machine.
type ChangePolicy string

// The change policies.
const (
	Keep    ChangePolicy = "keep"
	Rerun   ChangePolicy = "rerun"
	Replace ChangePolicy = "replace"
)

// Condition is what a started machine must reach to count as ready.
type Condition string

// The conditions.
const (
	WaitCloudInit Condition = "cloud-init"
	WaitSSH       Condition = "ssh"
	WaitAddress   Condition = "address"
	WaitNone      Condition = "none"
)

// Spec is a machine as the user wants it. A zero Disk, Storage or Firmware and
// a nil Autostart leave the choice to the driver; a nil Description is left as
// it is.
type Spec struct {
	Name     string
	Kind     Kind
	Image    string
	CPUs     int
	Memory   size.Bytes
	Disk     size.Bytes
	Disks    map[string]Disk
	Storage  string
	Firmware Firmware
	// Linked shares the image's blocks. Proxmox does so only where the storage
	// can and the link does not tie the machine to one node of a cluster.
	Linked bool
	NICs   []NIC
	DNS    []netip.Addr
	// Firewall is nil for a machine that has none of its own.
	Firewall *Firewall

	CloudInit cloudinit.Inputs
	// KeepUserData stands for the user-data that the machine was last given.
	// Write-only user-data uses it for as long as its version is unchanged.
	KeepUserData bool

	// CloudInitChanged says that the configuration's inputs differ from the
	// state's, for a driver that has lost its own record of them.
	CloudInitChanged bool

	// Resume says that an earlier change was interrupted, and may have left something.
	Resume bool

	// KeepPower says that Running is false only because the machine was not
	// running before either, which it also is not when paused or suspended.
	KeepPower bool
	// FreshVolumes were made by this apply. A running machine that already has
	// one attached holds a predecessor that was deleted under it.
	FreshVolumes []string

	Running     bool
	Autostart   *bool
	Description *string
	// LibvirtXML is a fragment to merge into a libvirt domain.
	LibvirtXML string
	// Proxmox holds raw keys of a Proxmox guest's configuration.
	Proxmox map[string]string

	// Nodes are where the machine may run; anywhere if there are none.
	Nodes []string
	// Spread keeps apart the machines of a project that share this label.
	Spread string
	// HA puts the machine under the cluster's high-availability manager.
	HA bool
	// Pool is a Proxmox resource pool.
	Pool string
	// VMID is the Proxmox id to take. Zero takes a free one, or keeps the one it has.
	VMID int
	// Privileged makes root in a container the host's root.
	Privileged bool

	Settings Settings
}

// Settings are the parts of a Spec that mean nothing to a hypervisor. They are
// stored with the guest, so that an import gets them back.
type Settings struct {
	OnCloudInitChange ChangePolicy `json:"on_cloud_init_change,omitempty"`
	WaitFor           Condition    `json:"wait_for,omitempty"`
	Protect           bool         `json:"protect,omitempty"`
	Tags              []string     `json:"tags,omitempty"`
	Timeouts          Timeouts     `json:"timeouts,omitzero"`
	// JumpHost is what SSH goes through: [user@]host[:port].
	JumpHost string `json:"jump_host,omitempty"`
	// UserDataVersion is set when the user-data is write-only.
	UserDataVersion *int64 `json:"user_data_version,omitempty"`
}

// Timeouts bound a machine's operations. Zero means the default.
type Timeouts struct {
	Create   time.Duration `json:"create,omitempty"`
	Update   time.Duration `json:"update,omitempty"`
	Delete   time.Duration `json:"delete,omitempty"`
	Shutdown time.Duration `json:"shutdown,omitempty"`
}

// Disk is a data disk: one of Size, which lives and dies with the machine, or
// an attached Volume, which outlives it.
type Disk struct {
	Size   size.Bytes
	Volume string
	// Path is where a container mounts it.
	Path string
}

// NIC is a network interface. With neither Network nor Bridge it joins the
// hypervisor's default network.
type NIC struct {
	Network string
	Bridge  string
	VLAN    int
	// Address is static. The zero value asks DHCP.
	Address netip.Prefix
	Gateway netip.Addr
	// MAC is in lower case. Empty asks for a new one.
	MAC string
}
