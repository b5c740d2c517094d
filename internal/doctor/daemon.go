package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/wording"
)

// daemon is a libvirt host that has answered.
type daemon struct {
	*host
	libvirt.Checkup
	url string
}

// local returns where a path of this computer's settings is.
func (e *exam) local(path string) string { return filepath.Join(e.root, path) }

// refused reports a failure to reach libvirt.
func (h *host) refused(err error) {
	// The transport gives this advice for a local socket that is closed to the user.
	if strings.Contains(err.Error(), "Join the libvirt group") && h.checkGroup(Error, "You may not use the system's libvirt") {
		return
	}
	h.unreachable(err)
}

// checkDaemon checks a libvirt host. chosen says that no setting named it.
func (h *host) checkDaemon(ctx context.Context, driver *libvirt.Driver, accelerator libvirt.Accelerator, chosen bool) {
	// libvirt's calls take no context, and end with the connection.
	defer context.AfterFunc(ctx, func() { _ = driver.Close() })()
	checkup, err := driver.Checkup(ctx)
	if err != nil {
		h.refused(err)
		return
	}
	d := daemon{h, checkup, driver.URL()}
	// A socket can be forwarded from another computer.
	if name, err := os.Hostname(); err == nil && firstLabel(name) != firstLabel(d.Hostname) {
		d.Local = false
	}
	h.checked("%s (libvirt %s)", d.url, d.Release())
	if sockets, _ := filepath.Glob(h.local("/run/libvirt/*-sock")); chosen && d.Session && sockets != nil {
		h.checkGroup(Warning, "Machines go to qemu:///session, with user-mode networking only")
	}
	if !d.checkContainers() {
		d.checkKVM(accelerator)
	}
	d.checkPools(ctx, driver)
	d.checkNetworks()
	d.checkFilters()
	d.checkEFI()
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(strings.ToLower(name), ".")
	return label
}

// checkContainers reports whether the project's machines are all containers.
func (d daemon) checkContainers() (only bool) {
	machines := d.managed("machine")
	containers := slices.DeleteFunc(slices.Clone(machines), func(r *project.Resource) bool { return r.Get("kind").String() != "container" })
	if len(containers) > 0 && d.NoContainers != nil {
		separator := map[bool]string{true: ": ", false: ". "}[d.Session]
		cause, fix := causeAndFix(d.NoContainers.Error(), "Use another host.", separator)
		d.add(Error, Containers, containers[0].Get("kind").At, sentence(cause), fix)
	}
	return len(containers) > 0 && len(containers) == len(machines)
}

func (d daemon) checkKVM(accelerator libvirt.Accelerator) {
	at, required := d.at, accelerator == libvirt.KVM
	remedy := `set accelerator = "emulation" to accept that`
	if !d.native() {
		// Both lines have KVM as the usual type.
		i := slices.IndexFunc(d.managed("domain"), func(r *project.Resource) bool {
			return r.Get("type").IsKnown() && cmp.Or(r.Get("type").String(), "kvm") == "kvm"
		})
		if i < 0 {
			return
		}
		at, required, remedy = d.managed("domain")[i].Get("type").At, true, `set type = "qemu" to emulate`
	} else if required {
		at = d.provider.Get("accelerator").At
	}
	effect := "Machines are emulated, which is many times slower."
	if required {
		effect = "Machines that ask for it do not start."
	}
	switch {
	case d.native() && d.Unfit != nil && (!required || d.OffersKVM):
		cause, fix := causeAndFix(d.Unfit.Error(), "Use another host.", ": ")
		d.add(Error, KVM, at, sentence(cause), fix)
	case d.HardwareKVM || accelerator == libvirt.Emulation:
	case d.OffersKVM:
		d.add(Warning, KVM, at, fmt.Sprintf("%s offers KVM on a CPU without VT-x or AMD-V, where an ordinary kernel runs more slowly than under emulation.", d.url),
			"Turn on nested virtualization for that host, or "+remedy+".")
	default:
		d.add(worse(required), KVM, at, fmt.Sprintf("%s has no KVM that libvirt may use. %s", d.url, effect), d.kvmFix()+", or "+remedy+".")
	}
}

