package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/machine"
)

// listing is one machine in the output of ls.
type listing struct {
	Name     string `json:"name"`
	Resource string `json:"resource"`
	ID       string `json:"id"`
	Kind     string `json:"kind"`
	State    string `json:"state"`
	Node     string `json:"node"`
	Address  string `json:"address"`
}

func (a *app) lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ls", Short: "List the project's machines as they are now", Args: arity(0, 0),
		SuggestFor: []string{"list", "status", "ps"}, ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := cmd.Flags().Bool("json", false, "write an array of {name, resource, id, kind, state, node, address}")
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, _ []string) error {
		views := f.survey(ctx, f.members)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case *asJSON:
			return writeJSON(a.Stdout, a.listings(views))
		case len(views) == 0:
			fmt.Fprintf(a.Stderr, "There are no machines in %s (workspace %s). `guestform apply` makes them.\n", f.project.Dir, f.project.Workspace)
		default:
			a.printTable(views)
		}
		return nil
	})
}

// listings describes views, and tells the user why any host is unreachable.
func (a *app) listings(views []view) []listing {
	all := make([]listing, len(views))
	for i, v := range views {
		l := listing{Name: v.Name, Resource: v.resource, ID: v.ID, Kind: v.Kind, Node: v.Node}
		switch {
		case errors.Is(v.err, machine.ErrNotFound):
			l.State, l.Node = "missing", ""
		case v.err != nil:
			l.State = "unreachable"
			a.notify("", fmt.Sprintf("%s is unreachable: %v", v.URL, v.err))
		default:
			l.State, l.Node = string(v.live.State), v.live.Node
			if len(v.live.Addresses) > 0 {
				l.Address = v.live.Addresses[0].String()
			}
		}
		all[i] = l
	}
	return all
}

func (a *app) printTable(views []view) {
	rows := [][]string{{"NAME", "KIND", "STATE", "ADDRESS", "NODE", "RESOURCE"}}
	for i, l := range a.listings(views) {
		rows = append(rows, []string{l.Name, l.Kind, l.State, l.Address, l.Node, views[i].label()})
	}
	writeTable(a.Stdout, rows)
}

func writeTable(out io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
