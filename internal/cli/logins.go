package cli

import (
	"context"
	"strings"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/project"
)

// The state says where a machine is, and holds no token. Where that is in a
// provider block, only the engine can work out its value.

func (s *session) configured(url string, cfg hypervisor.Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cfg.Dialect {
		s.foreignLogins[url] = cfg
		return
	}
	if other, seen := s.logins[url]; seen && (other.Token != cfg.Token || other.User != cfg.User) {
		s.ambiguous = append(s.ambiguous, url)
	}
	s.logins[url] = cfg
}

// login returns how to reach the hypervisor at url: as its provider block does,
// if the engine has shown that, and otherwise with the environment's settings.
// foreign takes a dialect's block, if there is one.
func (s *session) login(url string, p owner.Project, foreign bool) hypervisor.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg := s.logins[url]
	if other, ok := s.foreignLogins[url]; ok && foreign {
		cfg = other
	}
	cfg.URL, cfg.Project, cfg.Progress = url, p, s.display.Send
	return cfg
}

// isNative reports whether the engine has shown that a block of our own provider reaches url.
func (s *session) isNative(url string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.logins[url]
	return ok
}

// learnLogins has the engine configure the providers of the members on Proxmox,
// by planning one machine of each cluster.
func (s *session) learnLogins(ctx context.Context, members []member) {
	var args []string
	asked := map[string]bool{}
	for _, m := range members {
		if hypervisor.IsProxmox(m.URL) && m.foreign == nil && !asked[m.URL] {
			asked[m.URL] = true
			args = append(args, "-target="+m.resource)
		}
	}
	if !s.Engine.EvaluatesEarly() {
		args = append(args, s.flags.Only("var", "var-file").Args()...)
	}
	if len(asked) > 0 {
		s.configureProviders(ctx, args)
	}
}

// configureProviders makes a plan with these arguments, only for the sake of the
// provider blocks that it reads.
func (s *session) configureProviders(ctx context.Context, args []string) {
	if module, err := project.Load(".", s.Engine.Product == engine.OpenTofu); err != nil || !module.Configures {
		return
	}
	// A plan that fails may have got far enough, and the environment may do.
	if _, err := s.capture(ctx, []string{"plan", "-refresh=false", "-lock=false"}, args...); err != nil && len(s.logins) == 0 && ctx.Err() == nil {
		s.notify("", "the provider blocks could not be read ("+firstEngineError(err)+"), so only the GUESTFORM_ variables are used. "+
			"Give variables with -var, -var-file or TF_VAR_.")
	}
}

func firstEngineError(err error) string {
	_, cause, _ := strings.Cut(err.Error(), "Error: ")
	cause, _, _ = strings.Cut(cause, "\n")
	return cause
}
