package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func isHelp(arg string) bool { return arg == "-h" || arg == "-help" || arg == "--help" }

func isCompletion(arg string) bool {
	return arg == cobra.ShellCompRequestCmd || arg == cobra.ShellCompNoDescRequestCmd
}

// takeChdir acts on a -chdir before the command, and returns the other arguments.
func (a *app) takeChdir(args []string) ([]string, error) {
	var err error
	if a.origin, err = os.Getwd(); err != nil {
		return nil, fmt.Errorf("the current folder cannot be used (%w): cd to one that exists", err)
	}
	at := 0
	if len(args) > 2 && isCompletion(args[0]) {
		at = 1
	}
	if len(args) <= at {
		return args, nil
	}
	name, dir, joined := strings.Cut(args[at], "=")
	if name != "-chdir" && name != "--chdir" {
		return args, nil
	}
	end := at + 1
	if !joined && end < len(args) {
		dir, end = args[end], end+1
	}
	if dir == "" {
		return nil, errors.New("-chdir needs a folder: write -chdir=DIR")
	}
	if err := os.Chdir(dir); err != nil {
		return nil, fmt.Errorf("-chdir cannot enter %s: %w. Name the folder that holds the project's .tf files", dir, errors.Unwrap(err))
	}
	a.chdir = dir
	return slices.Concat(args[:at], args[end:]), nil
}

// commandFollows marks a command whose arguments after the first belong to another program.
const commandFollows = "command-follows"

// doubleDashes respells -flag as --flag, the only long form that cobra knows.
func doubleDashes(root *cobra.Command, args []string) []string {
	out := append([]string{}, args...)
	cmd := root
	for i := 0; i < len(out) && out[i] != "--" && !cmd.DisableFlagParsing; i++ {
		if !strings.HasPrefix(out[i], "-") {
			if sub := slices.IndexFunc(cmd.Commands(), func(c *cobra.Command) bool { return c.Name() == out[i] || c.HasAlias(out[i]) }); sub >= 0 {
				cmd = cmd.Commands()[sub]
			} else if cmd.Annotations[commandFollows] != "" {
				break
			}
			continue
		}
		name, _, joined := strings.Cut(strings.TrimLeft(out[i], "-"), "=")
		if len(name) > 1 && out[i][1] != '-' {
			out[i] = "-" + out[i]
		}
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.NoOptDefVal == "" && !joined {
			i++
		}
	}
	return out
}

// unlimited is the upper bound of a command that takes any number of arguments.
const unlimited = -1

// arity accepts from least to most arguments, and otherwise shows the usage.
func arity(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing. Usage: %s", cmd.UseLine())
		case most != unlimited && len(args) > most:
			return fmt.Errorf("%q is one argument too many. Usage: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}
