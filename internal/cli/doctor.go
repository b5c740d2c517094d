package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/doctor"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
)

func (a *app) doctorCommand() *cobra.Command {
	opts := doctor.Options{Dir: "."}
	var asJSON bool
	var variables engine.Flags
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check the project's files and its hypervisors, and say how to mend them",
		Long: "Check the project's files and its hypervisors, and say how to mend them.\n" +
			"It reads projects for bpg/proxmox, Telmate/proxmox and dmacvicar/libvirt too.\n" +
			"It changes nothing, and exits with 1 only if it finds an error.",
		Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions, SuggestFor: []string{"check", "lint", "diagnose"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := variablesOfPlan(variables)
			if err != nil {
				return err
			}
			opts.Origin, opts.Inputs = a.origin, projectInputs(all)
			report, err := doctor.Examine(cmd.Context(), opts)
			if err != nil {
				return err
			}
			if asJSON {
				err = writeJSON(a.Stdout, report)
			} else {
				writeReport(a.Stdout, report)
			}
			if err == nil && report.Count(doctor.Error) > 0 {
				return engine.ExitError{Code: 1}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.Offline, "offline", false, "check only the files: needs no init, engine or network")
	flags.BoolVar(&asJSON, "json", false, "write {findings: [{severity, code, file, line, message, fix}]}")
	addVariableFlags(cmd, &variables)
	return cmd
}

// addVariableFlags collects -var and -var-file in the order that they are given.
func addVariableFlags(cmd *cobra.Command, given *engine.Flags) {
	for name, usage := range map[string]string{"var": "set a variable, as `NAME=VALUE`", "var-file": "read variables from `FILE`"} {
		cmd.Flags().Func(name, usage, func(value string) error {
			*given = append(*given, engine.Flag{Name: name, Value: value, HasValue: true})
			return nil
		})
	}
}

// variablesOfPlan puts first what a plan would get from TF_CLI_ARGS.
func variablesOfPlan(given engine.Flags) (engine.Flags, error) {
	inherited, _, err := engine.ParseArgs("plan", nil)
	return append(inherited.Only("var", "var-file"), given...), err
}

func projectInputs(variables engine.Flags) (inputs []project.Input) {
	for _, flag := range variables {
		if flag.Name == "var" {
			inputs = append(inputs, project.Input{Assignment: flag.Value})
		} else {
			inputs = append(inputs, project.Input{File: flag.Value})
		}
	}
	return inputs
}

func writeReport(out io.Writer, report doctor.Report) {
	for _, f := range report.Findings {
		if f.File != "" {
			fmt.Fprintf(out, "%s:%d: ", f.File, f.Line)
		}
		fmt.Fprintf(out, "%s: %s [%s]\n  Fix: %s\n\n", f.Severity, f.Message, f.Code, f.Fix)
	}
	fmt.Fprintf(out, "Checked %s.\n", strings.Join(report.Checked, "; "))
	if len(report.Findings) == 0 {
		fmt.Fprintln(out, "No problems found.")
		return
	}
	fmt.Fprintf(out, "Errors: %d. Warnings: %d. Notes: %d.\n", report.Count(doctor.Error), report.Count(doctor.Warning), report.Count(doctor.Info))
}
