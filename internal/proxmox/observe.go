package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	// maxHops bounds the pursuit of a guest that keeps moving.
	maxHops = 4
	// shellPatience is how long a guest may be half made before a read gives up.
	shellPatience = 2 * time.Minute
)

// errInvisible marks a guest that exists, and that the login may not see.
var errInvisible = errors.New("cannot see it")

// view says how a configuration shows its pending changes.
type view bool

const (
	inForce     view = false
	withPending view = true
)

func (d *Driver) readConfig(ctx context.Context, at place) (api.Object, error) {
	return d.readConfigAs(ctx, at, inForce)
}

func (d *Driver) readConfigAs(ctx context.Context, at place, shown view) (api.Object, error) {
	return api.Get[api.Object](ctx, d.api, at.path("config"), api.Params{"current": api.Flag(shown == inForce)})
}

func (d *Driver) lastPlace(vmid int) (place, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	at, known := d.places[vmid]
	return at, known
}

func (d *Driver) notePlace(at place) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.places[at.vmid] = at
}

// notePlaces keeps where a list has the guests that have not been found yet.
func (d *Driver) notePlaces(entries []api.Object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, entry := range entries {
		at := placeOf(entry)
		if _, known := d.places[at.vmid]; !known {
			d.places[at.vmid] = at
		}
	}
}

// open reads whichever guest has this VMID, wherever it is. A node says the same
// of a guest that moved as of one that was deleted, and lists hide what the login
// may not see, so only an id that is free counts as gone.
func (d *Driver) open(ctx context.Context, vmid int, shown view) (*guest, error) {
	at, known := d.lastPlace(vmid)
	var failure error
	for hop, since := 0, lately(); hop < maxHops; hop, since = hop+1, time.Now() {
		if api.Is(failure, api.Missing) {
			// That is a smaller question than the list.
			if absence := d.explainAbsence(ctx, vmid); errors.Is(absence, machine.ErrNotFound) {
				return nil, absence
			}
		}
		if hop > 0 || !known {
			entries, err := d.resources(ctx, since)
			if err != nil {
				return nil, err
			}
			d.notePlaces(entries)
			entry := withID(entries, vmid)
			if entry == nil {
				if failure = d.explainAbsence(ctx, vmid); !errors.Is(failure, errInvisible) || hop > 0 {
					return nil, failure
				}
				continue
			}
			if placeOf(entry) == at && api.Is(failure, api.Unreached) {
				return nil, d.explainSilence(ctx, at, failure)
			}
			at = placeOf(entry)
		}
		var config api.Object
		if config, failure = d.readConfigAs(ctx, at, shown); failure == nil {
			d.notePlace(at)
			g, err := newGuest(at, config)
			if err != nil {
				return nil, fmt.Errorf("guest %d: %w", vmid, err)
			}
			return g, nil
		} else if !api.Is(failure, api.Missing) && !api.Is(failure, api.Denied) && !api.Is(failure, api.Unreached) {
			break
		}
	}
	return nil, fmt.Errorf("cannot read guest %d on node %s: %w", vmid, at.node, failure)
}

func (d *Driver) explainAbsence(ctx context.Context, vmid int) error {
	err := d.api.Do(ctx, http.MethodGet, "/cluster/nextid", api.Params{"vmid": strconv.Itoa(vmid)})
	switch {
	case err == nil:
		return fmt.Errorf("guest %d on %s: %w", vmid, d.URL(), machine.ErrNotFound)
	case api.Is(err, api.Exists):
		return fmt.Errorf("guest %d exists, but %s %w: that takes VM.Audit on /vms/%[1]d or on its pool. %[4]s", vmid, d.api.Identity(), errInvisible, d.grantAdvice())
	}
	return err
}

func (d *Driver) explainSilence(ctx context.Context, at place, failure error) error {
	if online, err := d.onlineNodes(ctx, time.Now()); err == nil && !slices.Contains(online, at.node) {
		return fmt.Errorf("guest %d is on node %s, which is offline. It has not been deleted: bring the node back, "+
			"or leave this machine out with -target", at.vmid, at.node)
	}
	return fmt.Errorf("cannot read guest %d on node %s: %w", at.vmid, at.node, failure)
}

// openWhole is open, waiting for a guest that is half made or half destroyed.
func (d *Driver) openWhole(ctx context.Context, vmid int, patience time.Duration) (*guest, error) {
	return d.openWholeAs(ctx, vmid, patience, inForce)
}

