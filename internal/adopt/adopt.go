// Package adopt writes the configuration that brings guests made elsewhere into a
// project. It changes the project's files, and never a hypervisor or the state.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/project"
)

// Request says what to adopt into the project, which is the working directory.
type Request struct {
	// Names are names or ids. None stands for every guest that is free.
	Names []string
	// FromState takes the guests of other providers' resources in the state.
	FromState bool
	// URL is the hypervisor, in place of the one that the project names.
	URL string
	// StateFile is read in place of the project's own state.
	StateFile string
	// Variables are -var and -var-file, in the order that they were given.
	Variables []project.Input

	Project owner.Project
	Engine  engine.Engine
	Open    func(hypervisor.Config) (machine.Driver, error)
	// PullState has the engine read a state that is no plain local file.
	PullState func(context.Context) ([]byte, error)
}

// Result is what was written, and what the user should know.
type Result struct {
	// Adopted has the address of each new resource, and its guest.
	Adopted []Remark
	LeftOut []Remark
	// Forgotten are the resources that got a removed block.
	Forgotten []string
	// Rewritten are the references that were changed, and Left the edits that the
	// user must make before the next plan. Their subjects are FILE:LINE.
	Rewritten, Left []Remark
	Notes           []string

	Created, Edited []string
	// Backup is the folder that has the edited files as they were.
	Backup string
}

// Remark is something about a guest, a resource or a place in a file.
type Remark struct{ Subject, Text string }

// adoption is one run.
type adoption struct {
	Request
	tree    tree
	config  *project.Config
	objects []*object
	// sites are keyed by canonical URL.
	sites map[string]*site
	// stem names the new files, and the local value and variables in them.
	stem string

	guests  []*guest
	leaving []*unit
	// created holds the blocks of the new files, by path.
	created map[string][]string
	result  Result
}

// Run adopts. It writes everything or, with an error, nothing.
func Run(ctx context.Context, r Request) (Result, error) {
	a := &adoption{Request: r, sites: map[string]*site{}, created: map[string][]string{}}
	defer func() {
		for _, s := range a.sites {
			_ = s.driver.Close() // nothing is in flight
		}
	}()
	err := a.read(ctx)
	if err == nil && !a.FromState {
		err = a.chooseListed(ctx)
	} else if err == nil {
		if err = a.checkEngine(); err == nil {
			err = a.chooseFromState(ctx)
		}
	}
	if err == nil {
		err = a.writeMachines()
	}
	if err != nil {
		return Result{}, err
	}
	a.retire()
	if err := a.save(); err != nil {
		return Result{}, err
	}
	return a.result, nil
}

func (a *adoption) read(ctx context.Context) error {
	_, err := a.tree.load(".", a.tofu())
	if err != nil {
		return err
	}
	a.stem = a.tree.freeStem()
	if a.config, err = project.EvaluateAs(a.tofu(), ".", a.Variables...); err != nil {
		return err
	}
	state, err := a.readState(ctx)
	if err != nil {
		return fmt.Errorf("cannot read the state: %w", err)
	}
	a.objects, err = parseObjects(state)
	return err
}

// readState reads a local state itself, which takes no init and so no provider.
func (a *adoption) readState(ctx context.Context) ([]byte, error) {
	if a.StateFile != "" {
		return os.ReadFile(a.StateFile)
	}
	root := a.tree.root()
	if len(slices.Concat(root.settings("backend", 1), root.settings("cloud", 0), root.settings("encryption", 0))) > 0 || os.Getenv("TF_ENCRYPTION") != "" {
		return a.PullState(ctx)
	}
	data, err := os.ReadFile(localStates()[a.Project.Workspace])
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// writeMachines writes the guests, and the provider's blocks that they need.
func (a *adoption) writeMachines() error {
	if len(a.guests) == 0 {
		return nil
	}
	root, path := a.tree.root(), a.stem+".tf"
	a.add(root, path, "# Written by guestform adopt, and yours to edit. Once they are applied, the import\n"+
		"# and removed blocks can go. Give a machine a real image before you ever replace it.")
	name, required := a.config.ProviderName(project.NativeSource)
	if !required {
		if err := a.requireProvider(); err != nil {
			return err
		}
	}
	for _, url := range sortedKeys(a.sites) {
		s := a.sites[url]
		if !slices.ContainsFunc(a.guests, func(g *guest) bool { return g.site == s }) {
			continue
		}
		if s.advice != "" {
			a.result.Left = append(a.result.Left, Remark{url, s.advice})
		}
		if s.arguments != nil {
			var block arguments
			block.text("alias", s.alias)
			a.add(root, path, append(block, s.arguments...).block("provider "+quote(name)))
		}
	}
	for _, g := range a.guests {
		provider := ""
		if g.site.alias != "" {
			provider = name + "." + g.site.alias
		} else if name != "guestform" {
			provider = name
		}
		a.add(root, path, g.blocks(provider)...)
		a.result.Adopted = append(a.result.Adopted, Remark{g.address, describe(g.listing)})
	}
	if a.Project.Workspace != "default" || len(localStates()) > 1 {
		a.notef("Every workspace reads these files, and would import the same guests. Apply them only in %s.", a.Project.Workspace)
	}
	return nil
}

// requireProvider adds guestform to required_providers, of which a module has only one.
func (a *adoption) requireProvider() error {
	entry, root := "guestform = { source = "+quote(project.NativeSource)+" }", a.tree.root()
	existing := root.settings("required_providers", 0)
	for _, b := range existing {
		if expr := b.argument("guestform"); expr != nil {
			return fmt.Errorf("%s gives the name guestform to another source: write %s", position(expr.Range()), entry)
		}
	}
	switch {
	case len(existing) == 0:
		a.add(root, a.stem+".tf", arguments{arguments{entry}.block("required_providers")}.block("terraform"))
	case existing[0].syntax != nil:
		existing[0].addArgument(entry)
	default:
		entry = `"guestform": {"source": "` + project.NativeSource + `"}`
		if others, _ := existing[0].Body.JustAttributes(); len(others) > 0 {
			entry += ","
		}
		existing[0].file.insert(existing[0].DefRange.End, entry)
	}
	return nil
}

// add appends blocks to a new file in m.
func (a *adoption) add(m *module, name string, blocks ...string) {
	path := filepath.Join(m.dir, name)
	a.created[path] = append(a.created[path], blocks...)
}

func (a *adoption) leaveOut(what, why string) {
	a.result.LeftOut = append(a.result.LeftOut, Remark{what, why})
}

func (a *adoption) leftf(place hcl.Range, format string, args ...any) {
	a.result.Left = append(a.result.Left, Remark{position(place), fmt.Sprintf(format, args...)})
}

func (a *adoption) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(a.result.Notes, note) {
		a.result.Notes = append(a.result.Notes, note)
	}
}
