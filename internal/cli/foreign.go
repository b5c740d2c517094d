package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// foreigner is what a member has if it is a dialect's guest.
type foreigner struct {
	*dialect.GuestType
	dialect.Guest
	values   dialect.Values
	provider engine.ProviderAddress
	// unplaced says why its hypervisor is not known.
	unplaced error
}

// foreignMembers returns the dialects' guests in a state, but for templates.
func foreignMembers(instances []engine.Instance, find dialect.Finder) (members []member) {
	read := map[string][]dialect.Values{}
	others := func(typeName string) []dialect.Values {
		if _, done := read[typeName]; !done {
			read[typeName] = nil
			for _, instance := range instances {
				if instance.Type == typeName {
					read[typeName] = append(read[typeName], dialect.FromJSON(instance.Attributes))
				}
			}
		}
		return read[typeName]
	}
	for _, instance := range instances {
		provider := engine.ParseProvider(instance.Provider)
		t := find(provider.Source, instance.Type)
		if t == nil {
			continue
		}
		values := dialect.FromJSON(instance.Attributes)
		g := t.View(values)
		if t.Login != nil {
			g.User = t.Login(values, others)
		}
		kept, _, err := dialect.ReadPrivate(instance.Private)
		if !g.Template {
			members = append(members, member{
				ID: g.ID, Identity: kept.Identity, Name: cmp.Or(g.Name, g.ID), Kind: string(t.Kind), URL: kept.URL, Node: g.Node,
				resource: instance.Address, deposed: instance.Deposed, foreign: &foreigner{t, g, values, provider, err},
			})
		}
	}
	return members
}

// planned returns what tells the dialects' guests in the plan that verdicts are about.
func (s *session) planned(find dialect.Finder, verdicts []hosting.Verdict) *dialect.Planned {
	s.mu.Lock()
	defer s.mu.Unlock()
	return dialect.NewPlanned(find, verdicts, slices.Sorted(maps.Keys(s.foreignLogins)))
}

// place gives each dialect's guest the hypervisor that its provider block names now.
func (s *session) place(ctx context.Context, members []member) {
	type placement struct {
		url string
		err error
	}
	placed := map[engine.ProviderAddress]placement{}
	for i, m := range members {
		if m.foreign == nil || m.foreign.unplaced != nil {
			continue
		}
		p, known := placed[m.foreign.provider]
		if !known {
			p.url, p.err = s.reach(ctx, m)
			placed[m.foreign.provider] = p
		}
		if members[i].URL, m.foreign.unplaced = cmp.Or(p.url, m.URL, m.foreign.provider.Source), p.err; p.err == nil && m.URL != p.url {
			// Its handle is of another hypervisor, or of this one under another name.
			members[i].Identity = ""
		}
	}
}

// reach learns the login of m's provider block from the files, or else from the engine.
func (s *session) reach(ctx context.Context, m member) (url string, _ error) {
	s.mu.Lock()
	_, heard := s.foreignLogins[m.URL]
	s.mu.Unlock()
	if heard && s.strict {
		// This session has just applied it.
		return m.URL, nil
	}
	address, choice := m.foreign.provider, s.choice(m.foreign.provider.Source)
	config, err := project.EvaluateAs(s.Engine.Product == engine.OpenTofu, ".", projectInputs(s.flags.Only("var", "var-file"))...)
	if err != nil {
		return "", err
	}
	settings, known, err := choice.SettingsIn(config.ProviderBlock(address.Module, address.Source, address.Alias, address.Key))
	if err != nil {
		return "", err
	} else if !known {
		return s.reachByEngine(ctx, m)
	}
	cfg, err := choice.Reach(settings)
	if err != nil {
		return "", err
	}
	driver, err := s.Open(cfg)
	if err != nil {
		return "", err
	}
	defer driver.Close()
	s.configured(driver.URL(), cfg)
	return driver.URL(), nil
}

// reachByEngine plans m, and takes the hypervisor that its verdict names.
func (s *session) reachByEngine(ctx context.Context, m member) (string, error) {
	args := []string{"plan", "-refresh=false", "-lock=false", "-target=" + m.resource}
	if !s.Engine.EvaluatesEarly() {
		args = append(args, s.flags.Only("var", "var-file").Args()...)
	}
	s.review.Open()
	_, err := s.capture(ctx, append(args, s.flags.Only("state").Args()...))
	for _, v := range s.review.Close() {
		if g := m.foreign.View(dialect.FromJSON(v.Before)); v.URL != "" && g.ID == m.ID && g.Name == m.foreign.Name {
			return v.URL, nil
		}
	}
	cause := "its values are not known"
	if err != nil {
		cause = firstEngineError(err)
	}
	return "", fmt.Errorf("the provider block of %s cannot be read (%s). Give its variables with -var, -var-file or TF_VAR_", m.foreign.provider.Source, cause)
}

// identify returns the handle of a guest whose state has none.
func (f *foreigner) identify(ctx context.Context, driver machine.Driver) (string, error) {
	if f.ID == "" {
		return "", errors.New("the state has no id for it: run `guestform apply`")
	}
	return f.Identify(ctx, driver, f.values)
}

// describe adds to m what only the state knows, as a dialect's guest has no marker.
func (f *foreigner) describe(m *machine.Machine) {
	m.Name = cmp.Or(m.Name, f.Name, f.ID)
	m.SSH.User = cmp.Or(f.User, m.SSH.User)
	m.Settings.Tags, m.Settings.WaitFor = f.Tags, machine.WaitNone
	if len(m.Addresses) == 0 && m.State == machine.Running {
		for _, nic := range f.NICs {
			if nic.Address.IsValid() {
				m.Addresses = append(m.Addresses, nic.Address.Addr())
			}
		}
		if reported, err := netip.ParseAddr(f.Address); err == nil && len(m.Addresses) == 0 {
			m.Addresses = append(m.Addresses, reported)
		}
	}
	if !m.SSH.Host.IsValid() && len(m.Addresses) > 0 {
		m.SSH.Host = m.Addresses[0]
	}
}
