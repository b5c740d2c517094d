package cli

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/wording"
)

func (a *app) newCommand() *cobra.Command {
	return &cobra.Command{
		Use: "new [DIR]", Short: "Write a small starter project", Args: arity(0, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := "."
			if len(args) > 0 {
				dir = args[0]
			}
			starter, err := project.Create(dir)
			if err != nil {
				return err
			}
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(a.chdir, dir)
			}
			fmt.Fprintf(a.Stdout, "Wrote %s. Next:\n\n", filepath.Join(dir, "main.tf"))
			if dir != "." {
				fmt.Fprintf(a.Stdout, "  cd %s\n", wording.ShellWord(dir))
			}
			fmt.Fprintf(a.Stdout, "  guestform apply\n  guestform ssh %s\n", starter.Machine)
			if starter.KeptIgnore {
				a.notify("", ".gitignore was left as it is. It should list *.tfstate* and .terraform/, since state can hold secrets.")
			}
			return nil
		},
	}
}
