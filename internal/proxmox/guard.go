package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/wording"
)

// EnableFirewallAdvice says how to switch on the datacenter firewall safely.
const EnableFirewallAdvice = "To switch it on and leave the nodes as reachable as they are now, run on a node: " +
	"pvesh set /cluster/firewall/options --policy_in ACCEPT --enable 1. Without that policy it drops all but SSH and the web interface " +
	"from the nodes' own subnet, which can lock you out and stop Ceph and VXLAN. Every other guest's own rules come into force too."

// compileDelays is a little over the 10 s in which a node compiles new rules, in retry delays.
const compileDelays = 220

func surveyNeed() need { return need{job: JobSurvey, path: "/", privileges: []string{"Sys.Audit"}} }

// datacenterFirewall returns the options of the firewall that every guest's depends on.
func (d *Driver) datacenterFirewall(ctx context.Context) (api.Object, error) {
	if err := d.require(ctx, surveyNeed()); err != nil {
		return nil, err
	}
	return d.firewallOptions.since("", lately(), func() (api.Object, error) {
		return api.Get[api.Object](ctx, d.api, "/cluster/firewall/options", nil)
	})
}

// noteInert warns of rules that filter nothing.
func (d *Driver) noteInert(ctx context.Context, plan *machine.Plan) {
	if options, err := d.datacenterFirewall(ctx); err != nil {
		plan.Notef("Firewall rules may be inert", "firewall and isolate do nothing while the datacenter firewall is off, as it is by default, "+
			"and guestform cannot tell whether it is: %v. %s", err, EnableFirewallAdvice)
	} else if options.Int("enable") == 0 {
		plan.Notef("Firewall rules are inert", "The datacenter firewall is off, so firewall and isolate keep nothing out, and guestform leaves it so. %s", EnableFirewallAdvice)
	}
}

// noteTunnel warns of a datacenter firewall that may drop a VXLAN.
func (d *Driver) noteTunnel(ctx context.Context, plan *machine.Plan, n network) {
	if options, err := d.datacenterFirewall(ctx); err == nil && options.Int("enable") != 0 && options["policy_in"] != "ACCEPT" {
		plan.Notef(fmt.Sprintf("Network %q needs UDP port 4789 between its nodes", n.Name),
			"The datacenter firewall drops that unless a rule under Datacenter > Firewall accepts it from %s.", wording.Series(n.Peers))
	}
}

func (d *Driver) readFirewall(ctx context.Context, g *guest) (f guestFirewall, err error) {
	if f.options, err = api.Get[api.Object](ctx, d.api, g.path("firewall", "options"), nil); err == nil {
		f.rules, err = api.Get[[]api.Object](ctx, d.api, g.path("firewall", "rules"), nil)
	}
	if err != nil {
		return f, fmt.Errorf("cannot read the firewall of guest %d: %w", g.vmid, err)
	}
	return f, nil
}

// readGuardWork leaves alone a firewall that guestform has never had a use for.
func (d *Driver) readGuardWork(ctx context.Context, g *guest, filters map[string]*machine.Firewall) (guardWork, error) {
	if len(filters) == 0 && g.marker.Guard == nil {
		return guardWork{}, nil
	}
	have, err := d.readFirewall(ctx, g)
	if err != nil {
		return guardWork{}, err
	}
	work := diffGuard(g, have, filters)
	if work.wakes {
		var sets []string
		sets, err = d.addressFilters(ctx, g)
		for _, set := range sets {
			work.woken = append(work.woken, "the IP set "+set)
		}
	}
	return work, err
}