func (d daemon) kvmFix() string {
	switch _, err := os.Stat(d.local("/dev/kvm")); {
	case !d.Local || err != nil:
		return "Enable VT-x or AMD-V in the host's firmware (in a VM, nested virtualization) and load kvm_intel or kvm_amd"
	case d.Session:
		return "Get access to /dev/kvm with `sudo usermod -aG kvm $USER` and log in again"
	}
	return "Open /dev/kvm to QEMU with `sudo chgrp kvm /dev/kvm && sudo chmod 660 /dev/kvm` and restart libvirt"
}

// made returns the names of the pools or networks that the project makes, and
// false if one of them is unknown.
func (d daemon) made(kind string) (names []string, known bool) {
	for _, r := range d.managed(kind) {
		if !r.Get("name").IsKnown() {
			return nil, false
		}
		names = append(names, r.Get("name").String())
	}
	return names, true
}

func (d daemon) checkPools(ctx context.Context, driver *libvirt.Driver) {
	var uses []project.Value
	switch {
	case d.native() && len(d.users) == 0:
		uses = []project.Value{{At: d.at}}
	case d.native():
		for _, r := range d.managed("machine", "volume", "image") {
			uses = append(uses, r.Get("storage"))
		}
	default:
		for _, r := range d.managed("volume", "cloudinit_disk") {
			if kind(r) == "volume" || d.provider.Dialect == project.Libvirt08 {
				uses = append(uses, r.Get("pool"))
			}
		}
		for _, r := range d.managed("pool") {
			if dir := cmp.Or(r.Get("target", "path").String(), r.Get("path").String()); filepath.IsAbs(dir) {
				d.checkDirectory(libvirt.PoolState{Name: r.Get("name").String(), Dir: dir, HoldsFiles: true, Missing: true}, r.At)
			}
		}
	}
	done, known := d.made("pool")
	for _, use := range uses {
		name := cmp.Or(use.String(), "default")
		if !known || !use.IsKnown() || slices.Contains(done, name) {
			continue
		}
		done = append(done, name)
		if pool, found := d.findPool(ctx, driver, use); found {
			d.checkDirectory(pool, use.At)
		}
	}
}

func (d daemon) findPool(ctx context.Context, driver *libvirt.Driver, use project.Value) (libvirt.PoolState, bool) {
	if d.native() {
		pool, err := driver.PoolFor(ctx, use.String())
		if err != nil {
			cause, fix := causeAndFix(err.Error(), "Name another pool in storage.", ". ", ": ")
			d.add(Error, Pool, use.At, sentence(cause), fix)
		} else if !pool.Active && !pool.Missing {
			d.add(Info, Pool, use.At, fmt.Sprintf("Storage pool %q is stopped. An apply starts it.", pool.Name), d.startFix("pool", pool.Name))
		}
		return pool, err == nil
	}
	name := cmp.Or(use.String(), "default")
	var names []string
	for _, pool := range d.Pools {
		if names = append(names, pool.Name); pool.Name == name {
			if !pool.Active {
				d.add(Error, Pool, use.At, fmt.Sprintf("Storage pool %q is stopped.", name), d.startFix("pool", name))
			}
			return pool, true
		}
	}
	d.add(Error, Pool, use.At, fmt.Sprintf("%s has no storage pool %q (it has: %s).", d.url, name, wording.ListOrNone(names)),
		fmt.Sprintf("Name one of those, or make it with `virsh pool-define-as %s dir --target DIR && virsh pool-start --build %[1]s && virsh pool-autostart %[1]s`.", name))
	return libvirt.PoolState{}, false
}