func (d *Driver) openWholeAs(ctx context.Context, vmid int, patience time.Duration, shown view) (g *guest, err error) {
	err = d.await(ctx, fmt.Sprintf("the task that has locked guest %d; if none is running, `qm unlock %[1]d` on its node frees it", vmid), patience, func() (bool, error) {
		g, err = d.open(ctx, vmid, shown)
		return err == nil && !g.isShell(), err
	})
	return g, err
}

// load reads the guest that id was made for. Its status is not filled in.
func (d *Driver) load(ctx context.Context, id string) (*guest, error) {
	h, err := parseHandle(id)
	if err != nil {
		return nil, err
	}
	// A dialect may leave changes pending, and must not find them missing.
	g, err := d.openWholeAs(ctx, h.vmid, shellPatience, view(h.hasTraits()))
	if err != nil {
		return nil, err
	}
	if !g.answersTo(h) {
		return nil, g.usurped()
	}
	g.handle = id
	d.noteLoaded(h.vmid)
	return g, nil
}

func (d *Driver) noteLoaded(vmid int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.loaded[vmid] = true
}

func (d *Driver) wasLoaded(vmid int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.loaded[vmid]
}

// reread refreshes g's place and configuration.
func (d *Driver) reread(ctx context.Context, g *guest) error {
	now, err := d.load(ctx, g.handle)
	if err == nil {
		now.status = g.status
		*g = *now
	}
	return err
}

// readStatus refreshes g's power state and HA membership, following it if it moved.
func (d *Driver) readStatus(ctx context.Context, g *guest) error {
	for hop := 1; ; hop++ {
		now, err := api.Get[api.Object](ctx, d.api, g.path("status", "current"), nil)
		if err == nil {
			var ha api.Object
			// A guest that HA does not manage may have nothing here.
			_ = ha.UnmarshalJSON([]byte(now["ha"]))
			g.state, g.uptime, g.ha = stateOf(now), time.Duration(now.Int("uptime"))*time.Second, ha.Bool("managed")
			return nil
		} else if !api.Is(err, api.Missing) || hop == maxHops {
			return fmt.Errorf("cannot read the state of guest %d: %w", g.vmid, err)
		}
		if err := d.reread(ctx, g); err != nil {
			return err
		}
	}
}

func stateOf(status api.Object) machine.State {
	switch {
	case status["status"] == "stopped" && status["lock"] == "suspended":
		return machine.Saved
	case status["status"] == "stopped":
		return machine.Stopped
	case slices.Contains([]string{"paused", "suspended", "prelaunch", "io-error"}, status["qmpstatus"]):
		return machine.Paused
	case slices.Contains([]string{"internal-error", "guest-panicked"}, status["qmpstatus"]):
		return machine.Crashed
	}
	return machine.Running
}

// observe reads a guest and its status. At its first sight of a guest it takes
// the status from lists that all guests share, so that a refresh costs one request
// for each. From then on it asks about the guest itself. Unless it is exact, it takes
// what the driver has just learnt in making the guest.
func (d *Driver) observe(ctx context.Context, id string, exact bool) (g *guest, first bool, err error) {
	h, err := parseHandle(id)
	if err != nil {
		return nil, false, err
	}
	if checked, made := d.recent.recall(id); checked != nil && !exact {
		return checked, false, nil
	} else if made && !exact {
		if g, err = d.load(ctx, id); err == nil {
			err = d.readStatus(ctx, g)
		}
		return g, false, err
	}
	since := lately()
	if first = !exact && !d.wasLoaded(h.vmid); !first {
		since = time.Now()
	}
	if g, err = d.load(ctx, id); err != nil {
		return nil, false, err
	}
	return g, first, d.fillStatus(ctx, g, since, first)
}

