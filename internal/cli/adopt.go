package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/adopt"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
)

func (a *app) adoptCommand() *cobra.Command {
	var r adopt.Request
	var variables engine.Flags
	cmd := &cobra.Command{
		Use: "adopt [NAME...]", Short: "Write the configuration for guests that were made elsewhere",
		Long: "Write resources and import blocks for guests made by hand or by another provider, so that the\n" +
			"next plan only imports. NAME is a name or an id; without any, every guest that is free is taken.\n" +
			"It changes only the project's files: no guest, and not the state.",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			r.Names = names
			return a.adopt(cmd.Context(), r, variables)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&r.FromState, "from-state", false, "take over the bpg, Telmate or libvirt guests in the state, and retire their resources")
	flags.StringVar(&r.URL, "url", "", "the hypervisor's `address`, in place of the project's")
	flags.StringVar(&r.StateFile, "state", "", "read this state `file`, not the project's own")
	addVariableFlags(cmd, &variables)
	return cmd
}

func (a *app) adopt(ctx context.Context, r adopt.Request, variables engine.Flags) error {
	scratch, err := os.MkdirTemp("", "guestform-adopt-")
	if err != nil {
		return fmt.Errorf("the temporary folder must be writable: %w", err)
	}
	defer os.RemoveAll(scratch)
	if variables, err = variablesOfPlan(variables); err != nil {
		return err
	}
	if variables, err = copyPipedVarFiles(variables, scratch); err != nil {
		return err
	}
	s, err := a.openSession(ctx, variables)
	if err != nil {
		return err
	}
	defer s.close()
	if r.Project, err = owner.OpenProject("."); err != nil {
		return err
	}
	r.Engine, r.Open, r.Variables = s.Engine, a.Open, projectInputs(variables)
	r.PullState = func(ctx context.Context) ([]byte, error) { return s.capture(ctx, []string{"state", "pull"}) }
	result, err := adopt.Run(ctx, r)
	if several, is := err.(interface{ Unwrap() []error }); is { //nolint:errorlint // only a list at the top is split
		return collect(several.Unwrap())
	} else if err != nil {
		return err
	}
	a.reportAdoption(result)
	return nil
}

func (a *app) reportAdoption(r adopt.Result) {
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(a.Stdout, "%s:\n  %s\n\n", title, strings.Join(lines, "\n  "))
		}
	}
	remarks := func(title string, all []adopt.Remark) {
		var lines []string
		for _, remark := range all {
			lines = append(lines, remark.Subject+": "+remark.Text)
		}
		section(title, lines)
	}
	remarks("To import", r.Adopted)
	section("To forget, and not destroy", r.Forgotten)
	remarks("Left out", r.LeftOut)
	remarks("References, at their lines before the edit", r.Rewritten)
	section("Notes", r.Notes)
	remarks("To do before the next plan", r.Left)
	if len(r.Created)+len(r.Edited) == 0 {
		fmt.Fprintln(a.Stdout, "There is nothing to adopt, and no file was changed.")
		return
	}
	if len(r.Created) > 0 {
		fmt.Fprintf(a.Stdout, "Wrote %s.\n", strings.Join(r.Created, ", "))
	}
	if len(r.Edited) > 0 {
		fmt.Fprintf(a.Stdout, "Edited %s. The originals are in %s.\n", strings.Join(r.Edited, ", "), r.Backup)
	}
	fmt.Fprintf(a.Stdout, "Next, run `%s apply`, and check that its plan adds, changes and destroys nothing.\n", a.invocation())
}