func (d daemon) startFix(kind, name string) string {
	return fmt.Sprintf("Run `virsh -c '%s' '%s-start %s; %[2]s-autostart %[3]s'`.", d.url, kind, name)
}

// checkDirectory checks what only this computer's own files can tell of a pool.
func (d daemon) checkDirectory(pool libvirt.PoolState, at project.Position) {
	if !d.Local || !pool.HoldsFiles {
		return
	}
	dir := filepath.Clean(pool.Dir)
	if _, err := os.Stat(d.local(dir)); errors.Is(err, fs.ErrNotExist) && !pool.Active && !pool.Missing {
		d.add(Error, Pool, at, fmt.Sprintf("The directory of storage pool %q, %s, is not there.", pool.Name, dir), fmt.Sprintf("Mount it, or make it with `virsh -c '%s' pool-build %s`.", d.url, pool.Name))
	}
	// Security modules judge the path that links lead to.
	if real, err := filepath.EvalSymlinks(d.local(dir)); err == nil {
		if rel, err := filepath.Rel(d.root, real); err == nil && filepath.IsLocal(rel) {
			dir = filepath.Join("/", rel)
		}
	}
	if !d.Session {
		d.checkTraversal(pool.Name, at, filepath.Clean(pool.Dir), dir)
		d.checkAppArmor(pool.Name, dir, at)
		d.checkSELinux(pool.Name, dir, at)
	}
}

func (d daemon) checkNetworks() {
	var uses []project.Value
	for _, r := range d.managed("machine", "domain") {
		for _, nic := range r.Each("networks") {
			uses = append(uses, nic.Get("name"))
		}
		for _, nic := range r.Each("network_interface") {
			uses = append(uses, nic.Get("network_name"))
		}
		for _, nic := range r.Get("devices").Each("interfaces") {
			uses = append(uses, nic.Get("source", "network", "network"))
		}
	}
	done, known := d.made("network")
	for _, use := range uses {
		name := use.String()
		if !known || name == "" || slices.Contains(done, name) {
			continue
		}
		done = append(done, name)
		// The native driver starts a network that a machine names.
		if running, found := d.Networks[name]; !found {
			d.add(Error, Network, use.At, fmt.Sprintf("%s has no network %q.", d.url, name), setAt(use, "Name one that `virsh net-list --all` shows, or make it with `virsh net-define`."))
		} else if !running && !d.native() {
			d.add(Error, Network, use.At, fmt.Sprintf("Network %q is stopped.", name), d.startFix("net", name))
		}
	}
}

// checkFilters reports the first use of a filter on a host that would ignore it.
func (d daemon) checkFilters() {
	off := libvirt.BridgeSettingsOff(os.DirFS(d.local("/")))
	if !d.Local || !d.native() || len(off) == 0 {
		return
	}
	for _, r := range d.managed("machine", "network") {
		use := r.Get("firewall")
		if isolate, _ := r.Get("isolate").Bool(); isolate {
			use = r.Get("isolate")
		}
		if use.IsSet() {
			d.add(Error, Network, use.At, "This host's kernel keeps bridged traffic from iptables, so firewall and isolate would do nothing.",
				fmt.Sprintf("Run `sudo sysctl -w %s`, and keep that in /etc/sysctl.d.", strings.Join(off, " ")))
			return
		}
	}
}

func (d daemon) checkEFI() {
	const lastThatDrops = 9_000_999
	for _, r := range d.managed("domain") {
		if firmware := r.Get("os", "firmware"); firmware.String() == "efi" && d.Version <= lastThatDrops {
			d.onlyUpstream(EFIReadBack, firmware.At,
				fmt.Sprintf(`libvirt %s leaves firmware = "efi" out when it gives a domain back, and dmacvicar/libvirt then fails with "inconsistent result".`, d.Release()),
				"Upgrade libvirt, or name the firmware's files with os.loader and os.nv_ram in place of firmware and firmware_info.")
		}
	}
}