// enforce makes g's firewall what filters call for, and reports whether it was not.
// Rules come before the switches that put them into force, and go after them.
func (d *Driver) enforce(ctx context.Context, g *guest, filters map[string]*machine.Firewall) (changed bool, err error) {
	work, err := d.readGuardWork(ctx, g, filters)
	if err != nil || work.isDone() && work.after.equal(g.marker.Guard) {
		return false, err
	}
	d.cfg.Progress.Step(g.name(), "setting its firewall")
	if err := d.saveMarker(ctx, g, func(m *marker) { m.Guard = work.record }); err != nil {
		return true, err
	}
	flag := func(on bool) error {
		return d.write(ctx, g, func(e *edit) {
			for key, wanted := range work.flags {
				if wanted == on && g.config[key] != "" && g.isFlagged(key) != on {
					e.put(key, withFlag(g.config[key], on))
				}
			}
		})
	}
	if err := flag(false); err != nil {
		return true, err
	}
	if err := d.api.Repeat(ctx, func() error { return d.writeFirewall(ctx, g, filters) }); err != nil {
		return true, fmt.Errorf("cannot set its firewall: %w", err)
	}
	if err := flag(true); err != nil {
		return true, err
	}
	return true, d.saveMarker(ctx, g, func(m *marker) { m.Guard = work.after })
}

// writeFirewall sends rules and options until they read back as wanted.
func (d *Driver) writeFirewall(ctx context.Context, g *guest, filters map[string]*machine.Firewall) error {
	for left := -1; ; {
		work, err := d.readGuardWork(ctx, g, filters)
		var steps []request
		for _, rule := range work.add {
			steps = append(steps, request{http.MethodPost, g.path("firewall", "rules"), api.Params(rule)})
		}
		options := request{http.MethodPut, g.path("firewall", "options"), work.options}
		todo := len(work.add) + len(work.edits) + len(work.options)
		switch {
		case err != nil || todo == 0:
			return err
		case left >= 0 && todo >= left:
			return errors.New("it does not read back as it was sent: check that nothing else is changing it, and apply again")
		case len(steps) > 0:
		case len(work.options) > 0 && (len(filters) == 0 || len(work.edits) == 0):
			steps = append(steps, options)
		default:
			edit := work.edits[0]
			steps = append(steps, request{edit.method, g.path("firewall", "rules") + edit.path, edit.params})
		}
		for _, step := range steps {
			if err := d.api.Do(ctx, step.method, step.path, step.params); err != nil {
				return err
			}
		}
		left = todo
	}
}

// guard is the step of an update that sets the machine's firewall.
func (u *update) guard(ctx context.Context) (err error) {
	// It is not started again on a new network without that network's filters.
	defer func() { u.startTried = u.startTried || err != nil && u.change.links }()
	g := u.g
	networks, whole, err := networksOf(ctx, u.target.links, u.recorded)
	if err != nil {
		return err
	} else if !whole {
		return machine.Argf("networks", "a network that it joins does not exist yet: refer to it as guestform_network.NAME.name, so that it is made first")
	}
	filters := g.inbound(u.want.Firewall, u.target.links, networks)
	if u.before.Incomplete && g.marker.Guard == nil && len(filters) > 0 {
		if err := u.disinherit(ctx, g); err != nil {
			return fmt.Errorf("cannot clear the firewall that it came with: %w", err)
		}
	}
	changed, err := u.enforce(ctx, g, filters)
	if u.next.Guard = g.marker.Guard; err != nil || !changed && u.Migrate == nil || len(filters) == 0 || !u.want.Running || !g.isOff() {
		return err
	}
	if options, err := u.datacenterFirewall(ctx); err == nil && options.Int("enable") == 0 {
		return nil
	}
	// Until its node has compiled the rules, the guest would be open. It compiles only its own guests'.
	u.cfg.Progress.Step(u.want.Name, "waiting for its node to load its firewall")
	return u.api.Pause(ctx, compileDelays)
}

