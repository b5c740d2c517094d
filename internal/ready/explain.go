package ready

import (
	"errors"
	"fmt"
	"strings"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
)

func (w *waiter) failNoSeed() error {
	cause := w.report.Cause
	if w.report.Outcome != cloudinit.NoSeed {
		cause = `It reached a login prompt and cloud-init never ran. Use a cloud image, which has cloud-init with NoCloud enabled, ` +
			`or set wait_for = "address" or "none".`
	}
	return w.failf("the guest never read its cloud-init seed, so it has no user or keys. %s", cause)
}

func (w *waiter) likelyCause() string {
	switch {
	case w.obstacle != nil && w.inquiry.failure != nil:
		return "The last attempt at SSH ended: " + w.obstacle.Error() + ". " + w.inquiry.explain()
	case w.obstacle != nil:
		return "The last attempt ended: " + w.obstacle.Error() + "."
	case w.m.Kind == machine.Container && w.report.Outcome == cloudinit.Booting && w.m.Reports && !w.report.CloudInitSeen:
		return "Its init has not finished booting: look for a service that waits, often for a network with no DHCP."
	case w.report.Cause != "":
		return w.report.Cause
	case w.inquiry.failure != nil:
		return w.inquiry.explain()
	case w.log != nil && len(w.console) == 0:
		return "The console is silent: check that the image is bootable and suits the firmware."
	}
	return "Check that its network has DHCP, or give it a static address."
}

func (w *waiter) note(summary, detail string) {
	w.notes = append(w.notes, machine.Note{Summary: fmt.Sprintf("Machine %q %s", w.m.Name, summary), Detail: detail})
}

// failf returns an error that ends with the console's last lines. They are
// indented, which keeps the engine from wrapping them.
func (w *waiter) failf(format string, a ...any) error {
	text := fmt.Sprintf(format, a...)
	if tail := strings.TrimRight(cloudinit.Tail(w.console, consoleShown), "\n"); tail != "" && w.inquiry.agent != nil {
		text += "\n\nThe console's last lines:\n  " + strings.ReplaceAll(tail, "\n", "\n  ")
	} else if tail != "" {
		text += fmt.Sprintf("\n\nThe console's last lines (all of them: guestform logs %s):\n  %s", w.m.Name, strings.ReplaceAll(tail, "\n", "\n  "))
	}
	return errors.New(text)
}

func bullets(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString("\n  - " + line)
	}
	return text.String()
}
