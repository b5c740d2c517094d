package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
)

// allowDataLoss is guestform's own flag, which the engine never sees.
const allowDataLoss = "allow-data-loss"

// request is a plan, apply or destroy as the user asked for it.
type request struct {
	command string
	flags   engine.Flags
	// planFile is the saved plan to apply, if one was named.
	planFile string
	// playbooks are run after the apply.
	playbooks []string

	allowDataLoss, autoApprove, destroy, detailedExit, input, json bool
}

func (a *app) changeCommand(name, summary string) *cobra.Command {
	flags := "\n  -" + upstreamFlag + "         Use the real bpg/proxmox or Telmate/proxmox, in place of guestform's own.\n"
	if name == "apply" {
		flags += "  -" + allowDataLoss + "  Let -auto-approve replace a machine or volume, and lose its data.\n" +
			"  -" + playbookFlag + "=FILE    Run this Ansible playbook once every machine is ready, and exit as it does.\n"
	}
	flags += "\nIts other flags and its exit codes are the engine's:"
	cmd := &cobra.Command{
		Use: name, Short: summary, DisableFlagParsing: true, ValidArgsFunction: completeEngineFlags,
		Long: "guestform " + name + ": " + summary + ".\n\n" +
			"It runs init when that is needed, and checks the whole plan before any change.\n" + flags,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.ContainsFunc(args, isHelp) {
				return cmd.Help()
			}
			args, err := a.takeUpstream(args)
			if err != nil {
				return err
			}
			r, err := parseRequest(name, args)
			if err == nil {
				err = a.runChange(cmd.Context(), r)
			}
			if errors.Is(err, context.Canceled) {
				// The engines exit with 1 when they are interrupted.
				err = errors.New("interrupted; nothing was changed")
			}
			if err != nil && r.json && !errors.As(err, &engine.ExitError{}) {
				return reportAsJSON(a.Stdout, err)
			}
			return err
		},
	}
	cmd.SetHelpFunc(func(cmd *cobra.Command, _ []string) { a.engineHelp(cmd) })
	return cmd
}

func parseRequest(command string, args []string) (request, error) {
	flags, operands, err := engine.ParseArgs(command, args)
	if err != nil {
		return request{}, err
	}
	if os.Getenv("NO_COLOR") != "" {
		flags = append(flags, engine.Flag{Name: "no-color"})
	}
	r := request{command: command, flags: flags}
	errs := make([]error, 6)
	r.autoApprove, errs[0] = flags.Switch("auto-approve", false)
	r.destroy, errs[1] = flags.Switch("destroy", command == "destroy")
	r.detailedExit, errs[2] = flags.Switch("detailed-exitcode", false)
	r.json, errs[3] = flags.Switch("json", false)
	r.input, errs[4] = mayAsk(flags)
	r.allowDataLoss, errs[5] = flags.Switch(allowDataLoss, false)
	if err := collect(errs); err != nil {
		return r, err
	}
	if command != "apply" && len(flags.Only(allowDataLoss)) > 0 {
		return r, fmt.Errorf("-%s is a flag of apply, and %s never needs it: leave it out", allowDataLoss, command)
	}
	for _, flag := range flags.Only(playbookFlag) {
		r.playbooks = append(r.playbooks, flag.Value)
	}
	r.flags, r.input = flags.Without(allowDataLoss, playbookFlag), r.input && !r.json
	if command == "apply" && len(operands) > 0 {
		r.planFile, operands = operands[0], operands[1:]
	}
	if len(operands) > 0 {
		return r, fmt.Errorf("%s does not take the argument %q. To choose a folder, write `guestform -chdir=DIR %[1]s`; "+
			"to choose a resource, -target=ADDRESS", command, operands[0])
	}
	return r, r.validate()
}

// validate refuses what the engine would, had it been given the whole request.
func (r request) validate() error {
	if misplaced := r.flags.Only("out", "detailed-exitcode", "generate-config-out"); r.command != "plan" && len(misplaced) > 0 {
		return fmt.Errorf("-%s is a flag of plan, not of %s: use it with `guestform plan`", misplaced[0].Name, r.command)
	}
	if misplaced := r.flags.Only("chdir"); len(misplaced) > 0 {
		return fmt.Errorf("-chdir goes before the command: write `guestform -chdir=DIR %s`", r.command)
	}
	if r.command == "destroy" && len(r.flags.Only("destroy")) > 0 {
		return errors.New("destroy does not take -destroy: leave it out")
	}
	if r.command != "plan" && r.planFile == "" && r.json && !r.autoApprove {
		return errors.New("-json leaves no way to ask for approval: add -auto-approve, or apply a saved plan")
	}
	if len(r.playbooks) > 0 && (r.command != "apply" || r.destroy) {
		return fmt.Errorf("-%s runs after an apply that leaves machines: use `guestform apply -%[1]s=FILE`, or `guestform ansible FILE`", playbookFlag)
	} else if err := checkPlaybooks(r.playbooks); err != nil {
		return err
	}
	if r.planFile != "" {
		if info, err := os.Stat(r.planFile); err != nil {
			return fmt.Errorf("cannot read the plan file %s: %w. Make one with `guestform plan -out=%[1]s`", r.planFile, errors.Unwrap(err))
		} else if info.IsDir() {
			return fmt.Errorf("%s is a folder, not a plan file: write `guestform -chdir=%[1]s apply`", r.planFile)
		}
	}
	return nil
}

// applyOnly names the flags that apply takes and plan does not.
func applyOnly() []string {
	return []string{"auto-approve", "backup", "state-out", "suppress-forget-errors"}
}

// planArgs returns the command that saves the plan as file. Flags that guestform
// does not know go here, where the engine can refuse them before any change.
func (r request) planArgs(file string) []string {
	flags := r.flags.Without("out", "detailed-exitcode")
	if r.command != "plan" {
		flags = flags.Without(applyOnly()...)
	}
	if r.command == "destroy" {
		flags = append(flags, engine.Flag{Name: "destroy"})
	}
	return slices.Concat([]string{"plan"}, flags.Args(), []string{"-detailed-exitcode", "-out=" + file})
}

// applyArgs returns the command that applies file. Older engines refuse
// variables beside a saved plan, so they are repeated only when needed.
func (r request) applyArgs(file string, repeatVariables bool) []string {
	flags := r.flags
	if r.planFile == "" {
		names := append(applyOnly(), "compact-warnings", "concise", "consolidate-errors", "consolidate-warnings", "deprecation",
			"input", "json", "json-into", "lock", "lock-timeout", "no-color", "parallelism", "show-sensitive", "state")
		if repeatVariables {
			names = append(names, "var", "var-file")
		}
		flags = flags.Only(names...)
	}
	return slices.Concat([]string{"apply"}, flags.Args(), []string{file})
}
