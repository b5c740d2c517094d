package proxmox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// A dialect's guest has no marker, which another provider would take for part of its
// description. The print in its handle is traitMark and then a hash of each trait, and
// any one that still holds tells the guest. The token is that of its journal entry.
const (
	traitMark   = "k"
	traitLength = 10
)

func (h handle) hasTraits() bool { return strings.HasPrefix(h.print, traitMark) }

func (g *guest) trait(what, value string) string {
	sum := sha256.Sum256([]byte(fmt.Sprint(g.kind, " ", what, " ", strings.ToLower(value))))
	return fmt.Sprintf("%x", sum)[:traitLength]
}

func (g *guest) uuid() string { return ParseValue(g.kind, "smbios1", g.config["smbios1"])["uuid"] }

// traits returns the hashes of what a new guest with g's VMID would not share: a VM's
// SMBIOS UUID and generation id, the MAC addresses, and the name. Each group is weaker
// than the one before. A clone inherits meta, so that is no trait.
func (g *guest) traits() (ids, macs, name string) {
	if g.uuid() != "" {
		ids = g.trait("uuid", g.uuid())
	}
	// "0" turns it off, and "1" asks for one.
	if generation := g.config["vmgenid"]; len(generation) > 1 {
		ids += g.trait("vmgenid", generation)
	}
	for _, l := range g.allLinks() {
		if l.MAC != "" {
			macs += g.trait("mac", l.MAC)
		}
	}
	return ids, macs, g.trait("name", g.name())
}

// bestTraits returns the strongest group that g has.
func (g *guest) bestTraits() string {
	ids, macs, name := g.traits()
	if ids != "" {
		return ids
	} else if macs != "" {
		return macs
	}
	return name
}

func (g *guest) bearsAny(traits string) bool {
	ids, macs, name := g.traits()
	return sharesTrait(ids+macs+name, traits)
}

func sharesTrait(a, b string) bool {
	for ; len(a) >= traitLength; a = a[traitLength:] {
		for rest := b; len(rest) >= traitLength; rest = rest[traitLength:] {
			if a[:traitLength] == rest[:traitLength] {
				return true
			}
		}
	}
	return false
}

// setTraits gives g the handle with these traits.
func (g *guest) setTraits(traits, token string) {
	g.handle = handle{vmid: g.vmid, print: traitMark + traits, token: shortToken(token)}.String()
}

// token returns the one in g's handle.
func (g *guest) token() string {
	// A loaded guest's handle has been parsed before.
	h, _ := parseHandle(g.handle)
	return h.token
}

// entryOf returns the journal's entry for the create that made a guest with no marker.
func entryOf(g *guest, entries []owner.Entry) (owner.Entry, bool) {
	i := slices.IndexFunc(entries, func(e owner.Entry) bool {
		return e.What == owner.Machine && e.ID == g.id() && g.bearsAny(e.Traits)
	})
	if i < 0 {
		return owner.Entry{}, false
	}
	return entries[i], true
}

// ownerOf returns g's mark: its own, or the one that it had while it was being made.
func ownerOf(g *guest, entries []owner.Entry) owner.Marker {
	if e, found := entryOf(g, entries); found && g.marker.Token == "" {
		return owner.Marker{Version: owner.MarkerVersion, Project: e.Project, Workspace: e.Workspace, Token: e.Token, ID: e.ID}
	}
	return g.owner()
}

// journalTraits keeps the entry of g's create, if there is one, able to find it.
func (d *Driver) journalTraits(g *guest, traits string) error {
	entries, err := d.cfg.Project.EntriesAbout(g.id())
	for _, e := range entries {
		if e.What == owner.Machine && e.ID == g.id() && g.token() != "" && strings.HasPrefix(e.Token, g.token()) && e.Traits != traits {
			e.Traits = traits
			return d.cfg.Project.Save(e)
		}
	}
	return err
}

// resolve reads the guest that ref means, and gives it a handle of its present traits.
func (d *Driver) resolve(ctx context.Context, ref Ref) (*guest, error) {
	h := handle{vmid: ref.VMID}
	if ref.ID != "" {
		var err error
		if h, err = parseHandle(ref.ID); err != nil {
			return nil, err
		}
	}
	if h.vmid < minVMID || h.vmid > maxVMID {
		return nil, machine.Argf("vm_id", "%d is not the id of a guest: those go from %d to %d", h.vmid, minVMID, maxVMID)
	}
	g, err := d.openWholeAs(ctx, h.vmid, shellPatience, withPending)
	if err != nil {
		return nil, err
	}
	known, token := ref.ID != "" && g.answersTo(h), h.token
	if !known || token == "" {
		entries, err := d.cfg.Project.EntriesAbout(g.id())
		if err != nil {
			return nil, err
		}
		// The journal is ahead of a state whose apply was killed while it changed the traits.
		e, _ := entryOf(g, entries)
		known = known || token != "" && strings.HasPrefix(e.Token, token)
		if token = e.Token; g.marker.Incomplete {
			token = g.marker.Token
		}
	}
	if !known {
		if err := ref.check(g, token != ""); err != nil {
			return nil, err
		}
	} else if ref.Kind != "" && ref.Kind != g.kind {
		return nil, ref.wrongKind(g)
	}
	g.setTraits(g.bestTraits(), token)
	return g, nil
}

func (ref Ref) wrongKind(g *guest) error {
	return fmt.Errorf("guest %d is a %s, not a %s: use the resource type for that", g.vmid, g.kind, ref.Kind)
}

// check decides by what a state says of its guest, where no handle has. made says that
// g comes from a create which the project knows of.
func (ref Ref) check(g *guest, made bool) error {
	macs := slices.DeleteFunc(slices.Clone(ref.MACs), func(mac string) bool { return !macValue.MatchString(mac) })
	sameMAC := slices.ContainsFunc(g.allLinks(), func(l link) bool {
		return slices.ContainsFunc(macs, func(mac string) bool { return strings.EqualFold(mac, l.MAC) })
	})
	sameKind, sameName := ref.Kind == "" || ref.Kind == g.kind, ref.Name != "" && strings.EqualFold(ref.Name, g.name())
	hardware := ref.UUID != "" || len(macs) > 0
	switch {
	case ref.ID == "" && !hardware && ref.Name == "":
		if !sameKind {
			return ref.wrongKind(g)
		}
		return nil
	case !sameKind:
	case ref.ID != "" && !g.isVM() && sameMAC:
		// A container has only its MACs, which another provider may have changed in the
		// state and not in the handle. A VM's may be set by the files, and so be shared.
		return nil
	case ref.ID == "" && (sameMAC || ref.UUID != "" && strings.EqualFold(ref.UUID, g.uuid()) || sameName && !hardware):
		return nil
	case sameName && (ref.ID == "" || !made):
		// To call it gone would have the plan make it a second time.
		return fmt.Errorf("guest %d on node %s is named %q as the state says, but has other hardware addresses: it is a new one with the same id, "+
			"or was given others by hand or by a restore. Run `guestform state rm ADDRESS`; then, if it is the same guest, `guestform import` it", g.vmid, g.node, g.name())
	}
	return g.usurped()
}

// ErrRecycled is the machine.ErrNotFound of a guest whose VMID another now has.
var ErrRecycled = fmt.Errorf("the one that had it is %w", machine.ErrNotFound)

// usurped is the error for a guest whose VMID g now has.
func (g *guest) usurped() error {
	return fmt.Errorf("the id %d now belongs to another guest, %q, and %w", g.vmid, g.name(), ErrRecycled)
}
