package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/dialects"
	"github.com/guestform/guestform/internal/recovery"
	"github.com/guestform/guestform/internal/wording"
)

// heal mends what earlier applies left, going by the journal. If the state or the
// files cannot be read, it leaves that for the plan to report.
func (c *change) heal(ctx context.Context) error {
	if only, _ := c.flags.Switch("refresh-only", false); only {
		return nil
	}
	journal, err := c.settleJournal(ctx, c.flags.Value("state"))
	if journal == nil {
		return cmp.Or(ctx.Err(), err)
	}
	open := journal.Open(c.request.destroy)
	if kept := len(journal.Open(false)) - len(open); kept > 0 {
		c.notify("", fmt.Sprintf("this project made %s that its state lacks, which a destroy leaves alone. `%s recover` brings such things back.",
			wording.Count(kept, "object"), c.invocation()))
	}
	if len(open) == 0 {
		return nil
	}
	r, err := c.openRescue(ctx, journal)
	if err != nil {
		return err
	}
	defer r.close()
	for {
		if err := r.survey(ctx); err != nil {
			if c.request.destroy && ctx.Err() == nil {
				c.notify("", "what an interrupted apply left cannot be looked for, and stays: "+err.Error())
			}
			return ctx.Err()
		}
		if err := r.follow(ctx); err != nil {
			return err
		}
		orphans, err := r.trace(ctx, journal.Open(c.request.destroy))
		if err != nil {
			return err
		}
		matches, _, unwanted := recovery.Pair(orphans, r.plan.Wants)
		if err := c.takeBack(ctx, r, matches); err != nil {
			return err
		}
		if !r.mayRevealMore(matches) {
			return errors.Join(c.dispose(ctx, r, unwanted), journal.Settle(r.state.objects))
		}
	}
}

// settleJournal returns the part of the journal that the state lacks, or nil if
// there is no journal or the state cannot be read.
func (s *session) settleJournal(ctx context.Context, stateFile string) (*recovery.Journal, error) {
	project, err := owner.OpenProject(".")
	if err != nil {
		return nil, err
	}
	journal, err := recovery.ReadJournal(project, stateFile)
	if err != nil || journal.IsEmpty() {
		return nil, err
	}
	state, err := s.readStored(ctx, stateFile)
	if err != nil {
		return nil, nil //nolint:nilerr // the engine says it better
	}
	if err := journal.Settle(state.objects); err != nil {
		return nil, err
	}
	return journal, nil
}

// follow finds out whether a URL that no provider block has any more was another way
// to a hypervisor that one has, such as a second node of its cluster.
func (r *rescue) follow(ctx context.Context) error {
	urls := r.urls()
	known := slices.Clone(urls)
	for _, e := range r.journal.Open(false) {
		for _, url := range urls {
			if !e.IsMarked() || slices.Contains(known, e.URL) {
				break
			}
			driver, err := r.hosts.open(url)
			if err != nil {
				continue
			}
			// A failure proves nothing, and the entry's own URL is tried next.
			if o, _ := r.journal.Trace(ctx, driver, e); o != nil {
				if err := r.journal.Readdress(e.URL, url); err != nil {
					return err
				}
				known = append(known, e.URL)
			}
		}
	}
	return nil
}

// trace returns the whole objects that entries lead to. It removes debris.
func (r *rescue) trace(ctx context.Context, entries []owner.Entry) (orphans []*recovery.Orphan, _ error) {
	// A half-made machine may hold on to a half-made image.
	slices.SortStableFunc(entries, byDependence)
	for _, e := range entries {
		o, err := r.traceOne(ctx, e)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			r.notify("", fmt.Sprintf("cannot tell what became of the %s %q that this project started on %s: %v", e.What, e.Name, e.URL, err))
		case o != nil:
			orphans = append(orphans, o)
		case e.What != owner.Change || !slices.ContainsFunc(orphans, func(o *recovery.Orphan) bool { return e.Describes(o.Object) }):
			if err := r.journal.Forget(e); err != nil {
				return nil, err
			}
		}
	}
	return orphans, nil
}

// byDependence puts what uses something before it.
func byDependence(a, b owner.Entry) int {
	order := []string{owner.Machine, owner.Change, owner.Volume, owner.Network, owner.Upload, owner.Image}
	return slices.Index(order, a.What) - slices.Index(order, b.What)
}

