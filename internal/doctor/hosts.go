package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/engine"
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
	case errors.Is(err, engine.ErrNotFound) && engine.Offline():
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
	// unknown names the settings that cannot be evaluated.
	unknown []string
}

func (h *host) native() bool { return h.provider.Dialect == project.Native }

// managed returns the resources on h of these kinds.
func (h *host) managed(kinds ...string) []*project.Resource {
	return slices.DeleteFunc(slices.Clone(h.users), func(r *project.Resource) bool { return r.Data || !slices.Contains(kinds, kind(r)) })
}

// setting returns an argument of the provider, or else the first of the variables that is set.
func (h *host) setting(name string, variables ...string) string {
	v := h.provider.Get(name)
	if !v.IsKnown() {
		h.unknown = append(h.unknown, name)
	}
	text := v.String()
	for _, variable := range variables {
		text = cmp.Or(text, os.Getenv(variable))
	}
	return text
}

// address is setting for the argument that names the hypervisor.
func (h *host) address(name string, variables ...string) string {
	h.at = h.provider.Get(name).At
	return h.setting(name, variables...)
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
		h := &host{exam: e, provider: p, at: p.At}
		h.users = slices.DeleteFunc(slices.Clone(e.Resources), func(r *project.Resource) bool { return r.Provider != p })
		ctx, cancel := context.WithTimeout(ctx, hostPatience)
		switch p.Dialect {
		case project.Native:
			h.checkOwn(ctx)
		case project.Libvirt08, project.Libvirt09:
			h.checkURI(ctx)
		default:
			h.checkEndpoint(ctx)
		}
		cancel()
	}
}

// evaluated reports whether every setting that was read is known. Guessing at
// one could send a login to the wrong host.
func (h *host) evaluated() bool {
	if h.unknown != nil {
		h.add(Info, NotChecked, h.provider.Get(h.unknown[0]).At, fmt.Sprintf("The hypervisor was not checked, as the provider's %s cannot be worked out from the files.", h.unknown[0]),
			"If it comes from a variable, give that with -var, -var-file or TF_VAR_.")
	}
	return h.unknown == nil
}

func (h *host) unreachable(err error) {
	cause, fix := causeAndFix(err.Error(), "Check the provider's address and login, and that the host is up.", ". ", "; ", ": set ", ": write ")
	if rest := strings.TrimPrefix(err.Error(), cause); strings.HasPrefix(rest, ": ") {
		fix = sentence(rest[2:])
	}
	h.add(Error, Connection, h.at, sentence(cause), fix)
}

// checkOwn checks the hypervisor of the native provider.
func (h *host) checkOwn(ctx context.Context) {
	cfg := hypervisor.Config{
		URL: h.address("url"), Token: h.setting("token"), User: h.setting("user"), Password: h.setting("password"),
		CAFile: h.setting("ca_file"), Fingerprint: h.setting("fingerprint"), Accelerator: h.setting("accelerator", "GUESTFORM_ACCELERATOR"),
	}
	if insecure, err := strconv.ParseBool(h.setting("insecure")); err == nil {
		cfg.Insecure = &insecure
	}
	for _, endpoint := range h.provider.Each("endpoints") {
		if text, known := endpoint.Text(); known {
			cfg.Endpoints = append(cfg.Endpoints, text)
		}
	}
	if !h.evaluated() {
		return
	}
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
func (h *host) checkURI(ctx context.Context) {
	uri := cmp.Or(h.address("uri", "LIBVIRT_DEFAULT_URI"), "qemu:///system")
	if !h.evaluated() {
		return
	}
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
func (h *host) checkEndpoint(ctx context.Context) {
	var cfg api.Config
	var endpoint, insecure, variables string
	if h.provider.Dialect == project.BPG {
		setting := func(name string) string {
			return h.setting(name, "PROXMOX_VE_"+strings.ToUpper(name), "PM_VE_"+strings.ToUpper(name))
		}
		h.at, variables = h.provider.Get("endpoint").At, "endpoint and api_token, or PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN"
		endpoint, insecure = setting("endpoint"), setting("insecure")
		if cfg.Token = setting("api_token"); cfg.Token == "" {
			cfg.User, cfg.Password = setting("username"), setting("password")
		}
	} else {
		variables = "pm_api_url, pm_api_token_id and pm_api_token_secret, or the same in capitals as variables"
		endpoint, insecure = h.address("pm_api_url", "PM_API_URL"), h.setting("pm_tls_insecure", "PM_TLS_INSECURE")
		if id := h.setting("pm_api_token_id", "PM_API_TOKEN_ID"); id != "" {
			cfg.Token = id + "=" + h.setting("pm_api_token_secret", "PM_API_TOKEN_SECRET")
		} else {
			cfg.User, cfg.Password = h.setting("pm_user", "PM_USER"), h.setting("pm_password", "PM_PASS")
		}
		// Its 2.9 releases, alone, verify certificates only when they are told to.
		if h.provider.Dialect == project.Telmate2 && strings.HasPrefix(cmp.Or(h.provider.Version, "2.9"), "2.9") {
			insecure = cmp.Or(insecure, "true")
		}
	}
	if !h.evaluated() {
		return
	}
	if endpoint == "" || cfg.Token == "" && cfg.Password == "" {
		h.add(Warning, NotChecked, h.at, "The hypervisor was not checked, as the provider has no address, or neither a token nor a password.", "Set "+variables+".")
		return
	}
	// To these providers, an address without a port means HTTPS's own.
	if u, err := url.Parse(strings.TrimSpace(endpoint)); err == nil && u.Scheme == "https" && u.Hostname() != "" && u.Port() == "" {
		u.Host += ":443"
		endpoint = u.String()
	}
	cfg.Endpoints = []string{endpoint}
	cfg.Insecure, _ = strconv.ParseBool(insecure)
	client, err := api.New(cfg)
	if err != nil {
		h.unreachable(err)
		return
	}
	driver := proxmox.New(proxmox.Config{Client: client})
	defer driver.Close()
	h.checkCluster(ctx, driver)
}
