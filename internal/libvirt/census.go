package libvirt

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
)

// user is a domain that has a file attached, or a volume that is backed by it.
type user struct {
	domain *virt.Domain
	volume volumeRef
}

func (u user) String() string {
	if u.domain != nil {
		return fmt.Sprintf("machine %q", u.domain.Name)
	}
	return "volume " + u.volume.String()
}

// census lists the users of each file, by path, and of each filter, by filterKey.
type census map[string][]user

// cachedCensus lets one count serve the destruction of a whole fleet.
type cachedCensus struct {
	mu    sync.Mutex
	users census
	taken time.Time
}

const censusLifetime = 30 * time.Second

// eachDomain calls visit with each definition of each domain: the persistent
// one, and the live one if it runs.
func (c *conn) eachDomain(visit func(dom virt.Domain, def *etree.Element, live bool)) error {
	all, err := c.both()
	for _, on := range all {
		if err == nil {
			err = on.eachOfKind(visit)
		}
	}
	return err
}

func (c *conn) eachOfKind(visit func(dom virt.Domain, def *etree.Element, live bool)) error {
	if err := c.finishRenames(); err != nil {
		return err
	}
	domains, _, err := c.rpc.ConnectListAllDomains(1, 0)
	if err != nil {
		return fmt.Errorf("cannot list the machines of %s: %w", c.URL(), err)
	}
	for _, dom := range domains {
		if isScaffold(dom.Name) {
			continue
		}
		views := []virt.DomainXMLFlags{virt.DomainXMLInactive}
		if dom.ID > 0 {
			views = append(views, 0)
		}
		for _, flags := range views {
			def, err := c.definition(dom, flags)
			if isCode(err, virt.ErrNoDomain) {
				break
			} else if err != nil {
				return fmt.Errorf("cannot read machine %q: %w", dom.Name, err)
			}
			visit(dom, def, flags == 0)
		}
	}
	return nil
}

// takeCensus finds out who uses which file. With refresh it first has libvirt
// look for overlays that were made behind its back.
func (c *conn) takeCensus(ctx context.Context, refresh bool) (census, error) {
	users := census{}
	err := c.eachDomain(func(dom virt.Domain, def *etree.Element, _ bool) {
		for _, ref := range def.FindElements("./devices/interface/filterref") {
			key := filterKey(ref.SelectAttrValue("filter", ""))
			users[key] = append(users[key], user{domain: &dom})
		}
		files := bootFiles(def)
		for _, source := range driveSources(def) {
			files = append(files, c.sourcePath(source))
		}
		for _, path := range files {
			if !slices.ContainsFunc(users[path], func(u user) bool { return u.domain.UUID == dom.UUID }) {
				users[path] = append(users[path], user{domain: &dom})
			}
		}
	})
	if err != nil {
		return nil, err
	}
	pools, err := c.listPools()
	if err != nil {
		return nil, err
	}
	for _, p := range pools {
		if !p.active || !p.holdsFiles() {
			continue
		}
		if refresh {
			if err := c.refresh(ctx, p); err != nil {
				return nil, err
			}
		}
		handles, _, err := c.rpc.StoragePoolListAllVolumes(p.handle, 1, 0)
		if err != nil {
			return nil, fmt.Errorf("cannot list the volumes of pool %q: %w", p.name, err)
		}
		for _, handle := range handles {
			// One that cannot be read is being made or deleted.
			if v, err := c.describeVolume(handle); err == nil && v.file.backing != nil {
				users[v.file.backing.path] = append(users[v.file.backing.path], user{volume: v.ref()})
			}
		}
	}
	return users, nil
}

// recentCensus is takeCensus, from a moment ago if there is one.
func (c *conn) recentCensus(ctx context.Context) (census, error) {
	c.census.mu.Lock()
	defer c.census.mu.Unlock()
	if time.Since(c.census.taken) > censusLifetime {
		users, err := c.takeCensus(ctx, true)
		if err != nil {
			return nil, err
		}
		c.census.users, c.census.taken = users, time.Now()
	}
	return c.census.users, nil
}

// forgetCensus is called when this driver gives a file a new user.
func (d *Driver) forgetCensus() {
	d.census.mu.Lock()
	defer d.census.mu.Unlock()
	d.census.taken = time.Time{}
}

// driveSources returns the <source> of each drive, backing file and mount.
func driveSources(def *etree.Element) []*etree.Element {
	return append(def.FindElements("./devices/disk//source"), def.FindElements("./devices/filesystem/source")...)
}

// bootFiles returns the files that def, which may be nil, needs beside its drives.
func bootFiles(def *etree.Element) (files []string) {
	if def == nil {
		return nil
	}
	for _, at := range []string{"os/kernel", "os/initrd", "os/dtb", "os/loader", "os/nvram"} {
		if e := def.FindElement(at); e != nil {
			files = append(files, e.Text())
		}
	}
	for _, entry := range def.FindElements("./sysinfo/entry") {
		files = append(files, entry.SelectAttrValue("file", ""))
	}
	// Ignition comes by "-fw_cfg name=NAME,file=PATH".
	for _, arg := range def.FindElements("./commandline/arg") {
		for option := range strings.SplitSeq(arg.SelectAttrValue("value", ""), ",") {
			if file, found := strings.CutPrefix(option, "file="); found {
				files = append(files, file)
			}
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" })
}

// sourcePath returns the file, device or tree that a drive's <source> names, or "".
func (c *conn) sourcePath(source *etree.Element) string {
	if source == nil {
		return ""
	}
	if name := source.SelectAttrValue("volume", ""); name != "" {
		p, err := c.lookupPool(source.SelectAttrValue("pool", ""))
		if err != nil {
			return ""
		}
		return p.path(name)
	}
	if dir := source.SelectAttrValue("dir", ""); dir != "" {
		dir = path.Clean(dir)
		const inside = "." + treeExtension + "/" + treeContent + "/"
		if tree, _, found := strings.Cut(dir+"/", inside); found {
			return tree + "." + treeExtension
		}
		return dir
	}
	return source.SelectAttrValue("file", source.SelectAttrValue("dev", ""))
}
