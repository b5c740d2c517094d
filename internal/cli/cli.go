// Package cli is the guestform command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/cli/display"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/wording"
)

// Program is what the commands are built on.
type Program struct {
	Version        string
	Stdin          *os.File
	Stdout, Stderr io.Writer

	// Native returns the native provider.
	Native func(hosting.Options) engine.Provider
	// Open returns the driver of a hypervisor.
	Open func(hypervisor.Config) (machine.Driver, error)
	// Wait returns when a started machine meets cond.
	Wait func(ctx context.Context, driver machine.Driver, project owner.Project, id string, cond machine.Condition, sink progress.Sink) ([]machine.Note, error)
}

// app is one run of the program.
type app struct {
	Program
	display *display.Display
	// origin is where the program started, and chdir the way from there to the project.
	origin, chdir string
	// unchecked says that the engine's ordinary plan will not be applied.
	unchecked bool
	// upstream leaves other providers' resources to those providers.
	upstream bool
	// strict says that the command needs their schemas, so it says who serves them, and refuses what we lack.
	strict bool
	// recovery is what the provider is told, and tells, for the sake of interrupted runs.
	recovery hosting.Recovery
}

// exitInterrupted is the code that a shell gives a program ended by Ctrl-C.
const exitInterrupted = 130

// Run runs the command line args and returns the exit code.
func (p Program) Run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second interrupt ends the program, unless an engine is there to take it.
	context.AfterFunc(ctx, stop)

	a := &app{Program: p, display: display.New(p.Stderr)}
	err := a.dispatch(ctx, args)
	var exit engine.ExitError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return exit.Code
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintln(p.Stderr, "Interrupted.")
		return exitInterrupted
	}
	for _, fault := range faults(err) {
		fmt.Fprintf(p.Stderr, "Error: %v\n", fault)
	}
	return 1
}

// faultList is several errors that are each reported in their own right.
type faultList []error

func (l faultList) Error() string   { return errors.Join(l...).Error() }
func (l faultList) Unwrap() []error { return l }

// collect returns the errors that are not nil as a faultList, or nil.
func collect(errs []error) error {
	var list faultList
	for _, err := range errs {
		if err != nil {
			list = append(list, err)
		}
	}
	if list == nil {
		return nil
	}
	return list
}

func faults(err error) []error {
	var list faultList
	if errors.As(err, &list) {
		return list
	}
	return []error{err}
}

func (a *app) dispatch(ctx context.Context, args []string) error {
	args, err := a.takeChdir(args)
	if err != nil {
		return err
	}
	if a.upstream, err = upstreamByDefault(); err != nil {
		return err
	}
	root := a.rootCommand()
	if len(args) > 0 {
		switch name := args[0]; {
		case name == "-v" || name == "-version" || name == "--version":
			args = append([]string{"version"}, args[1:]...)
		case isInventoryCall(name):
			args = append([]string{"inventory"}, args...)
		case isHelp(name):
			args = append([]string{"help"}, args[1:]...)
		case strings.HasPrefix(name, "-"):
			return fmt.Errorf("%s comes before any command, where only -chdir=DIR may: write `guestform COMMAND %s`", name, name)
		}
	}
	if len(args) > 0 && !isCompletion(args[0]) {
		if _, _, err := root.Find(args[:1]); err != nil {
			return a.unknownCommand(ctx, root, args)
		}
	}
	root.SetArgs(doubleDashes(root, args))
	return root.ExecuteContext(ctx)
}

// The groups of commands in the help.
const (
	groupProject  = "project"
	groupMachines = "machines"
	groupEngine   = "engine"
)

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "guestform",
		Long: "guestform turns a few lines of HCL into machines that you can SSH into.\n" +
			"It runs OpenTofu or Terraform for you, and takes their commands and flags.\n\n" +
			"Put -chdir=DIR before a command to run it in another folder.",
		SilenceErrors: true, SilenceUsage: true, SuggestionsMinimumDistance: 2,
	}
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.Contains(err.Error(), "chdir") {
			return fmt.Errorf("-chdir goes before the command: write `guestform -chdir=DIR %s`", strings.TrimPrefix(cmd.CommandPath(), "guestform "))
		}
		return fmt.Errorf("%w. See `%s -help`", err, cmd.CommandPath())
	})
	add := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = id
			root.AddCommand(cmd)
		}
	}
	add(groupProject, "Project:", a.newCommand(),
		a.changeCommand("plan", "Show and check what apply would change"),
		a.changeCommand("apply", "Create and change machines to match the files"),
		a.changeCommand("destroy", "Delete everything that the project made"),
		a.doctorCommand(), a.recoverCommand(), a.adoptCommand())
	add(groupMachines, "Machines:", a.lsCommand(), a.sshCommand(), a.sshConfigCommand(), a.logsCommand(),
		a.attachCommand(), a.startCommand(), a.stopCommand(), a.restartCommand(),
		a.inventoryCommand(), a.ansibleCommand(), a.mapCommand())
	add(groupEngine, "Passed on to the engine:", a.engineCommands()...)
	root.AddCommand(a.imageCommand(), a.proxmoxCommand(), a.installCommand(), a.versionCommand())
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	return root
}

func (a *app) sink() progress.Sink { return a.display.Send }

// notify tells the user something once.
func (a *app) notify(subject, text string) {
	a.display.Send(progress.Event{Kind: progress.Notice, Subject: subject, Text: text})
}

// invocation is what to type before a command to run it on this project.
func (a *app) invocation() string {
	if a.chdir == "" {
		return "guestform"
	}
	return "guestform -chdir=" + wording.ShellWord(a.chdir)
}
