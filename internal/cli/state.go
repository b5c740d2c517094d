package cli

import (
	"context"
	"os"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/project"
)

// readState returns stateFile, or else the backend's state.
func (s *session) readState(ctx context.Context, stateFile string) ([]byte, error) {
	if stateFile != "" {
		return os.ReadFile(stateFile)
	} else if data, ok := s.plainState(); ok {
		return data, nil
	}
	return s.capture(ctx, []string{"state", "pull"})
}

// plainState saves a run of the engine where the state is surely a file that can be read as it is.
func (s *session) plainState() ([]byte, bool) {
	module, err := project.Load(".", s.Engine.Product == engine.OpenTofu)
	if err != nil || module.Backend || module.Encrypted || os.Getenv("TF_ENCRYPTION") != "" {
		return nil, false
	}
	here, err := owner.OpenProject(".")
	file, inUse := here.DefaultState()
	if err != nil || !inUse {
		return nil, false
	}
	// The engine judges a file that is missing, empty or damaged.
	data, _ := os.ReadFile(file)
	instances, err := engine.ParseState(data)
	return data, err == nil && len(instances) > 0
}
