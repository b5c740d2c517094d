package recovery

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Want is a resource that a plan creates, and does not replace. What is not known
// until apply is empty.
type Want struct {
	Address, What string
	URL, Name     string
	Storage, Node string
	Protect       bool
	Image         machine.ImageSpec
	// Provisioned says that the resource has provisioners, which an import does not run.
	Provisioned bool
	// Foreign is set for a dialect's guest.
	Foreign *Foreign
	place   place
}

// Foreign is a planned guest of a dialect's.
type Foreign struct {
	Source, Type string
	// ID is the public id that it asks for, if any.
	ID      string
	Kind    machine.Kind
	Planned json.RawMessage
}

func (w Want) resourceType() string {
	if w.Foreign != nil {
		return w.Foreign.Type
	}
	return "guestform_" + w.What
}

// IsVague reports whether w could turn out to be any object of its kind.
func (w Want) IsVague() bool {
	if w.Foreign != nil && w.Foreign.ID != "" {
		return w.URL == ""
	}
	return w.URL == "" || w.What == owner.Image && w.Image.Source == "" || w.What != owner.Image && w.Name == ""
}

func (w Want) fits(o *Orphan) bool {
	agrees := func(want, have string) bool { return want == "" || have == "" || want == have }
	switch {
	case w.What != o.What || w.URL != o.URL || w.IsVague():
		return false
	case w.Foreign != nil && w.Foreign.Kind != o.Kind:
		return false
	case w.Foreign != nil && w.Foreign.ID != "":
		return w.Foreign.ID == o.PublicID && agrees(w.Name, o.Name)
	case o.isShared():
		return o.Name == w.Address
	case w.What == owner.Image:
		// libvirt keeps one copy, in whichever pool had it first.
		return owner.PinIsFor(o.ID, w.Image.Source) && (o.TemplateID == 0 || agrees(w.Storage, o.Storage))
	case w.What == owner.Volume:
		return w.Name == o.Name && agrees(w.Storage, o.Storage) && agrees(w.Node, o.Node)
	}
	return w.Name == o.Name
}

// Match is an orphan and the resource that it is.
type Match struct {
	Want   Want
	Orphan *Orphan
}

// Pair matches orphans to wants. Where two could be one resource, or one either of
// two, none is matched: those are doubtful. Pins of one source are all alike.
func Pair(orphans []*Orphan, wants []Want) (matches []Match, doubtful, unwanted []*Orphan) {
	wants = slices.Clone(wants)
	for _, o := range orphans {
		i := slices.IndexFunc(wants, func(w Want) bool { return w.fits(o) })
		switch {
		case i < 0:
			unwanted = append(unwanted, o)
		case o.What == owner.Image:
			matches = append(matches, Match{wants[i], o})
			wants = slices.Delete(wants, i, i+1)
		case slices.ContainsFunc(wants[i+1:], func(w Want) bool { return w.fits(o) }),
			slices.ContainsFunc(orphans, func(other *Orphan) bool { return other != o && wants[i].fits(other) }):
			if o.Lost && wants[i].Foreign != nil {
				// A dialect's guests may share a name. To leave this one would be to make it twice.
				unwanted = append(unwanted, o)
			} else {
				doubtful = append(doubtful, o)
			}
		default:
			matches = append(matches, Match{wants[i], o})
		}
	}
	slices.SortFunc(matches, func(a, b Match) int { return strings.Compare(a.Want.Address, b.Want.Address) })
	return matches, doubtful, unwanted
}