// fillStatus reads g's pool, HA membership and power state: with shared, from lists that
// all guests share wherever those can tell.
func (d *Driver) fillStatus(ctx context.Context, g *guest, since time.Time, shared bool) error {
	entries, err := d.resources(ctx, since)
	if err != nil {
		return err
	}
	entry := withID(entries, g.vmid)
	g.pool, g.ha = entry["pool"], entry["hastate"] != ""
	if shared && (g.ha == g.marker.HA || g.marker.Token == "") {
		live, asked, err := d.datedList(ctx, collection(g.node, g.kind), nil, since)
		if err != nil {
			return err
		}
		// The node's list is current, and only the cluster's tells of a pause.
		if now := withID(live, g.vmid); now != nil && (now["status"] == entry["status"] || entry["status"] == "unknown" || entry["status"] == "stopped") {
			g.state, g.uptime = stateOf(now), time.Duration(now.Int("uptime"))*time.Second
			if !g.isOff() {
				g.uptime += time.Since(asked)
			}
			return nil
		}
	}
	return d.readStatus(ctx, g)
}

// Find implements machine.Machines.
func (d *Driver) Find(ctx context.Context, idOrName string) (string, error) {
	var g *guest
	var err error
	if _, notHandle := parseHandle(idOrName); notHandle == nil {
		g, err = d.load(ctx, idOrName)
	} else {
		g, err = d.lookUp(ctx, idOrName, false)
	}
	if err != nil {
		return "", err
	}
	return g.handle, nil
}

// lookUp finds a template or an ordinary guest by its VMID or its name.
func (d *Driver) lookUp(ctx context.Context, idOrName string, template bool) (*guest, error) {
	what := "machine"
	if template {
		what = "template"
	}
	if vmid, err := strconv.Atoi(idOrName); err == nil && vmid >= minVMID && vmid <= maxVMID {
		g, err := d.openWhole(ctx, vmid, shellPatience)
		if err == nil && g.isTemplate() != template {
			if template {
				return nil, fmt.Errorf("guest %d is not a template: convert it to one first", vmid)
			}
			return nil, fmt.Errorf(`guest %d is a template, not a machine: use it as image = "template:%[1]d"`, vmid)
		}
		return g, err
	}
	return d.pickByName(ctx, idOrName, what, func(all []*guest) []*guest {
		return slices.DeleteFunc(all, func(g *guest) bool { return g.isTemplate() != template })
	})
}

// pickByName returns the one guest of a name that narrow leaves.
func (d *Driver) pickByName(ctx context.Context, name, what string, narrow func([]*guest) []*guest) (*guest, error) {
	var found []*guest
	for _, since := range []time.Time{lately(), time.Now()} {
		all, err := d.named(ctx, name, since)
		if err != nil {
			return nil, err
		}
		if found = narrow(all); len(found) > 0 {
			break
		}
	}
	if len(found) == 1 {
		return found[0], nil
	} else if len(found) > 1 {
		var ids []string
		for _, g := range found {
			ids = append(ids, fmt.Sprintf("%d on %s", g.vmid, g.node))
		}
		return nil, fmt.Errorf("%d guests are named %q (%s): give the id of the %s", len(found), name, strings.Join(ids, ", "), what)
	}
	if err := d.require(ctx, need{job: JobGuests, path: "/vms", privileges: []string{"VM.Audit"}}); err != nil {
		return nil, fmt.Errorf("no %s named %q can be seen, though there may be one: %w", what, name, err)
	}
	return nil, fmt.Errorf("%s %q on %s: %w", what, name, d.URL(), machine.ErrNotFound)
}

// Get implements machine.Machines.
func (d *Driver) Get(ctx context.Context, id string) (machine.Machine, error) {
	g, first, err := d.observe(ctx, id, false)
	if err != nil {
		return machine.Machine{}, err
	}
	seed := g.marker.Seed
	m := machine.Machine{
		Spec: g.spec(), ID: id, PublicID: g.id(), Node: g.node, State: g.state, Addresses: d.addresses(ctx, g, first),
		SSH:     machine.SSH{User: seed.User, Port: sshPort, HostKey: seed.HostKey, Keys: seed.Keys},
		Adopted: g.marker.Adopted, InstanceID: seed.InstanceID, Reports: seed.Reports, Provisioned: g.marker.Provisioned,
		Owner: g.owner(), Incomplete: g.marker.Incomplete, Untidy: len(g.marker.Trash) > 0 || g.hasSeed() && seed.Network == "",
	}
	if g.marker.Token == "" {
		entries, err := d.cfg.Project.EntriesAbout(g.id())
		if err != nil {
			return m, err
		}
		m.Owner = ownerOf(g, entries)
	}
	if len(m.Addresses) > 0 {
		m.SSH.Host = m.Addresses[0]
	}
	err = d.inspectNetworking(ctx, g, &m)
	return m, err
}
