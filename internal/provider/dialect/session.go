package dialect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// Session is one provider block, for the length of one plan or apply.
type Session struct {
	Project  owner.Project
	Progress progress.Sink
	// Settings are the block's, with defaults and environment variables filled in.
	Settings Values
	// Driver is connected. Only Customize can find it nil.
	Driver machine.Driver

	opts        hosting.Options
	url         string
	journal     hosting.Journal
	unreachable error
	reported    atomic.Bool

	mu      sync.Mutex
	shared  map[reflect.Type]any
	closers []io.Closer
}

// Shared returns the session's one value of a type, which create makes at the first
// call. If that is an io.Closer, it is closed with the session.
func Shared[T any](s *Session, create func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if value, ok := s.shared[reflect.TypeFor[T]()].(T); ok {
		return value
	}
	value := create()
	if s.shared == nil {
		s.shared = map[reflect.Type]any{}
	}
	s.shared[reflect.TypeFor[T]()] = value
	if closer, ok := any(value).(io.Closer); ok {
		s.closers = append(s.closers, closer)
	}
	return value
}

func (s *Session) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, closer := range s.closers {
		err = errors.Join(err, closer.Close())
	}
	s.closers = nil
	return err
}

// Settings returns a provider block, given as JSON, with its defaults and environment
// variables filled in.
func (p *Provider) Settings(block []byte) (Values, error) {
	object, _ := decodeObject(block) // a block that is missing has no arguments
	if object == nil {
		object = map[string]any{}
	}
	return valuesOf(object), p.Fields.complete(object)
}

func (f Fields) complete(object map[string]any) (err error) {
	for _, name := range f.Names() {
		field := f[name]
		for _, block := range elementsOf(object[name]) {
			if inner, ok := block.(map[string]any); ok {
				err = errors.Join(err, field.fields.complete(inner))
			}
		}
		for _, variable := range field.env {
			if text := os.Getenv(variable); text != "" && object[name] == nil {
				var bad error
				if object[name], bad = field.parse(text); bad != nil {
					err = errors.Join(err, fmt.Errorf("%s is %q: %w", variable, text, bad))
				}
			}
		}
		if object[name] == nil {
			object[name] = field.sdk.Default
		}
	}
	return err
}

// parse reads the text of an environment variable.
func (f Field) parse(text string) (value any, err error) {
	switch value = text; f.sdk.Type {
	case schema.TypeBool:
		if value, err = strconv.ParseBool(text); err != nil {
			return nil, errors.New("set it to true or false")
		}
	case schema.TypeInt:
		if value, err = strconv.Atoi(text); err != nil {
			return nil, errors.New("set it to a whole number")
		}
	}
	if f.Refuses(textOf(value)) {
		return nil, errors.New("guestform does not support that: unset it, or add -upstream to use the real provider")
	}
	return value, nil
}

// Reach returns how a provider block with these settings reaches its hypervisor.
func (p *Provider) Reach(settings Values) (hypervisor.Config, error) {
	cfg, err := p.Login(settings)
	if err == nil && cfg.URL == "" {
		err = fmt.Errorf("the provider block of %s names no hypervisor: set its address there", p.Source)
	}
	cfg.Dialect = true
	return cfg, err
}

func (s *Session) connect(ctx context.Context, p *Provider) error {
	cfg, err := p.Reach(s.Settings)
	if err != nil {
		return err
	}
	cfg.Project, cfg.Progress = s.Project, s.Progress
	driver, err := hypervisor.Open(cfg)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.closers = append(s.closers, driver)
	s.mu.Unlock()
	if s.url = driver.URL(); s.opts.Configured != nil {
		s.opts.Configured(driver.URL(), cfg)
	}
	if s.journal, err = hosting.Connect(ctx, s.Project, driver); err == nil {
		s.Driver = driver
	}
	return err
}

const unreachableSummary = "Cannot reach the hypervisor"

// online reports whether a refresh or a plan has a hypervisor to ask. One that is
// unreachable is reported once, which is enough to fail the whole plan.
func (c *Call) online() bool {
	if c.unreachable != nil && !c.reported.Swap(true) {
		c.fail(unreachableSummary, c.unreachable)
	}
	return c.Driver != nil
}

// connected is online for work that cannot be skipped.
func (c *Call) connected() bool {
	if c.Driver == nil {
		c.fail(unreachableSummary, cmp.Or(c.unreachable,
			errors.New("the provider's arguments are not known until apply: apply what they depend on first, with -target")))
	}
	return c.Driver != nil
}
