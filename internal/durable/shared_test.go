package durable

import (
	"errors"
	"io/fs"
	"testing"
	"testing/synctest"
)

func TestOnlyPassingFailuresAreRepeated(t *testing.T) {
	busy := errors.New("busy")
	for _, c := range []struct {
		busyFor, wantTries int
		then, want         error
	}{
		{0, 1, nil, nil},
		{3, 4, nil, nil},
		{1, 2, fs.ErrNotExist, fs.ErrNotExist},
		{1000, 11, nil, busy},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := patiently(func(err error) bool { return errors.Is(err, busy) }, func() error {
				if tries++; tries <= c.busyFor {
					return busy
				}
				return c.then
			})
			if tries != c.wantTries || !errors.Is(err, c.want) {
				t.Errorf("%+v: got %v after %d tries", c, err, tries)
			}
		})
	}
}
