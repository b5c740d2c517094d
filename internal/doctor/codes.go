package doctor

// Code names a kind of finding. Scripts match on codes, so they never change.
// Each project.ProblemKind is one too.
type Code string

// The codes for files.
const (
	ProviderSource    Code = "provider-source"
	ProviderVersion   Code = "provider-version"
	UnknownArgument   Code = "unknown-argument"
	InvalidValue      Code = "invalid-value"
	SizeUnit          Code = "size-unit"
	IgnoreChanges     Code = "ignore-changes"
	CloudInit         Code = "cloud-init"
	InterfaceName     Code = "interface-name"
	SSHKey            Code = "ssh-key"
	Secret            Code = "secret"
	MemoryUnit        Code = "memory-unit"
	DiskDriver        Code = "disk-driver"
	SecureBoot        Code = "secure-boot"
	FirmwareOrder     Code = "firmware-order"
	CPUModel          Code = "cpu-model"
	SATASeed          Code = "sata-seed"
	AddressWait       Code = "address-wait"
	SourceAndSize     Code = "source-and-size"
	AgentTimeout      Code = "agent-timeout"
	CloudInitSlot     Code = "cloud-init-slot"
	SnippetSSH        Code = "snippet-ssh"
	AccountOverridden Code = "account-overridden"
	Unsupported       Code = "unsupported"
)

// The codes for hosts.
const (
	Engine          Code = "engine"
	NotChecked      Code = "not-checked"
	Connection      Code = "connection"
	LibvirtGroup    Code = "libvirt-group"
	KVM             Code = "kvm"
	Containers      Code = "containers"
	EFIReadBack     Code = "efi-read-back"
	Pool            Code = "pool"
	PoolPermissions Code = "pool-permissions"
	AppArmor        Code = "apparmor"
	SELinux         Code = "selinux"
	Network         Code = "network"
	ProxmoxVersion  Code = "proxmox-version"
	Quorum          Code = "quorum"
	Node            Code = "node"
	Privileges      Code = "privileges"
	Storage         Code = "storage"
	Template        Code = "template-missing"
	FirewallOff     Code = "firewall-off"
)
