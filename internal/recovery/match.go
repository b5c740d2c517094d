package recovery

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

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
}

// Wants returns the plan's creates.
func Wants(plan *tfjson.Plan) []Want {
	var wants []Want
	for _, rc := range plan.ResourceChanges {
		what, ours := strings.CutPrefix(rc.Type, "guestform_")
		if !ours || rc.Mode != tfjson.ManagedResourceMode || rc.Change == nil || !rc.Change.Actions.Create() {
			continue
		}
		var v struct {
			URL, Name, Storage, Node, Source, Checksum string
			Kind                                       machine.Kind
			Protect                                    bool
		}
		// The value came from JSON in our own schema, so neither step can fail.
		data, _ := json.Marshal(rc.Change.After)
		_ = json.Unmarshal(data, &v)
		w := Want{Address: rc.Address, What: what, URL: v.URL, Name: v.Name, Storage: v.Storage, Node: v.Node, Protect: v.Protect, Provisioned: hasProvisioners(plan, rc)}
		if what == owner.Image {
			w.Image = machine.ImageSpec{Source: v.Source, Checksum: v.Checksum, Storage: v.Storage, Kind: v.Kind, Name: v.Name, Node: v.Node}
		}
		wants = append(wants, w)
	}
	return wants
}

var moduleStep = regexp.MustCompile(`module\.([\w-]+)(?:\["(?:[^"\\]|\\.)*"\])?`)

func hasProvisioners(plan *tfjson.Plan, rc *tfjson.ResourceChange) bool {
	if plan.Config == nil {
		return false
	}
	module := plan.Config.RootModule
	for _, step := range moduleStep.FindAllStringSubmatch(rc.ModuleAddress, -1) {
		if module == nil || module.ModuleCalls[step[1]] == nil {
			return false
		}
		module = module.ModuleCalls[step[1]].Module
	}
	return module != nil && slices.ContainsFunc(module.Resources, func(r *tfjson.ConfigResource) bool {
		return r.Type == rc.Type && r.Name == rc.Name && len(r.Provisioners) > 0
	})
}

// IsVague reports whether w could turn out to be any object of its kind.
func (w Want) IsVague() bool {
	return w.URL == "" || w.What == owner.Image && w.Image.Source == "" || w.What != owner.Image && w.Name == ""
}

func (w Want) fits(o *Orphan) bool {
	agrees := func(want, have string) bool { return want == "" || have == "" || want == have }
	switch {
	case w.What != o.What || w.URL != o.URL || w.IsVague():
		return false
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
			doubtful = append(doubtful, o)
		default:
			matches = append(matches, Match{wants[i], o})
		}
	}
	slices.SortFunc(matches, func(a, b Match) int { return strings.Compare(a.Want.Address, b.Want.Address) })
	return matches, doubtful, unwanted
}
