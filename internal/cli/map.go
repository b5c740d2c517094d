package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/diagram"
	"github.com/guestform/guestform/internal/machine"
)

func (a *app) mapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "map", Short: "Draw the nodes, networks and machines as a Mermaid diagram", Args: arity(0, 0),
		Example: "  guestform map -markdown >> README.md", ValidArgsFunction: cobra.NoFileCompletions,
	}
	markdown := cmd.Flags().Bool("markdown", false, "put it in a code block, which GitHub and GitLab draw")
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, _ []string) error {
		if len(f.drivers) == 0 {
			return fmt.Errorf("there is nothing to draw in %s (workspace %s): run `guestform apply` first", f.project.Dir, f.project.Workspace)
		}
		views := f.survey(ctx, f.current())
		var sites []diagram.Site
		var errs []error
		for _, url := range slices.Sorted(maps.Keys(f.drivers)) {
			site, err := f.site(ctx, url, views)
			sites, errs = append(sites, site), append(errs, err)
		}
		if err := collect(errs); err != nil {
			return err
		}
		text := diagram.Mermaid(sites)
		if *markdown {
			text = "```mermaid\n" + text + "```\n"
		}
		_, err := fmt.Fprint(a.Stdout, text)
		return err
	})
}

// site gathers what the project has on the hypervisor at url.
func (f *fleet) site(ctx context.Context, url string, views []view) (site diagram.Site, _ error) {
	names := slices.Clone(f.networks[url])
	for _, v := range views {
		if v.URL != url {
			continue
		} else if v.err != nil {
			return site, v.fault()
		}
		site.Machines = append(site.Machines, v.live)
		for _, nic := range v.live.NICs {
			if nic.Network != "" {
				names = append(names, nic.Network)
			}
		}
	}
	driver, err := f.drivers[url]()
	if err != nil {
		return site, err
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		n, err := driver.GetNetwork(ctx, name)
		if err == nil {
			site.Networks = append(site.Networks, n)
		} else if !errors.Is(err, machine.ErrNotFound) && slices.Contains(f.networks[url], name) {
			// Any other is drawn by its name alone.
			return site, err
		}
	}
	return site, nil
}
