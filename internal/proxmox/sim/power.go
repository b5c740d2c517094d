package sim

import (
	"cmp"
	"strings"
	"time"
)

// boot is one run of a guest.
type boot struct {
	at     time.Time
	pid    int
	system System
	paused bool
	// off is closed when the run ends.
	off chan struct{}
}

func (t *router) addPower(k kind) {
	at, power := "POST"+k.path()+"/status/", needOnGuest("VM.PowerMgmt")
	add := func(action, words string, h func(*call, kind) (reply, error)) {
		t.add(at+action, words, power, func(r *call) (reply, error) {
			if err := r.checkSkipLock(); err != nil {
				return nil, err
			}
			return h(r, k)
		}, forks, locks)
	}
	add("start", "skiplock:bool "+k.pick("timeout:int(0,)", "debug:bool"), (*call).start)
	add("stop", "skiplock:bool overrule-shutdown:bool "+k.pick("timeout:int(0,) keepActive:bool", ""), (*call).stop)
	add("shutdown", "forceStop:bool timeout:int(0,) "+k.pick("skiplock:bool keepActive:bool", ""), (*call).shutdown)
	add("reboot", "timeout:int(0,)", (*call).reboot)
	if k == vm {
		add("suspend", "skiplock:bool", func(r *call, _ kind) (reply, error) { return r.setPaused("qmpause", true) })
		add("resume", "skiplock:bool", func(r *call, _ kind) (reply, error) { return r.setPaused("qmresume", false) })
	}
}

func (r *call) setPaused(taskKind string, paused bool) (reply, error) {
	return r.forkLocked(vm, taskKind, func(_ *call, g *guest) error {
		if g.boot == nil {
			return die("%s not running", g)
		}
		g.boot.paused = paused
		return nil
	})
}

func (r *call) start(k kind) (reply, error) {
	g, err := r.load(k)
	switch {
	case k == container && err != nil:
		return nil, err
	case k == container && g.boot != nil:
		return nil, die("%s already running", g)
	case err == nil && r.serviceOf(g) != nil:
		return r.askHA(g, "start", func(s *service) { s.settings["state"] = "started" })
	}
	if err := r.checkQuorum(); err != nil {
		return nil, err
	}
	return r.forkLocked(k, k.task("start"), (*call).powerOn)
}

// autostart starts a guest that was just created, in a task of its own.
func (r *call) autostart(g *guest) {
	if r.on("start") {
		r.log("Execute autostart")
		r.spawn(g.kind.task("start"), r.p["vmid"], func(r *call) error {
			return r.locked(g.kind, r.workAndPowerOn)
		})
	}
}

func (r *call) workAndPowerOn(g *guest) error {
	if err := r.work(); err != nil {
		return err
	}
	return r.powerOn(g)
}

func (r *call) powerOn(g *guest) error {
	switch {
	case g.isTemplate():
		return die("you can't start a %s if it's a template", g.kind.pick("vm", "CT"))
	case g.boot != nil:
		return die("%s already running", g)
	}
	r.applyPending(g)
	if err := cmp.Or(r.writeCloudInit(g), r.checkVolumes(g)); err != nil {
		return err
	}
	if g.kind == vm {
		if err := r.checkVMStart(g); err != nil {
			return err
		}
	}
	for _, key := range g.keysOf("net") {
		if why := r.plugObstacle(g.parts(key), g.node); why != "" {
			if g.kind == vm && r.opts.Version == 9 && !g.node.hasBridge(g.parts(key)["bridge"]) {
				return die("%s", why)
			}
			r.log("%s", why)
			if g.kind == container {
				return die("startup for container '%d' failed", g.id)
			}
			return die("start failed: QEMU exited with code 1")
		}
	}
	system, ok := r.systems[g.name()]
	if !ok {
		system = r.systems[""]
	}
	g.boots++
	g.boot = &boot{at: time.Now(), pid: 5000 + len(r.tasks), system: system, off: make(chan struct{})}
	return nil
}

