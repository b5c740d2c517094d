package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
)

// engineCommands are the engines' commands that guestform adds nothing to. One
// without a summary is left out of the help.
func (a *app) engineCommands() []*cobra.Command {
	var commands []*cobra.Command
	for _, c := range [][2]string{
		{"init", "Install modules and providers, and set up the backend"},
		{"validate", "Check the files without contacting a hypervisor"},
		{"fmt", "Lay the files out in the standard style"},
		{"output", "Show output values"},
		{"show", "Show the state or a saved plan"},
		{"import", "Bring an existing object into the state"},
		{"state", "List, move and remove what is in the state"},
		{"workspace", "List, select and make workspaces"},
		{"console", "Evaluate expressions"},
		{"test", "Run the project's tests"},
		{"force-unlock"}, {"get"}, {"graph"}, {"login"}, {"logout"}, {"metadata"}, {"modules"},
		{"providers"}, {"query"}, {"refresh"}, {"stacks"}, {"taint"}, {"untaint"}, {"env"},
	} {
		cmd := &cobra.Command{
			Use: c[0], Short: c[1], Hidden: c[1] == "", DisableFlagParsing: true,
			RunE: func(cmd *cobra.Command, args []string) error { return a.passOn(cmd.Context(), c[0], args) },
		}
		cmd.SetHelpFunc(func(cmd *cobra.Command, _ []string) { a.engineHelp(cmd) })
		commands = append(commands, cmd)
	}
	return commands
}

// engineHelp shows a command's own description and then the engine's.
func (a *app) engineHelp(cmd *cobra.Command) {
	if cmd.Long != "" {
		fmt.Fprintf(a.Stdout, "%s\n\n", cmd.Long)
	}
	if _, err := engine.Find(a.origin); err != nil {
		fmt.Fprintf(a.Stdout, "The engine describes the flags of %s, but %v.\n", cmd.Name(), err)
	} else if err := a.passOn(cmd.Root().Context(), cmd.Name(), []string{"-help"}); err != nil {
		fmt.Fprintf(a.Stderr, "Error: the engine gave no help for %s: %v\n", cmd.Name(), err)
	}
}

// unknownCommand corrects a likely typo. Anything else may be new to the engine.
func (a *app) unknownCommand(ctx context.Context, root *cobra.Command, args []string) error {
	for _, cmd := range root.Commands() {
		cmd.Hidden = false
	}
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		slices.Sort(near)
		return fmt.Errorf("there is no command %q. Did you mean %s? `guestform -help` lists the commands",
			args[0], strings.Join(slices.Compact(near), " or "))
	}
	return a.passOn(ctx, args[0], args[1:])
}

// passOn runs an engine's command as typed, with the terminal and our providers.
func (a *app) passOn(ctx context.Context, name string, args []string) error {
	args, err := a.takeUpstream(args)
	if err != nil {
		return err
	}
	// The flags only steer an init. The engine is the judge of what is valid.
	flags, operands, _ := engine.ParseArgs(name, args)
	a.strict = slices.Contains([]string{"validate", "import", "refresh", "show", "console", "graph", "test"}, name) && !slices.ContainsFunc(args, isHelp)
	if name == "show" && len(operands) == 1 {
		a.followSavedPlan(operands[0])
	}
	s, err := a.openSession(ctx, flags)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.refusal(); err != nil {
		return err
	}
	if name == "state" && slices.ContainsFunc(operands, func(word string) bool { return word == "rm" || word == "mv" || word == "push" }) {
		// What leaves the state now was not lost by an interrupted apply.
		if _, err := s.settleJournal(ctx, flags.Value("state")); err != nil {
			return err
		} else if _, err := s.settleClaims(ctx, flags.Value("state")); err != nil {
			return err
		}
	}
	command := engine.Command{Args: append([]string{name}, args...), Stdin: a.Stdin, Stdout: a.Stdout, Stderr: a.Stderr}
	inStdout, _ := flags.Switch("json", false)
	switch name {
	case "validate":
		return s.RunInitialized(ctx, command, inStdout, s.initializer("-backend=false"))
	case "import", "refresh", "output", "show", "state", "console", "graph", "taint", "untaint", "test":
		// "state push -" could not read its input a second time.
		if !slices.Contains(operands, "-") {
			return s.RunInitialized(ctx, command, inStdout && name == "test", s.initializer())
		}
	}
	return s.Run(ctx, command)
}
