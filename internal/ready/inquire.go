package ready

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
)

// Each boot starts without these files.
const (
	resultFile   = "/run/cloud-init/result.json"
	disabledFile = "/run/cloud-init/disabled"
	loginTime    = 15 * time.Second
)

var errNoLogin = errors.New("its SSH server answers, but takes none of this computer's keys")

// inquiry is the state of a wait that asks the guest, as its console may not tell.
type inquiry struct {
	// agent is nil on a hypervisor that records every console.
	agent machine.Agent
	// console is why the console cannot be read, and failure why the agent last
	// could not be asked.
	console, failure error
	// alive is the last sign of life, heard the last from the console, and asked
	// the last question.
	alive, heard, asked time.Time
	// lockedOut is since when the guest's own SSH server has turned us away.
	lockedOut time.Time
	stage     string
	// disabled says that cloud-init is switched off in the guest. unconfirmed says
	// that the wait ended with a note, having seen no end of cloud-init.
	disabled, unconfirmed bool
}

// inquire reads cloud-init's result from the guest, unless the console is telling.
func (w *waiter) inquire(ctx context.Context) {
	q := &w.inquiry
	if q.agent == nil || w.report.CloudInitSeen && time.Since(q.heard) < w.patience.quiet || time.Since(q.asked) < w.patience.ask {
		return
	}
	q.asked = time.Now()
	result, err := w.readFile(ctx, resultFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return
	}
	q.alive, q.stage = time.Now(), "running"
	if err == nil {
		w.readResult(result)
	} else if w.m.Provisioned {
		_, err := w.readFile(ctx, disabledFile)
		q.disabled = err == nil
	}
}

// readFile asks the agent, and then SSH.
func (w *waiter) readFile(ctx context.Context, path string) ([]byte, error) {
	q := &w.inquiry
	if !errors.Is(q.failure, machine.ErrAgentRefused) {
		data, err := q.agent.ReadGuestFile(ctx, w.m.ID, path)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			q.failure = nil
			return data, err
		} else if ctx.Err() != nil {
			return nil, err
		}
		q.failure, q.stage = err, "no answer from the guest agent yet"
	}
	// An agent that may not read files may still tell the addresses.
	if !w.m.SSH.Host.IsValid() && errors.Is(q.failure, machine.ErrAgentRefused) {
		if m, err := access.Locate(ctx, w.driver, w.project, w.m.ID); err == nil {
			w.m = m
		}
	}
	if !w.m.SSH.Host.IsValid() {
		return nil, q.failure
	}
	data, err := w.readOverSSH(ctx, path)
	switch {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		w.obstacle, q.lockedOut = nil, time.Time{}
	case ctx.Err() == nil:
		if w.obstacle = err; errors.Is(err, errNoLogin) && q.lockedOut.IsZero() {
			q.lockedOut = time.Now()
		}
	}
	return data, err
}

func (w *waiter) readOverSSH(ctx context.Context, path string) ([]byte, error) {
	client, err := exec.LookPath("ssh")
	if err != nil {
		return nil, access.ErrNoClient
	}
	args, err := access.Args(w.project, w.m)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, loginTime)
	defer cancel()
	quiet := []string{"-o", "BatchMode=yes", "-o", "ConnectTimeout=3", "-o", "ControlPath=none", "-T"}
	cmd := exec.CommandContext(ctx, client, append(append(quiet, args...), "cat "+path)...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	var exit *exec.ExitError
	if !errors.As(err, &exit) {
		return out, err
	}
	switch said := strings.TrimSpace(string(exit.Stderr)); {
	case exit.ExitCode() == 1 && strings.Contains(said, path):
		return nil, fs.ErrNotExist
	case strings.Contains(said, "Permission denied (") && !strings.Contains(said, "System is booting up"):
		return nil, errNoLogin
	case said != "":
		return nil, errors.New(strings.TrimSpace(said[strings.LastIndex(said, "\n")+1:]))
	}
	return nil, fmt.Errorf("ssh: %w", err)
}

// readResult takes the outcome from cloud-init's result file. One that cannot be
// read is still being written.
func (w *waiter) readResult(data []byte) {
	var result struct {
		V1 *struct {
			Datasource string   `json:"datasource"`
			Errors     []string `json:"errors"`
		} `json:"v1"`
	}
	if json.Unmarshal(data, &result) != nil || result.V1 == nil {
		return
	}
	switch source := result.V1.Datasource; {
	case len(result.V1.Errors) > 0:
		w.report.Outcome, w.report.Errors = cloudinit.Failed, result.V1.Errors
		w.report.Cause = "Its log is /var/log/cloud-init-output.log in the guest. It said:"
	case !strings.Contains(source, "NoCloud"):
		w.report.Outcome = cloudinit.NoSeed
		w.report.Cause = fmt.Sprintf("cloud-init used %q instead: enable NoCloud in the image's datasource_list.", source)
	default:
		w.report.Outcome = cloudinit.Done
	}
}

func (q inquiry) explain() string {
	text := ""
	if q.failure != nil {
		text = fmt.Sprintf("The guest agent was last asked with this result: %v. ", q.failure)
	}
	if q.console != nil {
		text += fmt.Sprintf("The console cannot be read: %v. ", q.console)
	}
	return text + "Check that the image boots, that its network has DHCP, and that it has qemu-guest-agent or can install it; " +
		`or give it a static address that this computer reaches, or set wait_for = "none".`
}

// giveUp ends a wait in which nothing tells how the guest is doing. Only a guest
// that shows the host key from its seed has proved that it booted and read that.
func (w *waiter) giveUp(what string) error {
	q := &w.inquiry
	if what == "cloud-init" && !q.lockedOut.IsZero() && w.m.SSH.HostKey != "" {
		q.unconfirmed = true
		w.note("is up, but the end of cloud-init could not be seen", errNoLogin.Error()+". "+q.explain())
		return nil
	}
	cause := q.explain()
	if w.m.Kind == machine.Container {
		cause = "Check that its network has DHCP, or give it a static address."
	}
	if w.obstacle != nil {
		cause = fmt.Sprintf("The last attempt at SSH ended: %v. %s", w.obstacle, cause)
	}
	return w.failf("gave up waiting for %s after %s without a sign of it. %s\nIf it is only slow, raise timeouts: a silent guest gets a third of the time.", what, w.patience.blind, cause)
}
