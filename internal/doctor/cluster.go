package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/wording"
)

// cluster is a Proxmox cluster that has answered.
type cluster struct {
	*host
	proxmox.Checkup
	demands
	url string
}

func (h *host) checkCluster(ctx context.Context, driver *proxmox.Driver) {
	checkup, err := driver.Checkup(ctx)
	if api.Is(err, api.Unauthorized) {
		h.at = h.loginAt()
	}
	var distrust *tls.CertificateVerificationError
	if errors.As(err, &distrust) && !h.native() {
		h.add(Error, Connection, h.at, fmt.Sprintf("The certificate of %s is not trusted (%v).", driver.URL(), distrust.Err),
			"Add a copy of a node's /etc/pve/pve-root-ca.pem to this computer's trusted certificates, or point SSL_CERT_FILE at one, and use a name that the certificate has.")
		return
	} else if err != nil {
		h.unreachable(err)
		return
	}
	c := cluster{h, checkup, h.demands(), driver.URL()}
	h.checked("%s (Proxmox VE %s, as %s)", c.url, c.Version, c.Identity)
	if !c.Version.AtLeast(8, 4) {
		c.add(worse(c.native()), ProxmoxVersion, c.at, fmt.Sprintf("%s runs Proxmox VE %s, which cannot import a disk image through its API.", c.url, c.Version), "Upgrade it to 8.4 or later.")
	}
	c.checkQuorum()
	c.checkPrivileges()
	c.checkNodes()
	for _, use := range c.stores {
		c.checkStorage(use)
	}
	c.checkTemplates()
	c.checkFirewall()
}

// loginAt returns where the provider has its login, or else its address.
func (h *host) loginAt() project.Position {
	for _, name := range []string{"token", "api_token", "pm_api_token_id", "user", "username", "pm_user"} {
		if v := h.provider.Get(name); v.IsSet() {
			return v.At
		}
	}
	return h.at
}

func (c cluster) checkQuorum() {
	var down []string
	for _, node := range c.Nodes {
		if !node.Online {
			down = append(down, node.Name)
		}
	}
	const fix = "Bring the nodes back, or mend the network between them; `pvecm status` on a node shows the votes."
	switch {
	case !c.Quorate && c.QuorumKnown:
		c.add(Error, Quorum, c.at, fmt.Sprintf("The cluster of %s has no quorum, so it refuses every change (nodes down: %s).", c.url, wording.ListOrNone(down)), fix)
	case !c.Quorate:
		// A quorum device can still tip a tie.
		c.add(worse(2*len(down) > len(c.Nodes)), Quorum, c.at, fmt.Sprintf("Half or more of the nodes of %s are down (%s), so the cluster has most likely lost quorum, and refuses every change.", c.url, wording.ListOrNone(down)), fix)
	case down != nil:
		c.add(Warning, Node, c.at, fmt.Sprintf("Not every node of %s answers (down: %s). Guests there cannot be planned.", c.url, wording.ListOrNone(down)), "Bring them back, or plan the other guests with -target.")
	}
}

func (c cluster) checkPrivileges() {
	// No guest is made without these. The lack of another stops only some work.
	essential := strings.Fields("VM.Allocate VM.Audit VM.Config.CPU VM.Config.Memory VM.Config.Network VM.Config.Options Datastore.AllocateSpace SDN.Use")
	if c.native() && c.uploads {
		essential = append(essential, "VM.Clone", "VM.Config.Disk", "VM.PowerMgmt", "Datastore.Allocate", "Datastore.AllocateTemplate")
	}
	for _, grant := range proxmox.Privileges(c.Version.Major) {
		at, wanted := c.jobs[grant.Job]
		if grant.Job == proxmox.JobMigrate && len(c.Nodes) == 1 || grant.Job == proxmox.JobBridges && c.Version.Major < 8 {
			continue
		}
		missing := c.Lacks(grant)
		if !c.native() && grant.Job != proxmox.JobWatch {
			// The rest of a grant is for the way that guestform does the job.
			missing = slices.DeleteFunc(missing, func(p string) bool {
				return p == "Datastore.Allocate" || p == "Datastore.AllocateTemplate" && !c.uploads
			})
		} else if !c.native() {
			missing = slices.DeleteFunc(missing, func(p string) bool { return p == "VM.Console" || p == "VM.GuestAgent.FileRead" })
		}
		if !wanted || len(missing) == 0 {
			continue
		}
		fix := grant.Job.WithFlag(c.GrantAdvice)
		stops := grant.Optional || slices.ContainsFunc(missing, func(p string) bool { return slices.Contains(essential, p) })
		c.add(worse(stops), Privileges, cmp.Or(at, c.loginAt()), fmt.Sprintf("%s lacks %s on %s, to %s.", c.Identity, strings.Join(missing, ", "), grant.Path, grant.Job), sentence(fix))
	}
}