func (r *call) checkVMStart(g *guest) error {
	if g.node.NoKVM && g.conf["kvm"] != "0" {
		return die("KVM virtualisation configured, but not available. Either disable in VM configuration or enable in BIOS.")
	}
	if cmp.Or(atoi(g.conf["cores"]), 1)*cmp.Or(atoi(g.conf["sockets"]), 1) > g.node.CPUs {
		return die("MAX %d vcpus allowed per VM on this node", g.node.CPUs)
	}
	if g.conf["bios"] == "ovmf" && g.conf["efidisk0"] == "" {
		r.warn("no efidisk configured! Using temporary efivars disk.")
	}
	for _, a := range r.attachments(g, g.conf) {
		if family(a.key) == "scsi" && g.parts(a.key)["iothread"] == "1" && g.conf["scsihw"] != "virtio-scsi-single" {
			r.warn("iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring")
		}
		if isDisk(a.key) && !a.medium && a.format == "raw" && a.size%(4*kib) != 0 {
			r.log("kvm: Cannot get 'write' permission without 'resize': Image size is not a multiple of request alignment")
			return die("start failed: QEMU exited with code 1")
		}
	}
	return nil
}

func (c *Cluster) powerOff(g *guest) {
	if g.boot != nil {
		close(g.boot.off)
		g.boot = nil
		c.applyPending(g)
	}
}

// haltable returns the guest to stop. For a VM that is missing it returns
// nothing, because only the task finds that out.
func (r *call) haltable(k kind) (*guest, error) {
	g, err := r.load(k)
	switch {
	case k == vm:
		return g, nil
	case err == nil && g.boot == nil:
		return nil, die("%s not running", g)
	}
	return g, err
}

func (r *call) stop(k kind) (reply, error) {
	g, err := r.haltable(k)
	if err != nil {
		return nil, err
	}
	if g != nil && r.serviceOf(g) != nil {
		if r.on("overrule-shutdown") {
			return nil, badParam("overrule-shutdown", "Not applicable for HA resources.")
		}
		return r.askHA(g, "stop", func(s *service) { s.settings["state"], s.grace = "stopped", 0 })
	}
	return r.fork(k.task("stop"), r.args["vmid"], func(r *call) error {
		if _, err := r.locate(k); err != nil {
			return err
		}
		for _, t := range r.tasks {
			if r.on("overrule-shutdown") && t.exit == "" && t.id == r.task.id && t.kind == k.task("shutdown") {
				r.log("overruled %s tasks: %s", t.kind, t.upid)
				t.cancel()
			}
		}
		return r.locked(k, func(g *guest) error {
			defer r.powerOff(g)
			return r.work()
		})
	})
}

func (r *call) grace() time.Duration { return time.Duration(r.number("timeout", 60)) * time.Second }

func (r *call) shutdown(k kind) (reply, error) {
	g, err := r.haltable(k)
	switch {
	case err != nil:
		return nil, err
	case g != nil && r.serviceOf(g) != nil:
		return r.askHA(g, "stop", func(s *service) { s.settings["state"], s.grace = "stopped", r.grace() })
	case g != nil && g.boot != nil && g.boot.paused && !r.on("forceStop"):
		return nil, die("VM is paused - cannot shutdown")
	}
	return r.fork(k.task("shutdown"), r.args["vmid"], func(r *call) error {
		if _, err := r.locate(k); err != nil {
			return err
		}
		return r.locked(k, func(g *guest) error { return r.powerDown(g, r.grace(), r.on("forceStop")) })
	})
}

// powerDown asks the guest to shut down, and waits up to grace.
func (r *call) powerDown(g *guest, grace time.Duration, force bool) error {
	if g.boot == nil {
		return nil
	}
	if g.boot.system.Hung && !g.boot.paused {
		if err := r.pause(grace); err != nil {
			if g.parts("agent")["enabled"] == "1" {
				r.log("QEMU Guest Agent is not running - %v", err)
			}
			return err
		}
		if !force {
			return die("%s", g.kind.pick("VM quit/powerdown failed - got timeout", "container did not stop"))
		}
		r.log("%s still running - terminating now with SIGTERM", g.kind.noun())
	} else if err := r.work(); err != nil {
		return err
	}
	r.powerOff(g)
	return nil
}

func (r *call) reboot(k kind) (reply, error) {
	g, err := r.locate(k)
	if err != nil {
		return nil, err
	}
	if g.boot == nil {
		return nil, die("%s not running", g)
	}
	return r.forkLocked(k, k.task("reboot"), func(r *call, g *guest) error {
		if err := r.powerDown(g, r.grace(), false); err != nil {
			return err
		}
		return r.powerOn(g)
	})
}

func (g *guest) hotplugs(feature string) bool {
	features := g.conf["hotplug"]
	if features == "" || features == "1" {
		features = "network,disk,usb"
	}
	return strings.Contains(features, feature)
}
