package libvirt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// The LXC driver cannot rename, so a container is undefined and defined again. In
// between, a stand-in holds its definition: a domain named after the container's id,
// which notes the new name. Whoever misses the container finishes the work.
const (
	standInPrefix = "guestform-renaming-"
	notePath      = "./metadata/renaming:to"
)

// isScaffold recognises the domains that are guestform's tools, and no machines.
func isScaffold(name string) bool {
	return strings.HasPrefix(name, standInPrefix) || strings.HasPrefix(name, jobPrefix)
}

// renameContainer renames the stopped g, which keeps its id.
func (c *conn) renameContainer(g *guest, name string) error {
	defer c.locks.lock("renames")()
	standIn, err := c.defineStandIn(g, name)
	if err != nil {
		return err
	}
	if err := c.rpc.DomainUndefineFlags(g.dom, 0); err != nil {
		return err
	}
	return c.restore(standIn, "name")
}

func (c *conn) defineStandIn(g *guest, name string) (virt.Domain, error) {
	autostart, err := c.rpc.DomainGetAutostart(g.dom)
	if err != nil {
		return virt.Domain{}, err
	}
	def, err := c.definition(g.dom, virt.DomainXMLInactive)
	if err != nil {
		return virt.Domain{}, err
	}
	child(def, "name").SetText(standInPrefix + g.id())
	drop(def, "uuid")
	add(child(def, "metadata"), "renaming:to", "xmlns:renaming", markerNamespace+"/renaming", "name", name, "was", g.dom.Name, "autostart", fmt.Sprint(autostart))
	return c.rpc.DomainDefineXMLFlags(render(def), 0)
}

// autostarts reports whether g starts with the host. A container that is defined
// again lacks that flag at first, and its stand-in has it.
func (c *conn) autostarts(g *guest) (bool, error) {
	enabled, err := c.rpc.DomainGetAutostart(g.dom)
	if err != nil || enabled == 1 || !c.containers {
		return enabled == 1, err
	}
	standIn, err := c.rpc.DomainLookupByName(standInPrefix + g.id())
	var def *etree.Element
	if err == nil {
		def, err = c.definition(standIn, virt.DomainXMLInactive)
	}
	if isCode(err, virt.ErrNoDomain) {
		return false, nil
	}
	return err == nil && xmldoc.AttrAt(def, notePath, "autostart") == "1", err
}

// restore defines the container that standIn holds, unless it exists, and removes
// standIn. which is the attribute that has the name to give it.
func (c *conn) restore(standIn virt.Domain, which string) error {
	id, err := uuid.Parse(strings.TrimPrefix(standIn.Name, standInPrefix))
	if err != nil {
		return nil //nolint:nilerr // it is someone else's
	}
	def, err := c.definition(standIn, virt.DomainXMLInactive)
	if err != nil {
		return err
	}
	note := def.FindElement(notePath)
	if note == nil {
		return nil
	}
	dom, err := c.rpc.DomainLookupByUUID(virt.UUID(id))
	if isCode(err, virt.ErrNoDomain) {
		note.Parent().RemoveChild(note)
		child(def, "name").SetText(note.SelectAttrValue(which, ""))
		child(def, "uuid").SetText(id.String())
		dom, err = c.rpc.DomainDefineXMLFlags(render(def), 0)
	}
	if err == nil {
		err = c.rpc.DomainSetAutostart(dom, boolToInt(note.SelectAttrValue("autostart", "") == "1"))
	}
	if err == nil {
		err = c.rpc.DomainUndefineFlags(standIn, 0)
	}
	return err
}

// finishRenames brings back each container that an interrupted rename left
// undefined. It also removes what is left of the renames of the ids in own.
func (c *conn) finishRenames(own ...string) error {
	if !c.containers {
		return nil
	}
	defer c.locks.lock("renames")()
	domains, _, err := c.rpc.ConnectListAllDomains(1, virt.ConnectListDomainsInactive)
	if err != nil {
		return fmt.Errorf("cannot list the containers of %s: %w", c.URL(), err)
	}
	for _, standIn := range domains {
		id, found := strings.CutPrefix(standIn.Name, standInPrefix)
		parsed, err := uuid.Parse(id)
		if !found || err != nil {
			continue
		}
		// Another process may be about to undefine one that exists, and needs its stand-in.
		if _, err := c.rpc.DomainLookupByUUID(virt.UUID(parsed)); !isCode(err, virt.ErrNoDomain) && !slices.Contains(own, id) {
			continue
		}
		if err := c.restore(standIn, "name"); err != nil && !isCode(err, virt.ErrNoDomain) && c.restore(standIn, "was") != nil {
			return fmt.Errorf("cannot finish renaming container %s, whose definition is in %s: %w", id, standIn.Name, err)
		}
	}
	return nil
}
