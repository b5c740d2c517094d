//go:build unix

package cli_test

import (
	"context"
	"testing"

	"github.com/guestform/guestform/internal/engine/enginetest"
	"github.com/guestform/guestform/internal/machine"
)

func (d fakeDriver) URL() string { return d.url }

func (fakeDriver) Connect(context.Context) error { return nil }

func (fakeDriver) PlanCreate(context.Context, machine.Spec, machine.Hints) (machine.Plan, error) {
	return machine.Plan{}, nil
}

func TestAllowDataLossIsAFlagOfApplyAlone(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, "")
		u.run(0, "apply", "-help").says("-allow-data-loss", "-auto-approve")
		u.run(0, "__complete", "apply", "-a").says("-allow-data-loss")
		u.run(1, "plan", "-allow-data-loss").says("a flag of apply")
		u.run(1, "apply", "-allow-data-loss=perhaps").says("neither true nor false")
	})
}
