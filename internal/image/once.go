package image

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockPollInterval = 25 * time.Millisecond
	reportInterval   = 100 * time.Millisecond
)

// outcome is how the last run of a request ended, for those who waited on it.
type outcome struct {
	Run   string `json:"run"`
	Image Image  `json:"image"`
	Error string `json:"error,omitempty"`
}

// once runs work unless another goroutine or process is already running it for
// key. Then it relays that run's progress and returns its result, even a
// failure. If that run is cancelled or killed, one waiter takes over.
func (c cache) once(ctx context.Context, key string, report func(Progress), work func(report func(Progress)) (Image, error)) (Image, error) {
	if report == nil {
		report = func(Progress) {}
	}
	before := c.readOutcome(key)
	if err := c.prepare(); err != nil {
		return Image{}, err
	}

	var relayed Progress
	relay := func() {
		if p, ok := c.readProgress(key); ok && p != relayed {
			relayed = p
			report(p)
		}
	}
	lock := flock.New(c.workPath(key, suffixLock))
	defer lock.Close()
	if err := acquire(ctx, lock, relay); err != nil {
		return Image{}, err
	}
	if last := c.readOutcome(key); last.Run != "" && last.Run != before.Run {
		relay()
		if last.Error != "" {
			return Image{}, errors.New(last.Error)
		}
		return last.Image, nil
	}

	shared, err := os.OpenFile(c.workPath(key, suffixProgress), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return Image{}, errCacheWrite(err)
	}
	defer shared.Close()
	img, err := work(throttle(func(p Progress) {
		// Lines of one length overwrite each other. A lost one costs nothing.
		_, _ = shared.WriteAt(fmt.Appendf(nil, "%-16s %20d %20d\n", p.Stage, p.Done, p.Total), 0)
		report(p)
	}))
	if err != nil && ctx.Err() != nil {
		return Image{}, context.Cause(ctx)
	}
	result := outcome{Run: rand.Text(), Image: img}
	if err != nil {
		result.Error = err.Error()
	}
	// Without the outcome, the next waiter merely does the work again.
	_ = writeJSON(c.workPath(key, suffixOutcome), result)
	return img, err
}

func acquire(ctx context.Context, lock *flock.Flock, whileWaiting func()) error {
	ticker := time.NewTicker(lockPollInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if locked, err := lock.TryLock(); locked || err != nil {
			return errCacheWrite(err)
		}
		select {
		case <-ticker.C:
			whileWaiting()
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// readOutcome returns the zero outcome if there is none, or only part of one.
func (c cache) readOutcome(key string) outcome {
	var last outcome
	if data, err := os.ReadFile(c.workPath(key, suffixOutcome)); err != nil || json.Unmarshal(data, &last) != nil {
		return outcome{}
	}
	return last
}

func (c cache) readProgress(key string) (p Progress, ok bool) {
	data, err := os.ReadFile(c.workPath(key, suffixProgress))
	if err == nil {
		_, err = fmt.Sscan(string(data), &p.Stage, &p.Done, &p.Total)
	}
	return p, err == nil
}

// throttle passes on the first and last report of each stage, and ten a second
// in between.
func throttle(report func(Progress)) func(Progress) {
	var last Progress
	var lastAt time.Time
	return func(p Progress) {
		if p != last && (p.Stage != last.Stage || p.Done == p.Total || time.Since(lastAt) >= reportInterval) {
			last, lastAt = p, time.Now()
			report(p)
		}
	}
}
