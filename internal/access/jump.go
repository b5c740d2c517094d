package access

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

var jumpHost = regexp.MustCompile(`^([\w.][\w.@-]*@)?(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:[1-9][0-9]{0,4})?$`)

// CheckJumpHost refuses what is neither a machine's name nor [user@]host[:port].
func CheckJumpHost(s string) error {
	if !jumpHost.MatchString(s) {
		return fmt.Errorf(`%q is not a jump host: write another machine's name, or [user@]host[:port] with an IPv6 address in brackets`, s)
	}
	return nil
}

// Locate is the driver's Get, with the way through the machine's jump host filled
// in. Trouble with that host is no error until someone logs in.
func Locate(ctx context.Context, driver machine.Machines, project owner.Project, id string) (machine.Machine, error) {
	m, err := driver.Get(ctx, id)
	if err == nil {
		route(ctx, driver, project, &m, nil)
	}
	return m, err
}

// route finds m's jump host. behind names the machines that are reached through m.
func route(ctx context.Context, driver machine.Machines, project owner.Project, m *machine.Machine, behind []string) {
	name := m.Settings.JumpHost
	if name == "" {
		return
	}
	jump := &machine.Jump{Host: name}
	m.SSH.Jump, m.SSH.ProxyCommand, m.SSH.Unroutable = jump, nil, false
	behind = append(behind, m.Name)
	// The setting comes back from the hypervisor, where others can edit it.
	if jump.Fault = CheckJumpHost(name); jump.Fault != nil || strings.ContainsAny(name, "@:") {
		return
	} else if slices.Contains(behind, name) {
		jump.Fault = fmt.Errorf("the jump hosts lead in a circle, %s to %s: remove one jump_host", strings.Join(behind, " to "), name)
		return
	}
	id, err := driver.Find(ctx, name)
	var via machine.Machine
	if err == nil {
		via, err = driver.Get(ctx, id)
	}
	switch {
	case errors.Is(err, machine.ErrNotFound):
	case err != nil:
		jump.Fault = fmt.Errorf("its jump host %q cannot be looked up: %w", name, err)
	case !project.Owns(via.Owner):
		// A guest that is not the project's is a host like any other.
	case !via.SSH.Host.IsValid():
		jump.Fault = fmt.Errorf("its jump host %q is %s, and has no known address: start it, or wait for it to boot", name, via.State)
	default:
		route(ctx, driver, project, &via, behind)
		jump.Machine, m.SSH.Unroutable = &via, via.SSH.Unroutable
		if via.SSH.Jump != nil {
			jump.Fault = via.SSH.Jump.Fault
		}
	}
}

// hop returns the option that leads through a jump host.
func hop(project owner.Project, jump machine.Jump, spell spelling) option {
	if jump.Machine == nil {
		return option{"ProxyJump", jump.Host}
	}
	words := arguments(*jump.Machine, options(project, *jump.Machine, spell))
	for i := range words {
		// These are for the inner ssh, and the outer one expands % first.
		words[i] = strings.ReplaceAll(words[i], "%", "%%")
	}
	return option{"ProxyCommand", spell.command(append([]string{"ssh", "-W", "[%h]:%p"}, words...))}
}

// leadsThrough reports whether command, from an earlier Command, takes today's way to m.
func leadsThrough(command string, m machine.Machine) bool {
	switch jump := m.SSH.Jump; {
	case jump == nil:
		return !strings.Contains(command, "ProxyJump=") && !strings.Contains(command, "[%h]:%p")
	case jump.Machine == nil:
		return strings.Contains(command, "ProxyJump="+jump.Host)
	default:
		via := *jump.Machine
		return strings.Contains(command, hostAlias(via)) && strings.Contains(command, wording.ShellCommand(arguments(via, nil))+"'")
	}
}
