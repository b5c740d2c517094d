package cli

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/provider/dialects"
)

// completeMachines offers the machines in the state that are not yet on the line.
func (a *app) completeMachines(cmd *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(given) > 0 && !strings.Contains(cmd.Use, "NAME...") {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	instances, _ := engine.ParseState(a.stateIfAtHand(cmd.Context(), cmd.Flag("state").Value.String()))
	members, _ := nativeMembers(instances)
	// No engine is needed to read a dialect's guests.
	offline := &session{app: a, standIn: standIn{state: instances, choices: map[string]*dialects.Choice{}}}
	members = append(members, foreignMembers(instances, offline.guestType)...)
	var names []string
	for _, m := range members {
		if !slices.Contains(given, m.Name) {
			names = append(names, cobra.CompletionWithDesc(m.Name, m.label()))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// stateIfAtHand returns the state, or nothing: a press of Tab must not ask,
// initialize, complain or take long.
func (a *app) stateIfAtHand(ctx context.Context, file string) []byte {
	if file != "" {
		data, _ := os.ReadFile(file)
		return data
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	s, err := a.openSession(ctx, engine.Flags{{Name: "input", Value: "false", HasValue: true}})
	if err != nil {
		return nil
	}
	defer s.close()
	var out bytes.Buffer
	_ = s.Run(ctx, engine.Command{Args: []string{"state", "pull"}, Composed: true, Stdout: &out})
	return out.Bytes()
}

// completeEngineFlags offers the flags of plan, apply and destroy that both engines
// have, and our own.
func completeEngineFlags(cmd *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
	if !strings.HasPrefix(word, "-") || strings.Contains(word, "=") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return append(map[string][]string{
		"plan":    {"-destroy", "-detailed-exitcode", "-out", "-refresh-only", "-replace"},
		"apply":   {"-" + allowDataLoss, "-auto-approve", "-destroy", "-refresh-only", "-replace"},
		"destroy": {"-auto-approve"},
	}[cmd.Name()], "-compact-warnings", "-input=false", "-json", "-lock=false", "-lock-timeout", "-no-color",
		"-parallelism", "-refresh=false", "-target", "-"+upstreamFlag, "-var", "-var-file"), cobra.ShellCompDirectiveNoFileComp
}
