package check

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/guestform/guestform/internal/machine"
)

// host checks what a plan does on one hypervisor. It asks the hypervisor each
// question once at most, and only when a check needs the answer.
type host struct {
	url     string
	changes []*change
	held    []machine.NameTakenError
	report  *Report

	// strangers are the guests that no resource stands for.
	strangers func() []machine.Listing
	wiring    func() machine.Wiring
	capacity  func(storages []string) machine.Capacity
}

func newHost(ctx context.Context, url string, changes []*change, held []machine.NameTakenError, open func(string) (machine.Driver, error), report *Report) *host {
	h := &host{url: url, held: held, report: report}
	for _, c := range changes {
		if c.after.URL == url || c.before.URL == url {
			h.changes = append(h.changes, c)
		}
	}
	// A question that goes unanswered proves no fault.
	ask := func(about string, question func(machine.Driver) error) {
		driver, err := open(url)
		if err == nil {
			err = question(driver)
		}
		if err != nil {
			h.warnf("the plan was not checked against the %s of %s: %v", about, url, err)
		}
	}
	h.strangers = sync.OnceValue(func() (guests []machine.Listing) {
		ask("other guests", func(driver machine.Driver) (err error) {
			guests, err = driver.List(ctx)
			return err
		})
		return slices.DeleteFunc(guests, func(g machine.Listing) bool {
			return slices.ContainsFunc(h.changes, func(c *change) bool { return c.what == "machine" && c.before.ID == g.PublicID })
		})
	})
	h.wiring = sync.OnceValue(func() (wiring machine.Wiring) {
		ask("networks", func(driver machine.Driver) (err error) {
			if surveyor, ok := driver.(machine.Surveyor); ok {
				wiring, err = surveyor.Wiring(ctx)
			}
			return err
		})
		return wiring
	})
	h.capacity = func(storages []string) (capacity machine.Capacity) {
		ask("free space and memory", func(driver machine.Driver) (err error) {
			if gauge, ok := driver.(machine.Gauge); ok {
				capacity, err = gauge.Capacity(ctx, storages)
			}
			return err
		})
		return capacity
	}
	return h
}

func (h *host) failf(format string, a ...any) {
	fault := fmt.Errorf(format, a...)
	if !slices.ContainsFunc(h.report.Faults, func(known error) bool { return known.Error() == fault.Error() }) {
		h.report.Faults = append(h.report.Faults, fault)
	}
}

func (h *host) warnf(format string, a ...any) {
	if warning := fmt.Sprintf(format, a...); !slices.Contains(h.report.Warnings, warning) {
		h.report.Warnings = append(h.report.Warnings, warning)
	}
}

func (h *host) all(what string) []*change {
	return slices.DeleteFunc(slices.Clone(h.changes), func(c *change) bool { return c.what != what })
}

// namesake reports whether the thing with this id has the name that c asks for. That
// is reported already, and whatever else the two share is the same fault.
func (h *host) namesake(c *change, id string) bool {
	holder, found := holderOf(c, h.held)
	return found && id != "" && holder.ID == id
}

func describeGuest(g machine.Listing) string {
	if g.Template {
		return fmt.Sprintf("template %q (id %s)", g.Name, g.PublicID)
	}
	return fmt.Sprintf("the guest %q (id %s, on %s)", g.Name, g.PublicID, g.Node)
}