func (r *rescue) traceOne(ctx context.Context, e owner.Entry) (*recovery.Orphan, error) {
	driver, err := r.hosts.open(e.URL)
	if err != nil {
		return nil, err
	} else if e.What == owner.Upload {
		return nil, driver.DiscardUpload(ctx, e)
	}
	o, err := r.journal.Trace(ctx, driver, e)
	if o == nil || !o.IsDebris() {
		return o, err
	}
	err = o.Delete(ctx, driver)
	r.sink().Finish(o.Name, "removed, as an earlier apply left it half made or half deleted", err == nil)
	return nil, err
}

func (c *change) takeBack(ctx context.Context, r *rescue, matches []recovery.Match) error {
	if len(matches) == 0 {
		return nil
	}
	c.notify("", fmt.Sprintf("the state lacks %s that this project made. guestform brings such things back before it plans.", wording.Count(len(matches), "object")))
	if err := r.importAll(ctx, matches); err != nil {
		return err
	}
	for _, m := range matches {
		c.sink().Finish(m.Want.Address, "recovered "+m.Orphan.String(), true)
		if !m.Orphan.Lost {
			c.recovered = append(c.recovered, m.Want.Address)
		}
	}
	return nil
}

// dispose deletes the orphans that an interrupted apply made and the files no longer
// want, as it would if they had reached the state. The others were let go on purpose.
func (c *change) dispose(ctx context.Context, r *rescue, unwanted []*recovery.Orphan) error {
	if len(unwanted) == 0 || len(c.flags.Only(targeting()...)) > 0 {
		return nil
	}
	plan := r.plan
	if c.request.destroy {
		// A destroy imports nothing.
		plan.Imports = nil
	}
	removed, err := recovery.Removed(c.project.Dir)
	if err != nil {
		return err
	}
	for _, source := range dialects.Sources() {
		if slices.ContainsFunc(removed, func(sort string) bool { return r.guestType(source, sort) != nil }) {
			removed = append(removed, owner.Machine)
		}
	}
	var doomed, spared []*recovery.Orphan
	for _, o := range unwanted {
		switch plan.Fate(o, r.state.objects, removed) {
		case recovery.Doomed:
			doomed = append(doomed, o)
		case recovery.Spared:
			spared = append(spared, o)
		case recovery.Undecided:
			c.notify("", fmt.Sprintf("the state lacks %s on %s. It is left alone, since a resource with another URL, or a name "+
				"that is not known yet, may be meant for it.", o, o.URL))
		case recovery.Held:
			err = errors.Join(err, r.journal.Release(o.Entry))
		}
	}
	if err != nil {
		return err
	}
	if agreed, err := c.agreeToDelete(ctx, doomed); err != nil {
		return err
	} else if !agreed {
		doomed, spared = nil, append(spared, doomed...)
	}
	for _, o := range doomed {
		if err := o.Delete(ctx, r.hosts.drivers[o.URL]); err != nil {
			return fmt.Errorf("cannot delete %s, which an interrupted apply left on %s: %w", o, o.URL, err)
		}
		c.sink().Finish(cmp.Or(o.Name, o.String()), "deleted", true)
		if err := r.journal.Forget(o.Entry); err != nil {
			return err
		}
	}
	for _, o := range spared {
		if o.What != owner.Image {
			c.notify("", fmt.Sprintf("%s on %s is in neither the state nor the files, and is left alone. "+
				"To manage it again, declare it and run `%s recover`.", o, o.URL, c.invocation()))
		}
		if err := r.journal.Release(o.Entry); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) agreeToDelete(ctx context.Context, doomed []*recovery.Orphan) (bool, error) {
	if len(doomed) == 0 {
		return true, nil
	}
	list := "An interrupted apply made these, or was deleting them. The state lacks them, and no resource matches them:\n"
	for _, o := range doomed {
		var disks []string
		for _, disk := range o.Disks {
			disks = append(disks, fmt.Sprintf("disk %q (%s)", disk.Name, disk.Size))
		}
		list += strings.TrimSuffix(fmt.Sprintf("\n  %s on %s, with %s", o, o.URL, strings.Join(disks, ", ")), ", with ")
	}
	fmt.Fprintf(c.Stderr, "%s\n\n", list)
	return c.agree(ctx, "deleting them", "Delete them, for good? Otherwise they stay, unmanaged.")
}
