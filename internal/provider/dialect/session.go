package dialect

import (
	"context"
	"errors"
	"io"
	"reflect"
	"sync"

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

	opts    hosting.Options
	url     string
	journal hosting.Journal
	outage  hosting.Outage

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

// online reports whether a refresh or a plan has a hypervisor to ask.
func (c *Call) online() bool {
	c.fail(hosting.OutageSummary, c.outage.Once())
	return c.Driver != nil
}

// connected is online for work that cannot be skipped.
func (c *Call) connected() bool {
	if c.Driver == nil {
		c.fail(hosting.OutageSummary, c.outage.Reason())
	}
	return c.Driver != nil
}
