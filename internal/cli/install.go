package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/wording"
)

func (a *app) installCommand() *cobra.Command {
	var dir string
	var wantEngine bool
	cmd := &cobra.Command{
		Use: "install", Short: "Let plain tofu and terraform use the provider",
		Long: "Copy this program to where plain tofu and terraform look for providers.\nguestform's own commands do not need that.",
		Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case wantEngine && dir != "":
				return errors.New("-dir is for the provider. To move the downloaded engine, set GUESTFORM_CACHE_DIR")
			case wantEngine:
				return a.downloadEngine(cmd.Context())
			}
			return a.installProvider(dir)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "install into this filesystem mirror `folder`")
	cmd.Flags().BoolVar(&wantEngine, "engine", false, "download OpenTofu "+engine.PinnedVersion+" for guestform's own use instead")
	return cmd
}

func (a *app) installProvider(dir string) error {
	usual, err := engine.MirrorDir()
	if dir == "" {
		dir = usual
	} else {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return fmt.Errorf("cannot tell where to install: %w. Name a folder with -dir", err)
	}
	var binary []byte
	self, err := os.Executable()
	if err == nil {
		binary, err = os.ReadFile(self)
	}
	if err != nil {
		return fmt.Errorf("cannot read guestform's own executable: %w", err)
	}
	provider := a.Native(hosting.Options{})
	done, err := engine.Install(dir, provider, a.Version, binary)
	if err != nil {
		return err
	}
	fmt.Fprintf(a.Stdout, "Installed %s %s in %s.\n", provider.Source, done.Version, dir)
	switch {
	case done.Replaced:
		fmt.Fprintln(a.Stdout, "It replaces another build of that version. Where an engine now reports a checksum mismatch,\n"+
			"delete the guestform block from .terraform.lock.hcl and run its init again.")
	case done.Outranked:
		fmt.Fprintf(a.Stdout, "Engines prefer %s, which is there too. For this one, set version = %q in required_providers.\n",
			done.Others[len(done.Others)-1], done.Version)
	case len(done.Others) > 0:
		fmt.Fprintln(a.Stdout, "A project locked to an earlier version keeps it until `tofu init -upgrade` or `terraform init -upgrade`.")
	}
	if hiding := engine.ConfigsHiding(dir); len(hiding) > 0 {
		return fmt.Errorf("engines will not look there yet, because the provider_installation block in %s does not list that folder. "+
			"Merge this into it:\n\n%s", strings.Join(hiding, " and "), engine.MirrorConfig(dir, provider))
	}
	if dir != usual {
		fmt.Fprintf(a.Stdout, "Engines look there if init has -plugin-dir=%s, or if their CLI configuration has:\n\n%s",
			wording.ShellWord(dir), engine.MirrorConfig(dir, provider))
	}
	return nil
}
