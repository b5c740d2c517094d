package project

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
)

// Dialect is a line of releases of a provider that makes guests.
type Dialect string

// The dialects.
const (
	Native    Dialect = "guestform"
	BPG       Dialect = "bpg/proxmox"
	Telmate2  Dialect = "Telmate/proxmox 2"
	Telmate3  Dialect = "Telmate/proxmox 3"
	Libvirt08 Dialect = "dmacvicar/libvirt 0.8"
	Libvirt09 Dialect = "dmacvicar/libvirt 0.9"
)

// NativeSource is the source of guestform's own provider.
const NativeSource = "guestform/guestform"

// fork is a provider whose releases fall into two dialects.
type fork struct {
	older, newer Dialect
	// series are the MAJOR.MINOR of its releases, of which those from first on are newer.
	series []string
	first  string
	// isNewer reports whether a resource is written in the newer dialect.
	isNewer func(*Resource) bool
}

func (c *Config) chooseDialects() {
	uses := map[string]Use{}
	for _, p := range c.Providers {
		if _, known := uses[p.Source]; !known {
			uses[p.Source] = c.Use(p.Source)
		}
		p.Version, p.Dialect = uses[p.Source].Version, uses[p.Source].Dialect
	}
}

func (c *Config) chooseDialect(u *Use) {
	has := func(r *Resource, names ...string) bool {
		return slices.ContainsFunc(r.Names(), func(name string) bool { return slices.Contains(names, name) })
	}
	forks := map[string]fork{
		"dmacvicar/libvirt": {Libvirt08, Libvirt09, strings.Fields("0.6 0.7 0.8 0.9 0.10 1.0"), "0.9", func(r *Resource) bool {
			return r.Type == "libvirt_domain" && has(r, "os", "devices", "memory_unit", "features") ||
				r.Type == "libvirt_volume" && has(r, "create", "target", "capacity", "backing_store") ||
				r.Type == "libvirt_network" && has(r, "ips", "forward") || r.Type == "libvirt_domain_interface_addresses"
		}},
		"telmate/proxmox": {Telmate2, Telmate3, strings.Fields("2.6 2.7 2.8 2.9 3.0 3.1"), "3.0", func(r *Resource) bool {
			return r.Type == "proxmox_cloud_init_disk" || r.Type == "proxmox_vm_qemu" &&
				(has(r, "disks", "cpu_type", "target_nodes", "vm_state", "clone_id") || r.Get("cpu").IsObject() || r.Get("network", "id").IsSet())
		}},
	}
	switch f, forked := forks[u.Source]; {
	case u.Source == NativeSource:
		u.Dialect = Native
	case u.Source == "bpg/proxmox":
		u.Dialect = BPG
	case forked:
		newer, decided := f.byVersion(u.Version, u.Constraints)
		if !decided {
			newer = slices.ContainsFunc(c.Resources, func(r *Resource) bool { return r.Provider.Source == u.Source && f.isNewer(r) })
		}
		if u.Dialect, u.Guessed = f.older, !decided && !newer; newer {
			u.Dialect = f.newer
		}
	}
}

var exactVersion = regexp.MustCompile(`^\d+(\.\d+){1,2}(-[\w.]+)?$`)

// byVersion decides by the exact version, or else by constraints that admit one dialect only.
func (f fork) byVersion(exact string, constraints []string) (newer, decided bool) {
	first := version.Must(version.NewVersion(f.first))
	if v, err := version.NewVersion(exact); err == nil {
		return !v.Core().LessThan(first), true
	}
	wanted, err := version.NewConstraint(strings.Join(constraints, ","))
	if err != nil {
		return false, false
	}
	admits := map[bool]bool{}
	for _, series := range f.series {
		for patch := range 20 {
			if v := version.Must(version.NewVersion(fmt.Sprint(series, ".", patch))); wanted.Check(v) {
				admits[!v.LessThan(first)] = true
			}
		}
	}
	return admits[true], len(admits) == 1
}

// lockedVersions returns the versions in the lock file, by source.
func (c *Config) lockedVersions() map[string]string {
	const name = ".terraform.lock.hcl"
	versions := map[string]string{}
	data, _ := ReadFile(c.Path(name))
	if body := Parse(name, data); body != nil {
		for _, block := range body.Blocks {
			if attr := block.Body.Attributes["version"]; attr != nil && len(block.Labels) == 1 {
				versions[canonicalSource(block.Labels[0])], _ = Literal(attr.Expr)
			}
		}
	}
	return versions
}
