package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/dialects"
	"github.com/guestform/guestform/internal/provider/hosting"
)

const (
	upstreamFlag     = "upstream"
	upstreamVariable = "GUESTFORM_UPSTREAM"
	// servedLabel, and the sources that we served, label a saved plan.
	servedLabel = "guestform dialects v1:"
)

// standIn is a session's record of the providers that it serves in others' place.
// All are offered to the engine, as one may be named only in a backend's state.
type standIn struct {
	mu sync.Mutex
	// choices are by source, and made when they are first needed.
	choices map[string]*dialects.Choice
	// state is the state, if it has been at hand.
	state []engine.Instance
	// used holds the sources that an engine has connected to, and left those that it is not offered.
	used, left []string
	// named holds those in the files and the state.
	named  []string
	faults []error
}

func upstreamByDefault() (bool, error) {
	text := os.Getenv(upstreamVariable)
	on, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, fmt.Errorf("%s is %q: set it to 1 or 0", upstreamVariable, text)
	}
	return on, nil
}

// takeUpstream acts on -upstream, and returns the arguments for the engine.
func (a *app) takeUpstream(args []string) (rest []string, err error) {
	var given engine.Flags
	for i, arg := range args {
		name, value, hasValue := strings.Cut(arg, "=")
		if (name == "-"+upstreamFlag || name == "--"+upstreamFlag) && !slices.Contains(args[:i], "--") {
			given = append(given, engine.Flag{Name: upstreamFlag, Value: value, HasValue: hasValue})
		} else {
			rest = append(rest, arg)
		}
	}
	a.upstream, err = given.Switch(upstreamFlag, a.upstream)
	return rest, err
}

// followSavedPlan has a plan served as it was when it was made, and reports whether that was by us.
func (a *app) followSavedPlan(file string) bool {
	label, possible := engine.PlanLabel(file)
	if possible {
		a.upstream = !strings.HasPrefix(label, servedLabel)
	}
	return possible && !a.upstream
}

func (s *session) planLabel() string {
	s.standIn.mu.Lock()
	defer s.standIn.mu.Unlock()
	if len(s.standIn.used) == 0 {
		return ""
	}
	return servedLabel + " " + strings.Join(s.standIn.used, " ")
}

// standIns returns the providers, each of which picks its dialect when an engine connects.
func (s *session) standIns(opts hosting.Options) (providers []engine.Provider) {
	for _, source := range dialects.Sources() {
		served := map[*dialects.Choice]engine.Provider{}
		providers = append(providers, engine.Provider{Source: source, New: func() (tfprotov6.ProviderServer, io.Closer) {
			choice := s.choice(source)
			s.standIn.mu.Lock()
			defer s.standIn.mu.Unlock()
			if _, ok := served[choice]; !ok {
				served[choice] = choice.Serve(opts)
			}
			if !slices.Contains(s.standIn.used, source) {
				s.standIn.used = append(s.standIn.used, source)
			}
			s.announce("guestform serves %s itself. -%s uses the real provider.", choice.Dialect, upstreamFlag)
			return served[choice].New()
		}})
	}
	return providers
}

func (s *session) announce(format string, a ...any) {
	if s.strict {
		s.notify("", fmt.Sprintf(format, a...))
	}
}

// choice returns how we serve, or would serve, the provider with this source.
func (s *session) choice(source string) *dialects.Choice {
	s.standIn.mu.Lock()
	defer s.standIn.mu.Unlock()
	if s.standIn.choices[source] == nil {
		config, err := project.EvaluateAs(s.Engine.Product == engine.OpenTofu, ".")
		if err != nil {
			// The engine will say what is wrong with the folder or the variables.
			config = &project.Config{}
		}
		s.standIn.choices[source] = dialects.Choose(config, source, s.standIn.state)
	}
	return s.standIn.choices[source]
}

// guestType returns nil for anything but a guest of a provider that has a dialect.
func (s *session) guestType(source, name string) *dialect.GuestType {
	if !slices.Contains(dialects.Sources(), source) {
		return nil
	} else if r := s.choice(source).Resource(name); r != nil {
		return r.Guest
	}
	return nil
}

// servedGuestType is guestType for the providers that we serve.
func (s *session) servedGuestType(source, name string) *dialect.GuestType {
	if t := s.guestType(source, name); t != nil && !slices.Contains(s.standIn.left, source) {
		return t
	}
	return nil
}

// servedStorageType returns nil for anything but a volume or a pool that we serve. It takes a provider's address in a plan.
func (s *session) servedStorageType(provider, name string) *dialect.StorageType {
	if source := engine.SourceOf(provider); slices.Contains(dialects.Sources(), source) {
		if r := s.choice(source).Resource(name); r != nil && !slices.Contains(s.standIn.left, source) {
			return r.Storage
		}
	}
	return nil
}

// chooseDialects decides who serves each provider that the files or the state name. It
// reports whether that leaves one more to the engine.
//
// A project with native resources has had its other providers to itself from the
// start. It keeps the real one if ours falls short, where another is refused.
func (s *session) chooseDialects(state []engine.Instance) (changed bool) {
	in := &s.standIn
	in.mu.Lock()
	if state != nil {
		in.state = state
	} else if in.state == nil {
		in.state = s.localState()
	}
	in.choices, in.faults = map[string]*dialects.Choice{}, nil
	in.mu.Unlock()
	named := project.Requires(s.Engine.Product == engine.OpenTofu, ".")
	for _, instance := range in.state {
		named = append(named, engine.ParseProvider(instance.Provider).Source)
	}
	in.named = named
	leave := func(source string) {
		s.Server.Withdraw(source)
		in.left, changed = append(in.left, source), true
	}
	for _, source := range dialects.Sources() {
		switch {
		case slices.Contains(in.left, source):
		case s.upstream || !s.Server.Serves(source):
			if leave(source); slices.Contains(named, source) {
				s.announce("the real provider serves %s.", source)
			}
		case !slices.Contains(named, source) || len(s.choice(source).Gaps) == 0:
		case slices.Contains(named, project.NativeSource):
			leave(source)
			s.announce("the real provider serves %s, since this project uses what guestform lacks of it. `%s doctor -offline` says what.", source, s.invocation())
		default:
			for _, gap := range s.choice(source).Gaps {
				if !gap.Argument {
					in.faults = append(in.faults, gap)
				}
			}
		}
	}
	return changed
}

// withdrawUnused stops offering what the plan did not need. A provisioner inherits the
// offer, and may run an engine of its own on another project.
func (s *session) withdrawUnused() {
	s.standIn.mu.Lock()
	defer s.standIn.mu.Unlock()
	for _, source := range dialects.Sources() {
		if !slices.Contains(s.standIn.used, source) && !slices.Contains(s.standIn.named, source) {
			s.Server.Withdraw(source)
		}
	}
}

// refusal returns the types and versions that a strict command cannot go on with.
func (s *session) refusal() error {
	if !s.strict {
		return nil
	}
	return collect(s.standIn.faults)
}

// reconsider looks for the cause of a plan's failure in a backend's state, which may
// have types that we lack. again says that the real provider now takes over.
func (s *session) reconsider(ctx context.Context, failure error) (again bool, refusal error) {
	if _, failed := failure.(engine.ExitError); !failed || s.planLabel() == "" || s.standIn.state != nil { //nolint:errorlint // only the engine's own
		return false, nil
	}
	data, _ := s.readState(ctx, s.flags.Value("state"))
	state, _ := engine.ParseState(data) // the plan's own error then stands
	if len(state) == 0 {
		return false, nil
	}
	return s.chooseDialects(state), s.refusal()
}
