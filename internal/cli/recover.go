package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/recovery"
	"github.com/guestform/guestform/internal/wording"
)

const recoverHelp = `Rebuild a lost state from the markers on the hypervisor.

It matches what this project and workspace made to the resources that the state lacks,
shows the matches, and asks before it imports them. It changes nothing on the hypervisor.

Usage:
  guestform recover [flags]

Flags:
  -auto-approve                 do not ask
  -var, -var-file, -target, -state, -input, -lock, -lock-timeout, -no-color
                                as for plan`

func (a *app) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover", Short: "Rebuild a lost state from the markers on the guests", DisableFlagParsing: true, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.ContainsFunc(args, isHelp) {
				return cmd.Help()
			}
			args, err := a.takeUpstream(args)
			if err != nil {
				return err
			}
			r, err := parseRecover(args)
			if err != nil {
				return err
			}
			return a.withChange(cmd.Context(), r, (*change).recover)
		},
	}
	cmd.SetHelpFunc(func(*cobra.Command, []string) { fmt.Fprintln(a.Stdout, recoverHelp) })
	return cmd
}

func parseRecover(args []string) (request, error) {
	flags, operands, err := engine.ParseArgs("recover", args)
	if err != nil {
		return request{}, err
	} else if len(operands) > 0 {
		return request{}, fmt.Errorf("recover does not take the argument %q. To recover one resource, write -target=ADDRESS", operands[0])
	}
	known := append(targeting(), "auto-approve", "var", "var-file", "state", "input", "lock", "lock-timeout", "no-color", "parallelism")
	if others := flags.Without(known...); len(others) > 0 {
		return request{}, fmt.Errorf("recover has no flag -%s. See `guestform recover -help`", others[0].Name)
	}
	r := request{command: "recover", flags: flags}
	if r.autoApprove, err = flags.Switch("auto-approve", false); err == nil {
		r.input, err = mayAsk(flags)
	}
	return r, err
}

// recover imports what the markers show to be the project's. It goes round again if
// an import tells the engine more names.
func (c *change) recover(ctx context.Context) error {
	journal, err := recovery.ReadJournal(c.project, c.flags.Value("state"))
	if err != nil {
		return err
	}
	r, err := c.openRescue(ctx, journal)
	if err != nil {
		return err
	}
	defer r.close()
	for total := 0; ; {
		if err := r.survey(ctx); err != nil {
			return err
		}
		found, err := r.search(ctx)
		if err != nil {
			return err
		}
		matches, doubtful, unwanted := recovery.Pair(found.Orphans, r.plan.Wants)
		if len(matches) > 0 {
			if err := c.agreeToRecover(ctx, matches); err != nil {
				return err
			}
			if err := r.importAll(ctx, matches); err != nil {
				return err
			}
		}
		if total += len(matches); !r.mayRevealMore(matches) {
			c.reportRecovery(total, len(r.plan.Wants)-len(matches), found.Refusals, doubtful, unwanted)
			return nil
		}
	}
}

// search looks on every hypervisor where the plan would create something.
func (r *rescue) search(ctx context.Context) (all recovery.Findings, _ error) {
	var searched []string
	for _, w := range r.plan.Wants {
		if w.URL == "" || slices.Contains(searched, w.URL) {
			continue
		}
		searched = append(searched, w.URL)
		driver, err := r.hosts.open(w.URL)
		if err != nil {
			return all, err
		}
		there := slices.DeleteFunc(slices.Clone(r.plan.Wants), func(other recovery.Want) bool { return other.URL != w.URL })
		found, err := r.journal.Search(ctx, driver, there, slices.Concat(r.state.objects, r.plan.Imports))
		if err != nil {
			return all, fmt.Errorf("cannot search %s: %w", w.URL, err)
		}
		all.Orphans, all.Refusals = append(all.Orphans, found.Orphans...), append(all.Refusals, found.Refusals...)
	}
	return all, nil
}

func (c *change) agreeToRecover(ctx context.Context, matches []recovery.Match) error {
	fmt.Fprintf(c.Stdout, "The state of workspace %q lacks these, which this project made:\n\n", c.project.Workspace)
	rows := [][]string{{"RESOURCE", "NAME", "ID", "NODE", "URL"}}
	for _, m := range matches {
		rows = append(rows, []string{m.Want.Address, m.Want.Name, m.Orphan.PublicID, m.Orphan.Node, m.Orphan.URL})
	}
	writeTable(c.Stdout, rows)
	return c.insist(ctx, "the recovery", "\nBring them into the state? If this folder is a copy of another project, they are that one's.", "Recovery cancelled.")
}

func (c *change) reportRecovery(recovered, missing int, refusals []string, doubtful, unwanted []*recovery.Orphan) {
	for _, refusal := range refusals {
		c.notify("", "not taken: "+refusal)
	}
	for _, o := range doubtful {
		c.notify("", fmt.Sprintf("not taken: %s (%s) shares its name with another object or resource. Choose with: %s import ADDRESS %s", o, o.PublicID, c.invocation(), o.PublicID))
	}
	for _, o := range unwanted {
		if o.What == owner.Machine && len(c.flags.Only(targeting()...)) == 0 {
			c.notify("", fmt.Sprintf("not taken: %s (%s) is this project's, and no resource that the state lacks has its name. "+
				"If it was renamed, take it with: %s import ADDRESS %[2]s", o, o.PublicID, c.invocation()))
		}
	}
	switch {
	case recovered > 0:
		fmt.Fprintf(c.Stdout, "\nRecovered %s.\n", wording.Count(recovered, "resource"))
	case missing == 0:
		fmt.Fprintln(c.Stdout, "There is nothing to recover: the state has every guestform resource of the files.")
	default:
		fmt.Fprintln(c.Stdout, "Nothing was recovered.")
	}
	if missing > 0 {
		fmt.Fprintf(c.Stdout, "The state still lacks %s, which an apply would create.\n", wording.Count(missing, "guestform resource"))
	}
	if recovered > 0 {
		fmt.Fprintf(c.Stdout, "Check with `%s plan`: the resources of other providers are not recovered.\n", c.invocation())
	}
}
