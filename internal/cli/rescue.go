package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/native"
	"github.com/guestform/guestform/internal/recovery"
)

// stored is the state as the engine last saved it.
type stored struct {
	objects []owner.Object
	// addresses has the address of each object.
	addresses []string
}

// readStored reads stateFile, or else the backend's state.
func (s *session) readStored(ctx context.Context, stateFile string) (stored, error) {
	data, err := s.readState(ctx, stateFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return stored{}, err
	}
	instances, err := engine.ParseState(data)
	var state stored
	for _, instance := range instances {
		what, ours := strings.CutPrefix(instance.Type, "guestform_")
		if !ours {
			continue
		}
		var v struct{ ID, Identity, UUID, URL string }
		if err := json.Unmarshal(instance.Attributes, &v); err != nil {
			return stored{}, fmt.Errorf("%s is not as guestform wrote it: %w", instance.Address, err)
		}
		id := map[string]string{owner.Machine: v.Identity, owner.Volume: v.ID, owner.Network: v.UUID, owner.Image: native.PinIn(instance.Private)}[what]
		state.objects = append(state.objects, owner.Object{What: what, URL: v.URL, ID: id})
		if instance.Deposed {
			instance.Address += " (deposed)"
		}
		state.addresses = append(state.addresses, instance.Address)
	}
	return state, err
}

// rescue brings orphans back into the state. Its session's plans are only read,
// so the provider refuses nothing in them.
type rescue struct {
	*session
	project owner.Project
	journal *recovery.Journal
	scratch string
	// state and wants are as survey last found them.
	state   stored
	wants   []recovery.Want
	drivers map[string]machine.Driver
	// recalled goes with the import under way.
	recalled atomic.Pointer[native.Recalled]
}

func (c *change) openRescue(ctx context.Context, project owner.Project, journal *recovery.Journal) (*rescue, error) {
	r := &rescue{project: project, journal: journal, scratch: c.scratch, drivers: map[string]machine.Driver{}}
	r.recalled.Store(new(native.Recalled))
	quiet := *c.app
	quiet.unchecked, quiet.recovery = true, native.Recovery{Recalled: func() native.Recalled { return *r.recalled.Load() }}
	if err := c.askAllVariables(ctx); err != nil {
		return nil, err
	}
	var err error
	if r.session, err = quiet.openSession(ctx, c.flags); err != nil {
		return nil, err
	}
	r.answers = c.answers
	return r, nil
}

func (r *rescue) close() {
	for _, driver := range r.drivers {
		_ = driver.Close() // nothing is in flight
	}
	r.session.close()
}

func (r *rescue) driver(url string) (machine.Driver, error) {
	if r.drivers[url] == nil {
		driver, err := r.Open(r.login(url, r.project))
		if err != nil {
			return nil, err
		}
		r.drivers[url] = driver
	}
	return r.drivers[url], nil
}

// command returns an engine's command with those of the user's flags that are named,
// that lead to the state, or that set variables.
func (r *rescue) command(name string, flags ...string) []string {
	flags = append(flags, "lock", "lock-timeout", "state")
	if !r.Engine.EvaluatesEarly() {
		// For the others, capture adds them.
		flags = append(flags, "var", "var-file")
	}
	return append([]string{name}, r.flags.Only(flags...).Args()...)
}

// targeting names the flags that leave resources out of a plan.
func targeting() []string { return []string{"target", "target-file", "exclude", "exclude-file"} }

// survey has the engine say what it would create. It takes the state's lock for that,
// so whoever wrote the journal as it was read before is no longer applying.
func (r *rescue) survey(ctx context.Context) error {
	file := filepath.Join(r.scratch, "survey")
	if _, err := r.capture(ctx, append(r.command("plan", append(targeting(), "parallelism")...), "-out="+file)); err != nil {
		return err
	}
	plan, err := r.readPlan(ctx, file)
	if err != nil {
		return err
	}
	r.wants = recovery.Wants(plan)
	return r.settle(ctx)
}

func (r *rescue) settle(ctx context.Context) (err error) {
	if r.state, err = r.readStored(ctx, r.flags.Value("state")); err != nil {
		return fmt.Errorf("cannot read the state: %w", err)
	}
	return r.journal.Settle(r.state.objects)
}

// importAll has the engine import each match, and checks that the state then has it.
func (r *rescue) importAll(ctx context.Context, matches []recovery.Match) error {
	// The plan creates these, so what the state has at their addresses is gone.
	var stale []string
	for _, m := range matches {
		if slices.Contains(r.state.addresses, m.Want.Address) {
			stale = append(stale, m.Want.Address)
		}
	}
	if len(stale) > 0 {
		command := slices.Concat([]string{"state", "rm", "-backup=" + filepath.Join(r.scratch, "backup")}, r.flags.Only("lock", "lock-timeout", "state").Args())
		if _, err := r.capture(ctx, command, stale...); err != nil {
			return err
		}
	}
	for _, m := range matches {
		o, w := m.Orphan, m.Want
		r.recalled.Store(&native.Recalled{Unready: o.Lost, Protect: w.Protect, Node: w.Node, Image: w.Image, Pin: o.ID, TemplateID: o.TemplateID})
		if _, err := r.capture(ctx, r.command("import"), w.Address, o.ImportID); err != nil {
			return fmt.Errorf("cannot bring %s back into the state as %s: %w", o, w.Address, err)
		}
		if o.Lost && w.Provisioned {
			r.notify(w.Address, "its provisioners may not have run. To run them on a new "+o.What+", apply with -replace="+shellWord(w.Address))
		}
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	for _, m := range matches {
		if i := slices.Index(r.state.addresses, m.Want.Address); i < 0 || r.state.objects[i].ID != m.Orphan.ID {
			return fmt.Errorf("%s imported %s as %s, and yet the state lacks it: run `%s recover`", r.Engine.Product, m.Orphan, m.Want.Address, r.invocation())
		}
	}
	return nil
}

// mayRevealMore reports whether the imports may have made names known that were not.
func (r *rescue) mayRevealMore(matches []recovery.Match) bool {
	return len(matches) > 0 && slices.ContainsFunc(r.wants, recovery.Want.IsVague)
}
