package proxmox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// shelfLife is how long a listing serves callers who need no fresh one.
const shelfLife = 10 * time.Second

func lately() time.Time { return time.Now().Add(-shelfLife) }

// memo remembers answers by key. Callers who ask at once share one request.
type memo[T any] struct {
	mu      sync.Mutex
	entries map[string]*memoEntry[T]
}

type memoEntry[T any] struct {
	mu    sync.Mutex
	asked time.Time
	value T
}

// since returns an answer that was asked for after t. Any answer is after the
// zero time. Callers must not change it.
func (m *memo[T]) since(key string, t time.Time, fetch func() (T, error)) (T, error) {
	value, _, err := m.dated(key, t, fetch)
	return value, err
}

// dated is since, and also says when the answer was asked for.
func (m *memo[T]) dated(key string, t time.Time, fetch func() (T, error)) (T, time.Time, error) {
	m.mu.Lock()
	if m.entries == nil {
		m.entries = map[string]*memoEntry[T]{}
	}
	e := m.entries[key]
	if e == nil {
		e = new(memoEntry[T])
		m.entries[key] = e
	}
	m.mu.Unlock()

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.asked.After(t) {
		return e.value, e.asked, nil
	}
	asked := time.Now()
	value, err := fetch()
	if err == nil {
		e.asked, e.value = asked, value
	}
	return value, asked, err
}

// drop drops one answer.
func (m *memo[T]) drop(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

// forget drops every answer.
func (m *memo[T]) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries = nil
}

// gates let a limited number of callers work on each name at once.
type gates struct {
	mu    sync.Mutex
	slots map[string]chan struct{}
}

// enter waits for one of name's places. A name's width never changes.
func (g *gates) enter(ctx context.Context, name string, width int) (leave func(), err error) {
	g.mu.Lock()
	if g.slots == nil {
		g.slots = map[string]chan struct{}{}
	}
	if g.slots[name] == nil {
		g.slots[name] = make(chan struct{}, width)
	}
	slots := g.slots[name]
	g.mu.Unlock()
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// hold runs work as the only holder of name.
func (g *gates) hold(ctx context.Context, name string, work func() error) error {
	return g.share(ctx, name, 1, work)
}

// share runs work in one of name's places.
func (g *gates) share(ctx context.Context, name string, width int, work func() error) error {
	leave, err := g.enter(ctx, name, width)
	if err != nil {
		return err
	}
	defer leave()
	return work()
}

// watermark is when this driver last changed what some lists show.
type watermark struct{ at atomic.Pointer[time.Time] }

func (w *watermark) mark() { w.at.Store(new(time.Now())) }

// since returns how old such a list may be.
func (w *watermark) since() time.Time {
	if at := w.at.Load(); at != nil && at.After(lately()) {
		return *at
	}
	return lately()
}
