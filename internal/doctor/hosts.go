package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/environ"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// hostPatience bounds the checks of one hypervisor. It is more than a driver
// takes to give up on connecting, so that the driver's reason is the one shown.
const hostPatience = time.Minute

func (e *exam) checkEngine(origin string) {
	found, err := engine.Find(origin)
	switch {
	case err == nil:
		e.checked("%s", found)
	case errors.Is(err, engine.ErrNotFound) && environ.Offline():
		e.add(Error, Engine, project.Position{}, "Neither tofu nor terraform is on PATH, and GUESTFORM_OFFLINE forbids a download.", "Install OpenTofu or Terraform 1.6 or later, or set GUESTFORM_ENGINE to the path of one.")
	case errors.Is(err, engine.ErrNotFound):
		e.add(Warning, Engine, project.Position{}, "Neither tofu nor terraform is on PATH.", "Install OpenTofu or Terraform 1.6 or later, or run `guestform init`, which offers to download OpenTofu.")
	default:
		cause, fix := causeAndFix(err.Error(), "Point GUESTFORM_ENGINE at OpenTofu or Terraform 1.6 or later.", ". ", "): ", ": ")
		e.add(Error, Engine, project.Position{}, sentence(cause+strings.Repeat(")", max(0, strings.Count(cause, "(")-strings.Count(cause, ")")))), fix)
	}
}

// host is a hypervisor, as one provider configuration reaches and uses it.
type host struct {
	*exam
	provider *project.Provider
	users    []*project.Resource
	// at is where the files name it, if they do.
	at project.Position
}

func (h *host) native() bool { return h.provider.Dialect == project.Native }

// managed returns the resources on h of these kinds.
func (h *host) managed(kinds ...string) []*project.Resource {
	return slices.DeleteFunc(slices.Clone(h.users), func(r *project.Resource) bool { return r.Data || !slices.Contains(kinds, kind(r)) })
}

func (e *exam) checkHosts(ctx context.Context) {
	providers := slices.DeleteFunc(slices.Clone(e.Providers), func(p *project.Provider) bool { return p.Dialect == "" })
	if len(providers) == 0 {
		if i := slices.IndexFunc(e.Problems, func(p project.Problem) bool { return p.Kind == project.Syntax }); i >= 0 {
			e.add(Info, NotChecked, e.Problems[i].At, "No hypervisor was checked, as a file that cannot be read may name one.", "Correct the file, and run doctor again.")
			return
		}
		providers = []*project.Provider{{Dialect: project.Native}}
	}
	for _, p := range providers {
		h := &host{exam: e, provider: p, at: p.Get(p.Dialect.Settings().URL.Argument).At}
		login := p.Dialect.Login(p.Value)
		// Guessing at a setting could send a login to the wrong host.
		if login.Unknown != nil {
			h.add(Info, NotChecked, p.Get(login.Unknown[0]).At, fmt.Sprintf("The hypervisor was not checked, as the provider's %s cannot be worked out from the files.", login.Unknown[0]),
				"If it comes from a variable, give that with -var, -var-file or TF_VAR_.")
			continue
		}
		h.users = slices.DeleteFunc(slices.Clone(e.Resources), func(r *project.Resource) bool { return r.Provider != p })
		ctx, cancel := context.WithTimeout(ctx, hostPatience)
		switch p.Dialect {
		case project.Native:
			h.checkOwn(ctx, login.Config)
		case project.Libvirt08, project.Libvirt09:
			h.checkURI(ctx, cmp.Or(login.URL, "qemu:///system"))
		default:
			h.checkEndpoint(ctx, login.Config)
		}
		cancel()
	}
}

func (h *host) unreachable(err error) {
	cause, fix := causeAndFix(err.Error(), "Check the provider's address and login, and that the host is up.", ". ", "; ", ": set ", ": write ")
	if rest := strings.TrimPrefix(err.Error(), cause); strings.HasPrefix(rest, ": ") {
		fix = sentence(rest[2:])
	}
	h.add(Error, Connection, h.at, sentence(cause), fix)
}

// checkOwn checks the hypervisor of the native provider.
func (h *host) checkOwn(ctx context.Context, cfg hypervisor.Config) {
	driver, err := hypervisor.Open(cfg)
	if err != nil {
		h.refused(err)
		return
	}
	defer driver.Close()
	switch driver := driver.(type) {
	case *proxmox.Driver:
		h.checkCluster(ctx, driver)
	case *libvirt.Driver:
		h.checkDaemon(ctx, driver, libvirt.Accelerator(cfg.Accelerator), cmp.Or(cfg.URL, os.Getenv("GUESTFORM_URL")) == "")
	}
}

// checkURI checks the hypervisor of dmacvicar/libvirt.
func (h *host) checkURI(ctx context.Context, uri string) {
	target, err := dial.Parse(uri)
	if err != nil {
		// That provider has transports and parameters of its own.
		cause, fix := causeAndFix(err.Error(), "Give a URI that virsh takes.", ". ")
		h.add(Info, NotChecked, h.at, "The hypervisor was not checked: "+cause+".", fix)
		return
	}
	driver := libvirt.New(libvirt.Config{Target: target, Accelerator: libvirt.Auto})
	defer driver.Close()
	h.checkDaemon(ctx, driver, libvirt.Auto, false)
}

// checkEndpoint checks the cluster of bpg/proxmox or Telmate/proxmox, with that
// provider's login and never with guestform's.
func (h *host) checkEndpoint(ctx context.Context, login hypervisor.Config) {
	p := h.provider
	if login.URL == "" || login.Token == "" && login.Password == "" {
		var arguments, variables []string
		settings := p.Dialect.Settings()
		for _, s := range append([]project.Setting{settings.URL}, settings.Token...) {
			arguments, variables = append(arguments, s.Argument), append(variables, s.Variables[0])
		}
		h.add(Warning, NotChecked, h.at, "The hypervisor was not checked, as the provider has no address, or neither a token nor a password.",
			fmt.Sprintf("Set %s, or %s.", strings.Join(arguments, " and "), strings.Join(variables, " and ")))
		return
	}
	// Telmate's 2.9 releases, alone, verify certificates only when they are told to.
	insecure := p.Dialect == project.Telmate2 && strings.HasPrefix(cmp.Or(p.Version, "2.9"), "2.9")
	if login.Insecure != nil {
		insecure = *login.Insecure
	}
	client, err := api.New(api.Config{Endpoints: []string{login.URL}, Token: login.Token, User: login.User, Password: login.Password, Insecure: insecure})
	if err != nil {
		h.unreachable(err)
		return
	}
	driver := proxmox.New(proxmox.Config{Client: client})
	defer driver.Close()
	h.checkCluster(ctx, driver)
}
