package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/provider/native"
	"github.com/guestform/guestform/internal/recovery"
	"github.com/guestform/guestform/internal/wording"
)

// rescue brings orphans back into the state. Its session's plans are only read,
// so the provider refuses nothing in them.
type rescue struct {
	*session
	project owner.Project
	journal *recovery.Journal
	scratch string
	hosts   hypervisors
	// state and plan are as survey last found them.
	state stored
	plan  recovery.Plan
}

func (c *change) openRescue(ctx context.Context, journal *recovery.Journal) (*rescue, error) {
	r := &rescue{project: c.project, journal: journal, scratch: c.scratch}
	quiet := *c.app
	quiet.unchecked, quiet.recovery = true, hosting.Recovery{}
	if err := c.askAllVariables(ctx); err != nil {
		return nil, err
	}
	var err error
	if r.session, err = quiet.openSession(ctx, c.flags); err != nil {
		return nil, err
	}
	r.answers, r.hosts.session = c.answers, r.session
	return r, nil
}

func (r *rescue) close() {
	r.hosts.close()
	r.session.close()
}

// urls returns those that the provider blocks have reached.
func (r *rescue) urls() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(r.logins)), maps.Keys(r.foreignLogins)))))
}

// targeting names the flags that leave resources out of a plan.
func targeting() []string { return []string{"target", "target-file", "exclude", "exclude-file"} }

// survey has the engine say what it would create. It takes the state's lock for that,
// so whoever wrote the journal as it was read before is no longer applying.
func (r *rescue) survey(ctx context.Context) error {
	file := filepath.Join(r.scratch, "survey")
	flags := append(targeting(), "parallelism", "lock", "lock-timeout", "state")
	if !r.Engine.EvaluatesEarly() {
		// For the others, capture adds them.
		flags = append(flags, "var", "var-file")
	}
	r.review.Open()
	_, err := r.capture(ctx, append([]string{"plan", "-out=" + file}, r.flags.Only(flags...).Args()...))
	if r.verdicts = r.review.Close(); err != nil {
		return err
	}
	plan, err := r.readPlan(ctx, file)
	if err != nil {
		return err
	}
	r.plan = recovery.ReadPlan(plan, r.planned(r.guestType, r.verdicts))
	return r.settle(ctx)
}

func (r *rescue) settle(ctx context.Context) (err error) {
	if r.state, err = r.readStored(ctx, r.flags.Value("state")); err != nil {
		return fmt.Errorf("cannot read the state: %w", err)
	}
	return r.journal.Settle(r.state.objects)
}

// importAll brings each match into the state, and checks that it then has them. The
// engine's import cannot: it fails on an output or a local that refers to an instance
// which the state still lacks.
func (r *rescue) importAll(ctx context.Context, matches []recovery.Match) error {
	if err := r.move(ctx); err != nil {
		return err
	}
	var grafts []recovery.Graft
	for _, m := range matches {
		o, w := m.Orphan, m.Want
		driver, err := r.hosts.open(o.URL)
		graft := recovery.Graft{Want: w}
		if err == nil && w.Foreign != nil {
			graft.Imported, err = r.recallForeign(ctx, driver, o, w.Foreign)
		} else if err == nil {
			graft.Imported, err = native.Recall(ctx, r.project, driver, o.What, o.ImportID,
				native.Recalled{Unready: o.Lost, Protect: w.Protect, Node: w.Node, Image: w.Image, Pin: o.ID, TemplateID: o.TemplateID})
		}
		if err != nil {
			return fmt.Errorf("cannot bring %s back into the state as %s: %w", o, w.Address, err)
		}
		if grafts = append(grafts, graft); o.Lost && w.Provisioned {
			r.notify(w.Address, "its provisioners may not have run. To run them on a new "+o.What+", apply with -replace="+wording.ShellWord(w.Address))
		}
	}
	if err := r.store(ctx, grafts); err != nil {
		return fmt.Errorf("cannot add %s to the state; if another run has just changed it, try again: %w", wording.Count(len(grafts), "resource"), err)
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	for _, m := range matches {
		if !r.state.has(m) {
			return fmt.Errorf("%s was given %s as %s, and yet the state lacks it: run `%s recover`", r.Engine.Product, m.Orphan, m.Want.Address, r.invocation())
		}
	}
	return nil
}

func (r *rescue) recallForeign(ctx context.Context, driver machine.Driver, o *recovery.Orphan, want *recovery.Foreign) (hosting.Imported, error) {
	imported, err := r.choice(want.Source).Recall(ctx, r.project, driver, dialect.Lost{Type: want.Type, Planned: want.Planned, Identity: o.ID, ID: o.PublicID, Node: o.Node})
	if err != nil || !o.Lost {
		return imported, err
	}
	// Nobody saw its create end, so the apply does what may be left of it.
	kept, _, err := dialect.ReadPrivate(imported.Private)
	if err == nil {
		_, err = r.project.Note(owner.Change, o.Name, o.URL, kept.Identity)
	}
	return imported, err
}

// editState runs one of the engine's state commands, with the user's flags for its lock.
func (r *rescue) editState(ctx context.Context, command []string, operands ...string) error {
	_, err := r.capture(ctx, slices.Concat([]string{"state"}, command, r.flags.Only("lock", "lock-timeout").Args()), operands...)
	return err
}

// move makes the moves that the plan would. The engine gives up a move to a resource
// or module that the state has, and plans to destroy what should have moved.
func (r *rescue) move(ctx context.Context) error {
	if len(r.plan.Moves) == 0 {
		return nil
	}
	for _, m := range r.plan.Moves {
		if err := r.editState(ctx, append([]string{"mv"}, r.flags.Only("state").Args()...), m.From, m.To); err != nil {
			return err
		}
	}
	return r.settle(ctx)
}

// store has the engine save the state with grafts. It refuses if the state has changed.
func (r *rescue) store(ctx context.Context, grafts []recovery.Graft) error {
	file, stock, stateFile := filepath.Join(r.scratch, "state"), r.state.text, r.flags.Value("state")
	if stateFile != "" {
		stock = nil
	}
	data, err := recovery.Grafted(stock, grafts)
	if err == nil {
		err = os.WriteFile(file, data, 0o600)
	}
	if err != nil {
		return err
	} else if stateFile == "" {
		return r.editState(ctx, []string{"push"}, file)
	}
	// A push takes no -state.
	for _, g := range grafts {
		address := g.Want.Address
		if slices.Contains(r.state.addresses, address) {
			// The plan creates it, so what the state has there is gone.
			err = r.editState(ctx, []string{"rm", "-state=" + stateFile, "-backup=" + file + ".old"}, address)
		}
		if err == nil {
			err = r.editState(ctx, []string{"mv", "-state=" + file, "-state-out=" + stateFile, "-backup-out=" + file + ".old"}, address, address)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mayRevealMore reports whether the imports may have made names known that were not.
func (r *rescue) mayRevealMore(matches []recovery.Match) bool {
	return len(matches) > 0 && slices.ContainsFunc(r.plan.Wants, recovery.Want.IsVague)
}
