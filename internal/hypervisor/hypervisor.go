// Package hypervisor picks the driver for a URL.
package hypervisor

import (
	"cmp"
	"fmt"
	"os"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
)

// Config says which hypervisor to use, and for whom.
type Config struct {
	// URL defaults to GUESTFORM_URL, and then to the local libvirt.
	URL string
	// Accelerator is "auto", "kvm" or "emulation". It defaults to
	// GUESTFORM_ACCELERATOR, and then to "auto".
	Accelerator string
	Project     owner.Project
	Progress    progress.Sink
}

// Open returns the driver for cfg. The driver connects at its first use.
func Open(cfg Config) (machine.Driver, error) {
	accelerator := libvirt.Accelerator(cmp.Or(cfg.Accelerator, os.Getenv("GUESTFORM_ACCELERATOR"), string(libvirt.Auto)))
	if accelerator != libvirt.Auto && accelerator != libvirt.KVM && accelerator != libvirt.Emulation {
		return nil, fmt.Errorf(`%q is not an accelerator: set accelerator or GUESTFORM_ACCELERATOR to "auto", "kvm" or "emulation"`, accelerator)
	}
	target, err := resolve(cmp.Or(cfg.URL, os.Getenv("GUESTFORM_URL")))
	if err != nil {
		return nil, err
	}
	cache, err := image.DefaultOptions()
	if err != nil {
		return nil, err
	}
	return libvirt.New(libvirt.Config{
		Target: target, Accelerator: accelerator, Project: cfg.Project,
		Images: image.NewStore(cache), Progress: cfg.Progress,
	}), nil
}

func resolve(url string) (dial.Target, error) {
	if url == "" {
		return dial.Default()
	}
	return dial.Parse(url)
}
