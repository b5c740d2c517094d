// Package ready waits until a started machine can be used, and explains why
// when it cannot.
//
// It learns of cloud-init's end from the serial console, which works with no
// key, no agent and no route to the guest. Where the console cannot be read, it
// asks the guest's agent, or logs in. SSH is then checked for itself.
package ready

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
)

const (
	consoleKept  = 4 << 20
	consoleShown = 20
)

// patience holds the intervals of a wait.
type patience struct {
	poll time.Duration
	// seed is how long a login prompt may stand with no sign of cloud-init.
	seed time.Duration
	// ssh is how long SSH may stay silent after cloud-init has finished.
	ssh time.Duration
	// route is that time for a guest on a cluster, to which this computer may
	// well have no route.
	route time.Duration
	// ask is the pause between two questions to a guest, and quiet how long its
	// console may say nothing before they are asked.
	ask, quiet time.Duration
	// blind is how long a guest may give no sign of life at all.
	blind time.Duration
}

// Wait returns when the machine meets cond, has failed, or ctx ends. The notes
// are doubts about a machine that is nonetheless ready.
func Wait(ctx context.Context, driver machine.Driver, project owner.Project, id string, cond machine.Condition, sink progress.Sink) ([]machine.Note, error) {
	progress.Waiting(ctx)
	w := waiter{
		driver: driver, project: project, sink: sink,
		patience: patience{
			poll: 250 * time.Millisecond, seed: time.Minute, ssh: 30 * time.Second,
			route: 3 * time.Second, ask: time.Second, quiet: 5 * time.Second, blind: 10 * time.Minute,
		},
	}
	if deadline, ok := ctx.Deadline(); ok {
		w.patience.blind = max(w.patience.blind, time.Until(deadline).Round(time.Minute)/3)
	}
	err := w.run(ctx, id, cond)
	return w.notes, err
}

type waiter struct {
	driver   machine.Driver
	project  owner.Project
	sink     progress.Sink
	patience patience

	m        machine.Machine
	log      machine.ConsoleLog
	console  []byte
	report   cloudinit.Report
	promptAt time.Time
	// obstacle is why the last attempt at SSH failed.
	obstacle error
	inquiry  inquiry
	notes    []machine.Note
}

func (w *waiter) run(ctx context.Context, id string, cond machine.Condition) (err error) {
	if cond == machine.WaitNone {
		return nil
	}
	// A console that is not recorded is opened first, to miss the least of it, and
	// is let go of at the end.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if w.log, err = w.driver.ConsoleLog(ctx, id); err != nil && !errors.Is(err, machine.ErrNoConsoleLog) {
		return err
	}
	w.inquiry = inquiry{console: err, alive: time.Now()}
	if w.inquiry.agent, _ = w.driver.(machine.Agent); w.inquiry.agent != nil {
		// Each look at a guest on a cluster is several requests.
		w.patience.poll, w.patience.ssh = max(w.patience.poll, w.patience.ask/2), w.patience.route
	}
	if w.m, err = access.Locate(ctx, w.driver, w.project, id); err != nil {
		return err
	}
	switch {
	case cond == machine.WaitAddress:
		return w.reach(ctx, "an address", w.hasAddress)
	case cond == machine.WaitSSH:
		return w.reach(ctx, "SSH", w.takesLogins)
	case w.m.Kind == machine.Container && (!w.m.Adopted || w.inquiry.agent != nil):
		return w.container(ctx)
	case w.m.Adopted, w.log == nil && w.inquiry.agent == nil:
		w.note("was started, and not waited for", `guestform did not make it, so it cannot see cloud-init finish there. `+
			`Set wait_for to "ssh" or "address" to wait for it.`)
		return nil
	}
	if err := w.until(ctx, "cloud-init", w.cloudInitDone); err != nil || w.inquiry.unconfirmed {
		return err
	}
	return w.confirm(ctx)
}

// until polls met, and watches the machine's power and console meanwhile.
func (w *waiter) until(ctx context.Context, what string, met func(context.Context) (bool, error)) error {
	started, shown := time.Now(), ""
	for {
		ok, err := false, w.observe(ctx)
		if err == nil {
			ok, err = met(ctx)
		}
		switch {
		case ok:
			return nil
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return w.failf("gave up waiting for %s after %s. %s\nIf it is only slow, raise timeouts; wait_for chooses what to wait for.",
				what, time.Since(started).Round(time.Second), w.likelyCause())
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted while waiting for %s; the machine itself keeps running", what)
		case err != nil:
			return err
		case w.inquiry.agent != nil && !w.report.CloudInitSeen && time.Since(w.inquiry.alive) > w.patience.blind:
			return w.giveUp(what)
		}
		step := "waiting for " + what
		if stage := cmp.Or(w.report.Stage, w.inquiry.stage); stage != "" {
			step += " (" + stage + ")"
		}
		if step != shown {
			shown = step
			w.sink.Step(w.m.Name, step)
		}
		select {
		case <-ctx.Done():
		case <-time.After(w.patience.poll):
		}
	}
}

