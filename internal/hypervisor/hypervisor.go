// Package hypervisor picks the driver for a URL.
package hypervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// Config says which hypervisor to use, and for whom.
type Config struct {
	// URL is a libvirt URI, or a Proxmox node such as "https://pve1:8006". It
	// defaults to GUESTFORM_URL, and then to the local libvirt.
	URL string

	// Endpoints are further nodes of a Proxmox cluster, for when URL cannot be
	// reached. They default to GUESTFORM_ENDPOINTS, separated by commas, unless URL
	// names another cluster than GUESTFORM_URL.
	Endpoints []string
	// A Proxmox login is a Token, or a User and Password. If neither Token nor
	// Password is set, they come from GUESTFORM_TOKEN and GUESTFORM_PASSWORD. User
	// defaults to GUESTFORM_USER.
	Token, User, Password string
	// Ticket, CSRF, MinTLS and Route are as in api.Config. Only dialects have them.
	Ticket, CSRF string
	MinTLS       uint16
	Route        api.Route
	// At most one of these says which Proxmox certificates to trust. If none does,
	// they come from GUESTFORM_CA_FILE, GUESTFORM_FINGERPRINT and GUESTFORM_INSECURE.
	CAFile, Fingerprint string
	Insecure            *bool
	// Dialect says that another provider's block names the hypervisor. The environment's
	// login, endpoints and GUESTFORM_INSECURE are then left out, as they may be meant for
	// another cluster, and an older Proxmox VE is accepted.
	Dialect bool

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
	cache, err := image.DefaultOptions()
	if err != nil {
		return nil, err
	}
	url := cmp.Or(cfg.URL, os.Getenv("GUESTFORM_URL"))
	if IsProxmox(url) {
		client, err := ProxmoxClient(cfg)
		if err != nil {
			return nil, err
		}
		return proxmox.New(proxmox.Config{
			Client: client, Project: cfg.Project, Images: image.NewStore(cache), Progress: cfg.Progress,
			Emulate: accelerator == libvirt.Emulation, NeedKVM: accelerator == libvirt.KVM, Offline: cache.Offline, AnyRelease: cfg.Dialect,
		}), nil
	}
	if cfg.Token != "" || cfg.User != "" || cfg.Password != "" || cfg.CAFile != "" || cfg.Fingerprint != "" || len(cfg.Endpoints) > 0 || cfg.Insecure != nil && *cfg.Insecure {
		return nil, errors.New(`token, user, password, endpoints, ca_file, fingerprint and insecure are for Proxmox: ` +
			`set url or GUESTFORM_URL to a node such as "https://pve1:8006", or remove them to use libvirt`)
	}
	target, err := resolve(url)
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
