package ready

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/machine"
)

func (w *waiter) takesLogins(ctx context.Context) (bool, error) {
	if w.m.SSH.HostKey != "" && !w.m.Provisioned && w.seedIgnored() && !w.promptHasName() {
		return false, w.failNoSeed()
	}
	if ok, err := w.hasAddress(ctx); !ok {
		return false, err
	}
	if w.m.SSH.Unroutable {
		return false, errors.New(`its address is private to the hypervisor, and this connection cannot carry SSH there: ` +
			`use a qemu+ssh URL, or wait_for = "cloud-init"`)
	}
	done, err := w.admitLogin(ctx)
	if err != nil {
		return false, err
	}
	defer done()
	err = access.Probe(ctx, w.project, w.m, true)
	if errors.Is(err, access.ErrNoClient) {
		return false, err
	}
	if ctx.Err() == nil {
		w.obstacle = err
	}
	return err == nil, nil
}

// admitLogin keeps a fleet's checks from flooding the SSH server of its hypervisor.
func (w *waiter) admitLogin(ctx context.Context) (done func(), _ error) {
	if gateway, ok := w.driver.(machine.Gateway); ok {
		return gateway.AdmitLogin(ctx)
	}
	return func() {}, nil
}

// confirm checks that a machine whose cloud-init has finished answers on SSH.
// Silence is only a note, since user-data may have moved or closed the port and
// a failure would have the engine replace the machine.
func (w *waiter) confirm(ctx context.Context) error {
	if err := w.record(ctx); err != nil {
		return err
	}
	if len(w.report.Warnings) > 0 {
		w.note("finished cloud-init with warnings", strings.TrimSpace(bullets(w.report.Warnings)))
	}
	if len(w.m.NICs) == 0 || w.m.SSH.Unroutable || !w.m.Firewall.Opens(machine.SSHPort) {
		return nil
	}
	w.sink.Step(w.m.Name, "checking SSH")
	if err := w.answers(ctx); err != nil && w.m.Kind == machine.Container {
		w.note("is running, but SSH could not be confirmed", err.Error()+".")
	} else if err != nil {
		w.note("finished cloud-init, but SSH could not be confirmed", err.Error()+".")
	}
	return nil
}

// answers returns why the machine's SSH server has not shown its host key in time, or nil.
func (w *waiter) answers(ctx context.Context) error {
	done, err := w.admitLogin(ctx)
	if err != nil {
		return fmt.Errorf("the wait ended before its turn to be checked (%w)", err)
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, w.patience.ssh)
	defer cancel()
	obstacle := errors.New("it has no address; check that its network has DHCP, or give it a static address")
	refused := false
	for ctx.Err() == nil && !errors.Is(obstacle, access.ErrNoClient) {
		if ok, _ := w.hasAddress(ctx); ok {
			err := access.Probe(ctx, w.project, w.m, false)
			if err == nil {
				return nil
			}
			if ctx.Err() == nil {
				obstacle, refused = err, true
			} else if !refused {
				obstacle = fmt.Errorf("this computer got no answer from %s within %s", w.m.SSH.Host, w.patience.ssh)
			}
		}
		time.Sleep(w.patience.poll)
	}
	return obstacle
}
