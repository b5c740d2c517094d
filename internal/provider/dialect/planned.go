package dialect

import (
	"encoding/json"
	"slices"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// Finder returns nil unless a provider's resource type is a guest.
type Finder func(source, typeName string) *GuestType

// Objects returns what stands in the journal for a guest of a state. Its handle is not
// enough, as upstream may have dropped that, or another's journal have given it.
func (t *GuestType) Objects(attributes json.RawMessage, private []byte) (objects []owner.Object) {
	kept, _, _ := ReadPrivate(private) // the provider reports one that is damaged
	for _, id := range []string{kept.Identity, t.View(FromJSON(attributes)).ID} {
		if id != "" {
			objects = append(objects, owner.Object{What: owner.Machine, URL: kept.URL, ID: id})
		}
	}
	return objects
}

// Planned tells the dialects' guests in a plan, and where they are: their values do not
// say, so the verdicts must. A nil Planned knows none.
type Planned struct {
	find     Finder
	verdicts []hosting.Verdict
	hosts    []string
	// urls holds, by type, those of the verdicts by their keys.
	urls map[string]map[string][]string
}

// NewPlanned takes the verdicts on a plan, and the URLs of the dialects' provider blocks.
func NewPlanned(find Finder, verdicts []hosting.Verdict, hosts []string) *Planned {
	return &Planned{find: find, verdicts: verdicts, hosts: hosts, urls: map[string]map[string][]string{}}
}

// Type is a Finder that takes the provider's address in a plan.
func (p *Planned) Type(provider, typeName string) *GuestType {
	if p == nil {
		return nil
	}
	return p.find(engine.SourceOf(provider), typeName)
}

// key tells a guest that exists by its id, and a new one by its values.
func (t *GuestType) key(before, after json.RawMessage) string {
	g := t.View(FromJSON(before))
	if g.ID == "" {
		g = t.View(FromJSON(after))
	}
	data, _ := json.Marshal(g) // plain fields cannot fail
	return string(data)
}

// URL returns the hypervisor of a guest with these values, or "" if that is in doubt.
func (p *Planned) URL(t *GuestType, typeName string, before, after json.RawMessage) string {
	if p.urls[typeName] == nil {
		p.urls[typeName] = map[string][]string{}
		for _, v := range p.verdicts {
			if v.What != typeName {
				continue
			}
			if key := t.key(v.Before, v.After); !slices.Contains(p.urls[typeName][key], v.URL) {
				p.urls[typeName][key] = append(p.urls[typeName][key], v.URL)
			}
		}
	}
	// A tainted guest is planned only as a new one, and one that leaves not at all.
	for _, urls := range [][]string{p.urls[typeName][t.key(before, after)], p.urls[typeName][t.key(nil, after)], p.hosts} {
		if len(urls) == 1 {
			return urls[0]
		} else if len(urls) > 1 {
			break
		}
	}
	return ""
}

// SoleHost returns the hypervisor of all the dialects' provider blocks, or "".
func (p *Planned) SoleHost() string {
	if p == nil || len(p.hosts) != 1 {
		return ""
	}
	return p.hosts[0]
}
