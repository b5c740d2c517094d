package proxmox

// Job is something that the driver does, and that takes privileges.
type Job string

// The jobs.
const (
	JobGuests    Job = "make and change guests"
	JobStorage   Job = "store disks, images and cloud-init seeds"
	JobBridges   Job = "plug guests into bridges"
	JobMigrate   Job = "move guests between nodes"
	JobWatch     Job = "see guests boot and learn their addresses"
	JobPlace     Job = "choose nodes by their free memory"
	JobDownload  Job = "have nodes download images"
	JobPools     Job = "put guests in pools"
	JobHA        Job = "put guests under high availability"
	JobPrivilege Job = "make privileged containers"
)

// Grant is the privileges that a job takes on a path and everything below it.
type Grant struct {
	Job        Job
	Path       string
	Privileges []string
	// Optional marks a grant that reaches beyond guests, to the nodes or to the
	// cluster's settings, and that only one argument needs.
	Optional bool
}

// Privileges returns all that the driver can need on a major version of Proxmox
// VE. A path may be narrowed to the pools, storages and bridges that are used.
func Privileges(major int) []Grant {
	watch := []string{"VM.Console", "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead"}
	if major < 9 {
		watch = []string{"VM.Console", "VM.Monitor"}
	}
	grants := []Grant{
		{Job: JobGuests, Path: "/vms", Privileges: []string{
			"VM.Allocate", "VM.Audit", "VM.Clone", "VM.PowerMgmt", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Cloudinit",
			"VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options",
		}},
		{Job: JobMigrate, Path: "/vms", Privileges: []string{"VM.Migrate"}},
		{Job: JobWatch, Path: "/vms", Privileges: watch},
		// Only Datastore.Allocate can delete an upload, and seeds hold secrets.
		{Job: JobStorage, Path: "/storage", Privileges: []string{"Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate", "Datastore.Audit"}},
		{Job: JobBridges, Path: "/sdn/zones", Privileges: []string{"SDN.Use"}},
		{Job: JobPlace, Path: "/nodes", Privileges: []string{"Sys.Audit"}},
		{Job: JobDownload, Path: "/nodes", Privileges: []string{"Sys.AccessNetwork"}},
		{Job: JobPools, Path: "/pool", Privileges: []string{"Pool.Allocate", "Pool.Audit"}},
		{Job: JobHA, Path: "/", Privileges: []string{"Sys.Console"}, Optional: true},
	}
	if major >= 9 {
		grants = append(grants, Grant{Job: JobPrivilege, Path: "/", Privileges: []string{"Sys.Modify"}, Optional: true})
	}
	return grants
}