func (c cluster) checkNodes() {
	var names []string
	for _, node := range c.Nodes {
		names = append(names, node.Name)
	}
	for _, use := range c.nodes {
		if name := use.String(); name != "" && !slices.Contains(names, name) {
			c.add(Error, Node, use.At, fmt.Sprintf("%s has no node %q.", c.url, name), setAt(use, "Use one of "+wording.ListOrNone(names)+"; a node's name has no domain."))
		}
	}
}

func (c cluster) checkStorage(use storageUse) {
	var fit []string
	var named *proxmox.StorageState
	name, nodes := use.name, 0
	for _, node := range c.Nodes {
		if !node.Online || use.node != "" && use.node != node.Name {
			continue
		}
		nodes++
		for _, s := range node.Storages {
			if slices.Contains(s.Content, use.content) {
				fit = append(fit, s.Name)
			}
			if s.Name == name {
				named = &s
			}
		}
	}
	fit = slices.Compact(slices.Sorted(slices.Values(fit)))
	where := c.url
	if use.node != "" {
		where = "Node " + use.node
	}
	others := fmt.Sprintf("use one that takes %q (%s)", use.content, wording.ListOrNone(fit))
	switch {
	// That a node is missing, or that the login sees no storage, is reported already.
	case nodes == 0 || len(c.Lacks(proxmox.Grant{Path: "/storage", Privileges: []string{"Datastore.AllocateSpace"}})) > 0:
	case name == "" && len(fit) == 0:
		fix := "Enable that for a storage under Datacenter > Storage > Edit > Content."
		if use.content == "import" {
			fix = "Run `guestform proxmox setup`, or tick Import under Datacenter > Storage > local > Content."
		}
		c.add(Error, Storage, use.at, fmt.Sprintf("%s has no storage that takes the %q content type.", where, use.content), fix)
	case name == "":
	case named == nil:
		c.add(Error, Storage, use.at, fmt.Sprintf("%s has no active storage %q that %s may see.", where, name, c.Identity),
			fmt.Sprintf("Add it or grant Datastore.AllocateSpace on /storage/%s, or %s.", name, others))
	case !slices.Contains(fit, name):
		fix := sentence(others)
		if !slices.Contains([]string{"lvm", "lvmthin", "zfspool", "zfs", "rbd", "iscsi", "pbs"}, named.Type) {
			fix = fmt.Sprintf("Run `pvesm set %s --content %s` on a node, or %s.", name, strings.Join(append(slices.Clone(named.Content), use.content), ","), others)
		}
		c.add(Error, Storage, use.at, fmt.Sprintf("Storage %q does not take the %q content type.", name, use.content), fix)
	case use.seed && named.Type == "glusterfs":
		c.add(Warning, Storage, use.at, fmt.Sprintf("The cloud-init drive is on %q, which is GlusterFS. Making it there can outlast Proxmox's proxy, and end in HTTP 596.", name), "Put the cloud-init drive on another storage.")
	}
}

func (c cluster) checkFirewall() {
	switch {
	case len(c.filters) == 0 || c.FirewallOn:
	case c.FirewallKnown:
		c.add(Warning, FirewallOff, c.filters[0].At, fmt.Sprintf("The datacenter firewall of %s is off, so firewall and isolate keep nothing out.", c.url), proxmox.EnableFirewallAdvice)
	default:
		c.add(Warning, FirewallOff, c.filters[0].At, fmt.Sprintf("%s may not see whether the datacenter firewall of %s is on. While it is off, firewall and isolate keep nothing out.", c.Identity, c.url),
			"Look under Datacenter > Firewall > Options, or run `guestform proxmox setup -networks` to grant Sys.Audit on /. "+proxmox.EnableFirewallAdvice)
	}
}

// checkTemplates only warns, as a guest that is made no longer needs its template.
func (c cluster) checkTemplates() {
	names := slices.Collect(maps.Values(c.Guests))
	for _, use := range c.templates {
		wanted := strings.TrimPrefix(use.String(), "template:")
		// The list gives a new guest no name for some seconds.
		if _, found := c.Guests[wanted]; !found && wanted != "" && !slices.Contains(names, wanted) && !slices.Contains(names, "") && !c.makes(wanted) {
			c.add(Warning, Template, use.At, fmt.Sprintf("%s has no template %q that %s may see, so a new clone fails.", c.url, wanted, c.Identity),
				setAt(use, "Make it, name another, or grant VM.Audit and VM.Clone on it."))
		}
	}
}

// makes reports whether the project itself makes a guest with this name or id.
func (c cluster) makes(wanted string) bool {
	return slices.ContainsFunc(c.users, func(r *project.Resource) bool {
		return !r.Data && slices.ContainsFunc([]string{"name", "vm_id", "vmid"}, func(name string) bool { return r.Get(name).String() == wanted })
	})
}
