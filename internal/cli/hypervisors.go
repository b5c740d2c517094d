package cli

import (
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// hypervisors opens those that the check of a plan turns out to need, each once.
type hypervisors struct {
	session *session
	drivers map[string]machine.Driver
}

func (h *hypervisors) open(url string) (machine.Driver, error) {
	if driver, opened := h.drivers[url]; opened {
		return driver, nil
	}
	project, err := owner.OpenProject(".")
	if err != nil {
		return nil, err
	}
	driver, err := h.session.Open(h.session.login(url, project, !h.session.isNative(url)))
	if err != nil {
		return nil, err
	}
	if h.drivers == nil {
		h.drivers = map[string]machine.Driver{}
	}
	h.drivers[url] = driver
	return driver, nil
}

func (h *hypervisors) close() {
	for _, driver := range h.drivers {
		_ = driver.Close() // nothing is in flight
	}
}
