package proxmox

import "strings"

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
	JobNetworks  Job = "make networks in the SDN"
	JobSurvey    Job = "see the nodes' addresses and the datacenter firewall"
)

// Flag returns the flag with which `guestform proxmox setup` grants an optional job.
func (j Job) Flag() string {
	return map[Job]string{JobHA: "-ha", JobPrivilege: "-privileged-containers", JobNetworks: "-networks", JobSurvey: "-networks"}[j]
}

// WithFlag returns advice with the job's flag on the command that it names.
func (j Job) WithFlag(advice string) string {
	if strings.Contains(advice, " "+j.Flag()) {
		return advice
	}
	return strings.Replace(advice, "proxmox setup", "proxmox setup "+j.Flag(), 1)
}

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
		// A grant on /sdn/zones hides those on /sdn, so both need them.
		{Job: JobNetworks, Path: "/sdn", Privileges: []string{"SDN.Allocate", "SDN.Audit"}, Optional: true},
		{Job: JobNetworks, Path: "/sdn/zones", Privileges: []string{"SDN.Allocate", "SDN.Audit"}, Optional: true},
		{Job: JobSurvey, Path: "/", Privileges: []string{"Sys.Audit"}, Optional: true},
	}
	if major >= 9 {
		grants = append(grants, Grant{Job: JobPrivilege, Path: "/", Privileges: []string{"Sys.Modify"}, Optional: true})
	}
	return grants
}
