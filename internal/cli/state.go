package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/recovery"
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

// localState returns the state if it is a file of the local backend's.
func (s *session) localState() []engine.Instance {
	here, err := owner.OpenProject(".")
	path, local := strings.CutPrefix(here.StateKey(s.flags.Value("state")), "local ")
	if err != nil || !local {
		return nil
	}
	data, _ := os.ReadFile(path)
	state, _ := engine.ParseState(data) // the engine reports one that cannot be read
	return state
}

// stored is the state as the engine last saved it.
type stored struct {
	text    []byte
	objects []owner.Object
	// addresses has the address of each object.
	addresses []string
}

// has reports whether m's orphan is at its address. A dialect's guest may have got another handle.
func (s stored) has(m recovery.Match) bool {
	for i, o := range s.objects {
		if s.addresses[i] == m.Want.Address && (o.ID == m.Orphan.ID || m.Want.Foreign != nil && o.ID == m.Orphan.PublicID) {
			return true
		}
	}
	return false
}

// readStored reads stateFile, or else the backend's state.
func (s *session) readStored(ctx context.Context, stateFile string) (stored, error) {
	data, err := s.readState(ctx, stateFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return stored{}, err
	}
	instances, err := engine.ParseState(data)
	state := stored{text: data}
	for _, instance := range instances {
		var objects []owner.Object
		if what, ours := strings.CutPrefix(instance.Type, "guestform_"); ours {
			o, err := recovery.ObjectOf(what, instance.Attributes, instance.Private)
			if err != nil {
				return stored{}, fmt.Errorf("%s is not as guestform wrote it: %w", instance.Address, err)
			}
			objects = append(objects, o)
		} else if guest := s.guestType(engine.ParseProvider(instance.Provider).Source, instance.Type); guest != nil {
			objects = guest.Objects(instance.Attributes, instance.Private)
		}
		if instance.Deposed {
			instance.Address += " (deposed)"
		}
		for _, o := range objects {
			state.objects, state.addresses = append(state.objects, o), append(state.addresses, instance.Address)
		}
	}
	return state, err
}
