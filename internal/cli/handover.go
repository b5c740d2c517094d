package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/wording"
)

// handOver ends an apply that succeeded: it lists the machines, and runs the playbooks.
func (c *change) handOver(ctx context.Context, stateFile string) error {
	r := c.request
	if r.json && len(r.playbooks) == 0 {
		return nil
	}
	f, err := c.loadFleet(ctx, stateFile)
	var views []view
	if err == nil {
		defer f.close()
		views = f.survey(ctx, f.members)
	}
	switch err = cmp.Or(ctx.Err(), err); {
	case err != nil && len(r.playbooks) > 0:
		// Not wrapped, as an interrupt here does not mean that nothing was changed.
		return errors.New("the apply succeeded, but the playbook was not run: " + err.Error())
	case err != nil && ctx.Err() == nil:
		c.notify("", fmt.Sprintf("the %s succeeded, but the machines cannot be listed: %v", r.command, err))
	case err == nil && !r.json && len(views) > 0:
		c.summarize(f, views, stateFile)
	}
	if len(r.playbooks) == 0 {
		return nil
	}
	if err = c.configure(ctx, f, views); ctx.Err() != nil {
		return errors.New("interrupted; the apply succeeded, but the playbook did not finish")
	}
	return err
}

// summarize shows the machines and the way in to one of them.
func (c *change) summarize(f *fleet, views []view, stateFile string) {
	fmt.Fprintln(c.Stdout)
	c.printTable(views)
	if i := slices.IndexFunc(views, view.reachable); i >= 0 {
		command := c.invocation() + " ssh "
		if stateFile != "" {
			command += "-state=" + wording.ShellWord(stateFile) + " "
		}
		fmt.Fprintf(c.Stdout, "\nLog in with: %s%s\n", command, f.handle(views[i].member))
	}
}