// disinherit empties the firewall that a new guest has from its template, or from an
// earlier guest with its id.
func (d *Driver) disinherit(ctx context.Context, g *guest) error {
	return d.api.Repeat(ctx, func() error {
		have, err := d.readFirewall(ctx, g)
		if delete(have.options, "digest"); err != nil || len(have.options)+len(have.rules) == 0 {
			return err
		}
		d.cfg.Progress.Send(progress.Event{Kind: progress.Notice, Subject: g.name(), Text: fmt.Sprintf(
			"it came with the firewall of its template or of an earlier guest %d, with %s; guestform is clearing that", g.vmid, wording.Count(len(have.rules), "rule"))})
		var steps []request
		for _, rule := range slices.Backward(have.rules) {
			steps = append(steps, request{http.MethodDelete, g.path("firewall", "rules", rule["pos"]), nil})
		}
		sets, err := d.addressFilters(ctx, g)
		for _, set := range sets {
			steps = append(steps, request{http.MethodDelete, g.path("firewall", "ipset", set), api.Params{"force": "1"}})
		}
		if len(have.options) > 0 {
			steps = append(steps, request{http.MethodPut, g.path("firewall", "options"), api.Params{"delete": strings.Join(sortedNames(have.options), ",")}})
		}
		for i := 0; i < len(steps) && err == nil; i++ {
			err = d.api.Do(ctx, steps[i].method, steps[i].path, steps[i].params)
		}
		return err
	})
}

// addressFilters names the IP sets that take effect by their name alone: a NIC sends only from their addresses.
func (d *Driver) addressFilters(ctx context.Context, g *guest) (names []string, err error) {
	sets, err := api.Get[[]api.Object](ctx, d.api, g.path("firewall", "ipset"), nil)
	for _, set := range sets {
		if strings.HasPrefix(set["name"], "ipfilter-") {
			names = append(names, set["name"])
		}
	}
	return names, err
}

// planGuard says what a change does to the machine's firewall, and checks that it may.
func (u *update) planGuard(ctx context.Context) error {
	g := u.g
	if u.Readdress {
		u.noteLinks(ctx, &u.Plan, u.want, u.target.links)
	}
	networks, _, err := networksOf(ctx, u.target.links, u.foreseen)
	if err != nil {
		return err
	}
	filters := g.inbound(u.want.Firewall, u.target.links, networks)
	work, err := u.readGuardWork(ctx, g, filters)
	if err != nil || work.isDone() && (len(filters) == 0 || !u.change.links) {
		return err
	}
	if len(filters) > 0 {
		u.noteInert(ctx, &u.Plan)
	}
	noteOthersRules(&u.Plan, u.want.Name, work)
	return u.require(ctx, guardNeed(g))
}

func guardNeed(g *guest) need {
	return need{job: JobGuests, path: "/vms/" + g.id(), pool: g.pool, privileges: []string{"VM.Config.Network"}}
}

func noteOthersRules(plan *machine.Plan, name string, work guardWork) {
	if len(work.parked) > 0 {
		plan.Notef(fmt.Sprintf("Machine %q has inbound rules that were added by hand", name),
			"They are switched off for as long as firewall or isolate decides what comes in: %s. Add to firewall what should stay.", wording.Series(work.parked))
	}
	if len(work.woken) > 0 {
		plan.Notef(fmt.Sprintf("Machine %q has other firewall rules that come into force", name),
			"Its firewall did not filter all of its NICs, and to switch it on also applies %s.", wording.Series(work.woken))
	}
}

// planNewGuard says what firewall a new machine will have.
func (d *Driver) planNewGuard(ctx context.Context, b *blueprint) error {
	d.noteLinks(ctx, &b.Plan, b.spec, b.links)
	networks, _, err := networksOf(ctx, b.links, d.foreseen)
	if err != nil {
		return err
	}
	if len(new(guest).inbound(b.spec.Firewall, b.links, networks)) == 0 {
		return nil
	}
	d.noteInert(ctx, &b.Plan)
	t := b.src.template
	if t == nil {
		return nil
	}
	have, err := d.readFirewall(ctx, t)
	if len(have.rules) > 0 {
		b.Notef(fmt.Sprintf("Machine %q does not keep its template's firewall", b.spec.Name),
			"Template %d has %s, in whose place come firewall and isolate.", t.vmid, wording.Count(len(have.rules), "rule"))
	}
	return err
}