// observe reads the console, and fails if the boot can no longer succeed.
func (w *waiter) observe(ctx context.Context) error {
	state, err := w.driver.PowerState(ctx, w.m.ID)
	if err != nil {
		return err
	}
	if w.log != nil {
		more, err := w.log.Next(ctx)
		if errors.Is(err, machine.ErrNoConsoleLog) && w.inquiry.agent != nil {
			w.log, w.inquiry.console = nil, err
		} else if err != nil {
			return err
		}
		if len(more) > 0 {
			w.inquiry.alive, w.inquiry.heard = time.Now(), time.Now()
			w.console = append(w.console, more...)
			w.console = w.console[max(0, len(w.console)-consoleKept):]
			w.report = cloudinit.ReadConsole(w.console, w.m.InstanceID, w.m.Reports)
		}
	}
	if w.report.LoginPrompt && w.promptAt.IsZero() {
		w.promptAt = time.Now()
	}
	switch {
	case w.report.Outcome == cloudinit.Stuck:
		return w.failf("it did not boot: %s", w.report.Cause)
	case state == machine.Paused:
		return w.failf("it was paused while booting. The hypervisor does that when its storage is full: free some space, then run `guestform start %s`.", w.m.Name)
	case state != machine.Running:
		return w.failf(`it is %s. If user_data powers it off on purpose, set wait_for = "none"; if not, the host may have run out of memory.`, state)
	}
	return nil
}

// seedIgnored reports whether the guest has booted with no sign of our seed.
func (w *waiter) seedIgnored() bool {
	if w.report.Outcome == cloudinit.NoSeed {
		return true
	}
	return !w.report.CloudInitSeen && !w.promptAt.IsZero() && time.Since(w.promptAt) > w.patience.seed
}

func (w *waiter) cloudInitDone(ctx context.Context) (bool, error) {
	if w.report.Outcome == cloudinit.Booting {
		w.inquire(ctx)
	}
	switch {
	case w.report.Outcome == cloudinit.Done:
		return true, nil
	case w.report.Outcome == cloudinit.Failed && w.m.Kind == machine.Container:
		// Its messages reach the log a moment after its verdict.
		time.Sleep(2 * w.patience.poll)
		_ = w.observe(ctx)
		return false, w.failf("its set-up failed. %s%s", w.report.Cause, bullets(w.report.Errors))
	case w.report.Outcome == cloudinit.Failed:
		return false, w.failf("cloud-init failed. %s%s", w.report.Cause, bullets(w.report.Errors))
	case w.inquiry.disabled && w.m.Provisioned:
		return true, nil
	case !w.seedIgnored():
		return false, nil
	case w.m.Provisioned:
		// People switch cloud-init off once it has done its work.
		return true, nil
	case w.report.Outcome != cloudinit.NoSeed && w.promptHasName():
		// Only the seed can have named it, so cloud-init is merely quiet.
		return false, nil
	}
	return false, w.failNoSeed()
}

func (w *waiter) promptHasName() bool {
	host, _, _ := strings.Cut(w.m.Name, ".")
	return bytes.Contains(w.console, []byte("\n"+host+" login:"))
}

func (w *waiter) hasAddress(ctx context.Context) (bool, error) {
	m, err := access.Locate(ctx, w.driver, w.project, w.m.ID)
	if err != nil {
		return false, err
	}
	w.m = m
	if len(m.Addresses) == 0 && w.report.Outcome == cloudinit.Done && len(w.report.Addresses) > 0 {
		// On a bridge, only the guest knows its address.
		return false, w.record(ctx)
	}
	return len(m.Addresses) > 0, nil
}

// record stores with the machine what its console said about it.
func (w *waiter) record(ctx context.Context) (err error) {
	seen := machine.Sighting{Addresses: w.report.Addresses}
	for _, key := range w.report.HostKeys {
		if fields := strings.Fields(key); len(fields) >= 2 && fields[0] == "ssh-ed25519" {
			seen.HostKey = fields[0] + " " + fields[1]
		}
	}
	if err := w.driver.MarkProvisioned(ctx, w.m.ID, seen); err != nil {
		return err
	}
	w.m, err = access.Locate(ctx, w.driver, w.project, w.m.ID)
	return err
}

// reach waits for a condition short of the end of cloud-init.
func (w *waiter) reach(ctx context.Context, what string, met func(context.Context) (bool, error)) error {
	err := w.until(ctx, what, func(ctx context.Context) (bool, error) {
		ok, err := met(ctx)
		// The agent's own error says why there is no address.
		if q := &w.inquiry; !ok && err == nil && q.agent != nil && len(w.m.Addresses) == 0 && w.m.Kind != machine.Container && q.failure == nil {
			if _, failure := q.agent.ReadGuestFile(ctx, w.m.ID, resultFile); !errors.Is(failure, fs.ErrNotExist) && ctx.Err() == nil {
				q.failure = failure
			}
		}
		return ok, err
	})
	if err == nil && w.inquiry.agent != nil {
		// The machine is ready all the same, and without the record a refresh asks it.
		_ = w.inquiry.agent.NoteAddresses(ctx, w.m.ID)
	}
	return err
}

// container waits for the end of a container's set-up, where it reports that, and
// for its address.
func (w *waiter) container(ctx context.Context) error {
	if w.m.Reports && w.log != nil {
		if err := w.until(ctx, "its set-up", w.cloudInitDone); err != nil {
			return err
		}
	}
	what, met := "an address", w.hasAddress
	if len(w.m.NICs) == 0 {
		what, met = "it to run", func(context.Context) (bool, error) { return true, nil }
	}
	if err := w.until(ctx, what, met); err != nil {
		return err
	}
	return w.confirm(ctx)
}
