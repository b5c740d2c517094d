package api

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const (
	// maxFailures bounds the retries for a server or node that does not answer.
	maxFailures = 8
	// lockPatience bounds the wait for a lock, in retry delays, where the
	// context sets no deadline.
	lockPatience = 2400
	// longestPause is in retry delays.
	longestPause = 40
)

// Backoff is a series of growing pauses.
type Backoff struct{ next, limit time.Duration }

// Backoff returns pauses that start at the client's retry delay.
func (c *Client) Backoff() *Backoff { return &Backoff{next: c.delay, limit: longestPause * c.delay} }

// draw returns the next pause. They vary, so that callers which collided once do not collide again.
func (b *Backoff) draw() time.Duration {
	pause := b.next*3/4 + rand.N(b.next/2+1)
	b.next = min(b.next*3/2, b.limit)
	return pause
}

// Wait pauses, and returns ctx's error if that ends first.
func (b *Backoff) Wait(ctx context.Context) error {
	timer := time.NewTimer(b.draw())
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return nil
	}
}

// Pause waits for at least this many retry delays, or returns ctx's error.
func (c *Client) Pause(ctx context.Context, delays int) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Duration(delays) * c.delay):
		return nil
	}
}

// send repeats r for as long as that is both safe and promising.
func (c *Client) send(ctx context.Context, r request) (json.RawMessage, error) {
	pause, started := c.Backoff(), time.Now()
	_, hasDeadline := ctx.Deadline()
	failures, relogged := 0, false
	for {
		index := c.current.Load()
		data, err := c.attempt(ctx, c.endpoints[index], r)
		var e *Error
		if err == nil || !errors.As(err, &e) || e.Path != r.path {
			// An error about another path is the login's, which has had its retries.
			return data, err
		}
		if e.Status == 0 && ctx.Err() == nil {
			c.current.CompareAndSwap(index, (index+1)%int64(len(c.endpoints)))
		}
		switch {
		case e.Status == http.StatusUnauthorized && !r.anonymous && !relogged && c.login.expire():
			relogged = true
		case e.Kind == Busy && (hasDeadline || time.Since(started) < lockPatience*c.delay):
		case e.Kind == Unreached, e.Kind == Uncertain && r.method == http.MethodGet:
			if failures++; failures >= maxFailures+len(c.endpoints) {
				return nil, err
			}
		default:
			return nil, err
		}
		if stop := pause.Wait(ctx); stop != nil {
			return nil, errors.Join(err, stop)
		}
	}
}

// traceSending returns a flag that is set once the server may have seen req.
func traceSending(req *http.Request) (*http.Request, *atomic.Bool) {
	sent := new(atomic.Bool)
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }}
	return req.WithContext(httptrace.WithClientTrace(req.Context(), trace)), sent
}

// Repeat calls step again while it fails in a way that may pass: an unknown
// outcome, a stale digest, or a task that found a lock held. step must be safe to
// repeat, or must itself look at what its last attempt did.
func (c *Client) Repeat(ctx context.Context, step func() error) error {
	pause, started := c.Backoff(), time.Now()
	_, hasDeadline := ctx.Deadline()
	for failures := 0; ; {
		err := step()
		var task *TaskError
		switch {
		case errors.As(err, &task) && task.Kind == Busy && (hasDeadline || time.Since(started) < lockPatience*c.delay):
		case IsUncertain(err), Is(err, Stale), task != nil && task.Kind == Unreached:
			if failures++; failures >= maxFailures {
				return err
			}
		default:
			return err
		}
		if stop := pause.Wait(ctx); stop != nil {
			return errors.Join(err, stop)
		}
	}
}
