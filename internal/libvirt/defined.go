package libvirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// Definition is a domain as a dialect declares it. Its disks are not its own: they are
// neither made nor deleted with it.
type Definition struct {
	// XML says what the files say. Whatever it leaves out is libvirt's to fill in, and stays.
	XML string
	// Running and Autostart are left alone if they are nil.
	Running, Autostart *bool
	StartFlags         virt.DomainCreateFlags
	// Shutdown is how long the guest gets before its power is cut; the default if 0.
	Shutdown time.Duration
}

// Redefinition is a change of declaration.
type Redefinition struct {
	// ID is "" in the plan of a create.
	ID string
	// Was has no XML if nothing was declared before, as after an import. Nothing is removed then.
	Was, Want Definition
	// Partial says that Want lacks values which are not known until apply.
	Partial bool
}

// Domain is a domain as it was found.
type Domain struct {
	// ID is its UUID.
	ID, Name string
	// RuntimeID changes with each start, and is -1 while it is off.
	RuntimeID int
	State     machine.State
	Autostart bool
	// Incomplete says that a native create or delete has left it half made.
	Incomplete bool
	// Unfinished says that a change, even an empty one, has work to do.
	Unfinished bool
	// XML is the persistent definition, without what guestform has added to it.
	XML string
}

// findDomain looks a VM up by its UUID, or else by its name.
func (d *Driver) findDomain(ctx context.Context, uuidOrName string) (*conn, virt.Domain, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, virt.Domain{}, err
	}
	var dom virt.Domain
	if id, notUUID := uuid.Parse(uuidOrName); notUUID == nil {
		dom, err = c.rpc.DomainLookupByUUID(virt.UUID(id))
	} else {
		dom, err = c.rpc.DomainLookupByName(uuidOrName)
	}
	if isCode(err, virt.ErrNoDomain) {
		err = machine.ErrNotFound
	}
	if err != nil {
		return nil, dom, fmt.Errorf("domain %q on %s: %w", uuidOrName, d.URL(), err)
	}
	return c, dom, nil
}

// ReadDomain returns the domain with this UUID or name.
func (d *Driver) ReadDomain(ctx context.Context, uuidOrName string) (Domain, error) {
	c, dom, err := d.findDomain(ctx, uuidOrName)
	if err != nil {
		return Domain{}, err
	}
	found := Domain{ID: idOf(dom), Name: dom.Name, RuntimeID: int(dom.ID)}
	var def *etree.Element
	var autostart int32
	var mark marker
	if found.State, err = c.state(dom); err == nil {
		def, err = c.definition(dom, virt.DomainXMLInactive)
	}
	if err == nil {
		autostart, err = c.rpc.DomainGetAutostart(dom)
	}
	if err == nil {
		mark, _, err = readMarker[marker](def, found.ID)
	}
	if err != nil {
		return found, fmt.Errorf("cannot read domain %q: %w", dom.Name, err)
	}
	found.Autostart, found.Incomplete = autostart == 1, mark.Incomplete
	found.Unfinished = mark.awaitsRestart(dom) || c.hasStaleChain(def)
	found.XML = render(undressed(def))
	return found, nil
}

// awaitsRestart reports whether dom has yet to start with the definition that has m.
func (m marker) awaitsRestart(dom virt.Domain) bool {
	return m.Restarts != 0 && (dom.ID < 0 || dom.ID == m.Restarts)
}

// undressed returns a copy of def without our marker and console log.
func undressed(def *etree.Element) *etree.Element {
	def = def.Copy()
	if mark := findMarker(def); mark != nil {
		if metadata := mark.Parent(); len(metadata.ChildElements()) == 1 {
			def.RemoveChild(metadata)
		} else {
			metadata.RemoveChild(mark)
		}
	}
	for _, log := range def.FindElements("./devices/*/log") {
		if isOwnLog(def, log.SelectAttrValue("file", "")) {
			log.Parent().RemoveChild(log)
		}
	}
	return def
}

func parseDeclared(text string) (*etree.Element, error) {
	root, err := xmldoc.Parse(text)
	if err == nil && root.Tag != "domain" {
		err = fmt.Errorf("its root is <%s>", root.Tag)
	}
	if err != nil {
		return nil, fmt.Errorf("its definition is not a domain's XML: %w", err)
	}
	return root, nil
}

// compare holds dom against a declaration.
func (d *Driver) compare(ctx context.Context, dom Domain, declared string, excused func(xmldoc.Difference) bool) (*etree.Element, []xmldoc.Difference, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	want, err := parseDeclared(declared)
	if err != nil {
		return nil, nil, err
	}
	actual, err := xmldoc.Parse(dom.XML)
	if err != nil {
		return nil, nil, err
	}
	c.respellDrives(actual, want)
	seen, differences := xmldoc.Observe(want, actual, excused)
	return seen, differences, nil
}

// Observed returns declared with dom's values wherever they differ in meaning, and so
// declared itself if none does. quirks is what Quirks gave after the last change, or "".
func (d *Driver) Observed(ctx context.Context, dom Domain, declared, quirks string) (string, error) {
	seen, differences, err := d.compare(ctx, dom, declared, excusedBy(quirks))
	if err != nil || len(differences) == 0 {
		return declared, err
	}
	return render(seen), nil
}

// Quirks records what libvirt has made of a declaration that was just applied.
func (d *Driver) Quirks(ctx context.Context, dom Domain, declared string) string {
	_, differences, err := d.compare(ctx, dom, declared, nil)
	if err != nil {
		return ""
	}
	return quirksOf(differences)
}

func quirksOf(differences []xmldoc.Difference) string {
	data, _ := json.Marshal(append([]xmldoc.Difference{}, differences...)) // strings always marshal
	return string(data)
}

func excusedBy(quirks string) func(xmldoc.Difference) bool {
	var known []xmldoc.Difference
	recorded := json.Unmarshal([]byte(quirks), &known) == nil
	return func(found xmldoc.Difference) bool {
		// With no record, a setting that is missing may be one that libvirt never kept.
		return slices.Contains(known, found) || !recorded && found.Missing && !found.IsDevice()
	}
}

// Essential returns dom's definition without what libvirt would fill in again.
func (d *Driver) Essential(_ context.Context, dom Domain) string {
	def, err := xmldoc.Parse(dom.XML)
	if err != nil {
		return dom.XML
	}
	return render(xmldoc.Essential(def))
}

// Satisfies reports whether r would leave the domain's definition as it is.
func (d *Driver) Satisfies(ctx context.Context, id string, r Redefinition) (bool, error) {
	r.ID = id
	u, err := d.prepareRedefinition(ctx, r)
	if errors.Is(err, machine.ErrNotFound) {
		return false, nil
	}
	return err == nil && !r.Partial && len(u.edits) == 0, err
}

// StartedLately reports whether this driver has powered the domain on.
func (d *Driver) StartedLately(id string) bool {
	_, started := d.started.Load(id)
	return started
}
