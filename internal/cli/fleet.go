package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

// member is a machine as the state has it.
type member struct {
	ID, Identity, Name, Kind, URL, Node string
	resource                            string
	deposed                             bool
	foreign                             *foreigner
}

// fleet is the project's machines and the hypervisors that they are on.
type fleet struct {
	project owner.Project
	members []member
	// networks holds the names of the project's own, by hypervisor.
	networks map[string][]string
	// drivers opens each hypervisor once, when it is first needed.
	drivers map[string]func() (machine.Driver, error)

	mu     sync.Mutex
	opened []machine.Driver
}

// fleetCommand makes cmd run action on the project's machines.
func (a *app) fleetCommand(cmd *cobra.Command, action func(ctx context.Context, f *fleet, args []string) error) *cobra.Command {
	stateFile := cmd.Flags().String("state", "", "read this state `file`, not the project's own")
	var variables engine.Flags
	addVariableFlags(cmd, &variables)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scratch, err := os.MkdirTemp("", "guestform-variables-")
		if err != nil {
			return fmt.Errorf("the temporary folder must be writable: %w", err)
		}
		defer os.RemoveAll(scratch)
		flags, err := variablesOfPlan(variables)
		if err == nil {
			flags, err = copyPipedVarFiles(flags, scratch)
		}
		if err != nil {
			return err
		} else if *stateFile != "" {
			flags = append(flags, engine.Flag{Name: "state", Value: *stateFile, HasValue: true})
		}
		a.unchecked = true
		s, err := a.openSession(cmd.Context(), flags)
		if err != nil {
			return err
		}
		f, err := s.loadFleet(cmd.Context(), *stateFile)
		if err == nil {
			s.learnLogins(cmd.Context(), f.members)
		}
		s.close()
		_ = os.RemoveAll(scratch) // ssh may run for days
		if err != nil {
			return err
		}
		defer f.close()
		return action(cmd.Context(), f, args)
	}
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = a.completeMachines
	}
	return cmd
}

// loadFleet reads the machines from the state.
func (s *session) loadFleet(ctx context.Context, stateFile string) (*fleet, error) {
	data, err := s.readState(ctx, stateFile)
	var instances []engine.Instance
	var members []member
	if err == nil {
		instances, err = engine.ParseState(data)
	}
	if err == nil {
		members, err = s.membersOf(instances)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the state: %w", err)
	}
	project, err := owner.OpenProject(".")
	if err != nil {
		return nil, err
	}
	s.place(ctx, members)
	f := &fleet{project: project, members: members, networks: networksOf(instances), drivers: map[string]func() (machine.Driver, error){}}
	urls := slices.Collect(maps.Keys(f.networks))
	for _, m := range members {
		urls = append(urls, m.URL)
	}
	for _, url := range urls {
		f.drivers[url] = sync.OnceValues(func() (machine.Driver, error) {
			// Beside native machines, a dialect's guests are reached with the login of those.
			native := len(f.networks[url]) > 0 || slices.ContainsFunc(members, func(m member) bool { return m.URL == url && m.foreign == nil })
			driver, err := s.Open(s.login(url, project, !native))
			if err == nil {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.opened = append(f.opened, driver)
			}
			return driver, err
		})
	}
	return f, nil
}

func networksOf(instances []engine.Instance) map[string][]string {
	networks := map[string][]string{}
	for _, instance := range instances {
		var n struct{ Name, URL string }
		if instance.Type == "guestform_network" && json.Unmarshal(instance.Attributes, &n) == nil {
			networks[n.URL] = append(networks[n.URL], n.Name)
		}
	}
	return networks
}

func (s *session) membersOf(instances []engine.Instance) ([]member, error) {
	members, err := nativeMembers(instances)
	if s.standIn.state == nil && len(instances) > 0 {
		s.chooseDialects(instances)
	}
	return append(members, foreignMembers(instances, s.servedGuestType)...), err
}

func nativeMembers(instances []engine.Instance) ([]member, error) {
	var members []member
	for _, instance := range instances {
		if instance.Type != "guestform_machine" {
			continue
		}
		m := member{resource: instance.Address, deposed: instance.Deposed}
		if err := json.Unmarshal(instance.Attributes, &m); err != nil {
			return nil, fmt.Errorf("%s is not as guestform wrote it: %w", instance.Address, err)
		}
		m.Identity = cmp.Or(m.Identity, m.ID)
		members = append(members, m)
	}
	return members, nil
}

func (f *fleet) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, driver := range f.opened {
		_ = driver.Close() // nothing is in flight
	}
}

// find returns the machine with this name, resource address or id.
func (f *fleet) find(word string) (member, error) {
	if len(f.members) == 0 {
		return member{}, fmt.Errorf("there is no machine %q: the state of %s (workspace %s) has none. Make them with `guestform apply`, "+
			"or name the project's folder with -chdir=DIR", word, f.project.Dir, f.project.Workspace)
	}
	// A shell takes the quotes out of web["a"].
	bare := strings.NewReplacer(`"`, "")
	var current, deposed []member
	for _, m := range f.members {
		address := bare.Replace(m.resource)
		switch {
		case m.Name != word && m.ID != word && address != bare.Replace(word) && !strings.HasPrefix(address, bare.Replace(word)+"["):
		case m.deposed:
			deposed = append(deposed, m)
		default:
			current = append(current, m)
		}
	}
	if len(current) == 0 {
		current = deposed
	}
	switch len(current) {
	case 0:
		return member{}, fmt.Errorf("there is no machine %q in this project. Choose one of:%s", word, f.candidates(f.members))
	case 1:
		return current[0], nil
	}
	return member{}, fmt.Errorf("%q stands for %d machines. Choose one of:%s", word, len(current), f.candidates(current))
}

// findAll returns the machines that words stand for, each once.
func (f *fleet) findAll(words []string) ([]member, error) {
	var found []member
	var errs []error
	for _, word := range words {
		if m, err := f.find(word); err != nil {
			errs = append(errs, err)
		} else if !slices.Contains(found, m) {
			found = append(found, m)
		}
	}
	return found, collect(errs)
}

func (f *fleet) candidates(members []member) string {
	var list strings.Builder
	for _, m := range members {
		fmt.Fprintf(&list, "\n  %s (%s)", m.Name, m.label())
	}
	return list.String()
}

// handle returns the shortest word that stands for m alone, ready for a shell.
func (f *fleet) handle(m member) string {
	switch {
	case !slices.ContainsFunc(f.members, func(other member) bool {
		return other.Name == m.Name && (other.resource != m.resource || other.ID != m.ID)
	}):
		return wording.ShellWord(m.Name)
	case m.deposed:
		return m.ID
	}
	return wording.ShellWord(m.resource)
}

func (m member) label() string {
	if m.deposed {
		return m.resource + ", deposed"
	}
	return m.resource
}
