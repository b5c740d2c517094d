package recovery

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/native"
)

// Plan is what an engine's plan says about the things that the state lacks.
type Plan struct {
	Wants []Want
	// Imports are what its import blocks bring in.
	Imports []owner.Object
	Moves   []Move
	// Deletes are the addresses of the resources that it destroys or replaces.
	Deletes []string
}

// Move gives a resource of any provider's another address.
type Move struct{ From, To string }

// ReadPlan reads one.
func ReadPlan(plan *tfjson.Plan, guests *dialect.Planned) (p Plan) {
	for _, rc := range plan.ResourceChanges {
		if rc.Mode != tfjson.ManagedResourceMode || rc.Change == nil {
			continue
		}
		// Only a provider can move something to another type.
		if move := (Move{rc.PreviousAddress, rc.Address}); strings.Contains(move.From, rc.Type+".") && !slices.Contains(p.Moves, move) {
			p.Moves = append(p.Moves, move)
		}
		what, ours := strings.CutPrefix(rc.Type, "guestform_")
		guest := guests.Type(rc.ProviderName, rc.Type)
		if guest != nil {
			what = owner.Machine
		} else if !ours {
			continue
		}
		// The values came from JSON in our own schema, so no step can fail.
		before, _ := json.Marshal(rc.Change.Before)
		after, _ := json.Marshal(rc.Change.After)
		switch {
		case rc.Change.Importing != nil && guest != nil:
			p.Imports = append(p.Imports, guest.Objects(before, nil)...)
		case rc.Change.Importing != nil:
			o, _ := ObjectOf(what, before, nil)
			p.Imports = append(p.Imports, o)
		case slices.Contains(rc.Change.Actions, tfjson.ActionDelete) && rc.DeposedKey == "":
			p.Deletes = append(p.Deletes, rc.Address)
		case rc.Change.Actions.Create():
			w := wantOf(what, after, rc, cmp.Or(plan.Config, new(tfjson.Config)))
			if guest != nil {
				g := guest.View(dialect.FromJSON(after))
				w.URL, w.Name, w.Protect = guests.URL(guest, rc.Type, nil, after), g.Name, g.Protect
				w.Foreign = &Foreign{Source: engine.SourceOf(rc.ProviderName), Type: rc.Type, ID: g.ID, Kind: guest.Kind, Planned: after}
			}
			p.Wants = append(p.Wants, w)
		}
	}
	return p
}

// ObjectOf returns what a resource with these attributes and private data stands for.
func ObjectOf(what string, attributes json.RawMessage, private []byte) (owner.Object, error) {
	var v struct{ ID, Identity, UUID, URL string }
	err := json.Unmarshal(attributes, &v)
	id := map[string]string{owner.Machine: v.Identity, owner.Volume: v.ID, owner.Network: v.UUID, owner.Image: native.PinIn(private)}[what]
	return owner.Object{What: what, URL: v.URL, ID: id}, err
}

func wantOf(what string, attributes json.RawMessage, rc *tfjson.ResourceChange, config *tfjson.Config) Want {
	var v struct {
		URL, Name, Storage, Node, Source, Checksum string
		Kind                                       machine.Kind
		Protect                                    bool
	}
	_ = json.Unmarshal(attributes, &v)
	block := blockOf(config, rc)
	w := Want{
		Address: rc.Address, What: what, URL: v.URL, Name: v.Name, Storage: v.Storage, Node: v.Node, Protect: v.Protect, Provisioned: len(block.Provisioners) > 0,
		place: place{module: rc.ModuleAddress, name: rc.Name, provider: fmt.Sprintf("provider[%q]", rc.ProviderName)},
	}
	if rc.Index != nil {
		w.place.key, _ = json.Marshal(rc.Index)
	}
	var values, marks record
	data, _ := json.Marshal(rc.Change.AfterSensitive)
	_, _ = json.Unmarshal(attributes, &values), json.Unmarshal(data, &marks)
	for _, name := range slices.Sorted(maps.Keys(marks)) {
		// The schema's own marks are on null values, and older engines keep them out of the state.
		if string(marks[name]) == "true" && string(values[name]) != "null" {
			w.place.sensitive = append(w.place.sensitive, name)
		}
	}
	if provider := config.ProviderConfigs[block.ProviderConfigKey]; provider != nil {
		w.place.provider = strings.Trim(provider.ModuleAddress+"."+w.place.provider+"."+provider.Alias, ".")
	}
	if what == owner.Image {
		w.Image = machine.ImageSpec{Source: v.Source, Checksum: v.Checksum, Storage: v.Storage, Kind: v.Kind, Name: v.Name, Node: v.Node}
	}
	return w
}

var moduleStep = regexp.MustCompile(`module\.([\pL\pN_-]+)(?:\["(?:[^"\\]|\\.)*"\])?`)

// blockOf returns the resource block that rc is an instance of, or an empty one.
func blockOf(config *tfjson.Config, rc *tfjson.ResourceChange) *tfjson.ConfigResource {
	module := cmp.Or(config.RootModule, new(tfjson.ConfigModule))
	for _, step := range moduleStep.FindAllStringSubmatch(rc.ModuleAddress, -1) {
		module = cmp.Or(cmp.Or(module.ModuleCalls[step[1]], new(tfjson.ModuleCall)).Module, new(tfjson.ConfigModule))
	}
	for _, r := range module.Resources {
		if r.Mode == rc.Mode && r.Type == rc.Type && r.Name == rc.Name {
			return r
		}
	}
	return new(tfjson.ConfigResource)
}
