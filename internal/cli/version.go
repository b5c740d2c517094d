package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
)

func (a *app) versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "version", Short: "Show the versions of guestform and its engine", Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, missing := engine.Find(a.origin)
			if missing != nil {
				a.notify("no usable engine", missing.Error())
			}
			if asJSON {
				return a.versionJSON(cmd.Context(), missing == nil)
			}
			fmt.Fprintf(a.Stdout, "guestform %s on %s_%s\n", a.Version, runtime.GOOS, runtime.GOARCH)
			if missing == nil {
				fmt.Fprintf(a.Stdout, "%s at %s\n", found, found.Path)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write the engine's JSON, with guestform_version, engine and engine_path added")
	return cmd
}

func (a *app) versionJSON(ctx context.Context, hasEngine bool) error {
	fields := map[string]json.RawMessage{}
	set := func(key, value string) { fields[key], _ = json.Marshal(value) } // a string cannot fail
	if hasEngine {
		s, err := a.openSession(ctx, nil)
		if err != nil {
			return err
		}
		defer s.close()
		var out bytes.Buffer
		if err := s.Run(ctx, engine.Command{Args: []string{"version", "-json"}, Composed: true, Stdout: &out, Stderr: a.Stderr}); err != nil {
			return err
		}
		if err := json.Unmarshal(out.Bytes(), &fields); err != nil {
			return fmt.Errorf("%s did not give its version as JSON: %w", s.Engine.Path, err)
		}
		set("engine", string(s.Engine.Product))
		set("engine_path", s.Engine.Path)
	}
	set("guestform_version", a.Version)
	return writeJSON(a.Stdout, fields)
}
