package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/inventory"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

func (a *app) inventoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "inventory", Short: "Write the machines as an Ansible inventory", Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Write the running machines as an Ansible inventory, with groups from tags, kind and node,\n" +
			"and the right user, key, port, jump host and host key for each.",
		Example: "  ansible -i \"$(command -v guestform)\" all -m ping\n  guestform inventory -format=yaml > hosts.yml",
	}
	list := cmd.Flags().Bool("list", false, "write everything as JSON, as an inventory script does (the default)")
	host := cmd.Flags().String("host", "", "write only the variables of this `host`, as JSON")
	format := cmd.Flags().String("format", "json", "`json`, yaml or ini")
	formats := map[string]func(inventory.Inventory) []byte{"json": inventory.Inventory.JSON, "yaml": inventory.Inventory.YAML, "ini": inventory.Inventory.INI}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case formats[*format] == nil:
			return fmt.Errorf("there is no format %q: use json, yaml or ini", *format)
		case *host != "" && (*list || *format != "json"):
			return errors.New("-host writes one host's variables as JSON: leave out -list and -format")
		}
		return nil
	}
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, _ []string) error {
		inv, err := a.inventory(ctx, f, f.survey(ctx, f.current()))
		if err != nil {
			return err
		}
		text, found := formats[*format](inv), true
		if *host != "" {
			text, found = inv.HostJSON(*host)
		}
		if !found {
			var names []string
			for _, h := range inv.Hosts {
				names = append(names, h.Name)
			}
			return fmt.Errorf("the inventory has no host %q. It has: %s", *host, wording.ListOrNone(names))
		}
		_, err = a.Stdout.Write(text)
		return err
	})
}

// isInventoryCall reports whether arg is how Ansible starts an inventory script.
func isInventoryCall(arg string) bool {
	return arg == "--list" || arg == "--host" || strings.HasPrefix(arg, "--host=")
}

// current returns the members that are not waiting to be deleted.
func (f *fleet) current() []member {
	return slices.DeleteFunc(slices.Clone(f.members), func(m member) bool { return m.deposed })
}

// inventory lists the machines that can be logged in to. One that cannot be seen is
// an error: a playbook would otherwise configure the rest as if it were gone.
func (a *app) inventory(ctx context.Context, f *fleet, views []view) (inventory.Inventory, error) {
	var members []inventory.Member
	var faults []error
	for _, v := range views {
		switch {
		case v.err != nil:
			faults = append(faults, v.fault())
		case v.live.State != machine.Running:
			a.notify("left out", a.needRunning(f, v).Error())
		case !v.live.SSH.Host.IsValid():
			a.notify("left out", fmt.Sprintf("machine %q has no known address.", v.Name))
		default:
			members = append(members, inventory.Member{Machine: v.live, Resource: v.resource})
		}
	}
	if ctx.Err() != nil {
		return inventory.Inventory{}, ctx.Err()
	} else if faults != nil {
		return inventory.Inventory{}, collect(faults)
	}
	inv, err := inventory.Build(f.project, members)
	for _, note := range inv.Notes {
		a.notify("", note)
	}
	return inv, err
}
