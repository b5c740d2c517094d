package sim

func (r *call) checkDestroy(g *guest) error {
	if err := g.checkUnprotected("can't remove " + g.String()); err != nil {
		return err
	}
	switch {
	case r.ha.services[g.serviceID()] != nil && !r.on("purge"):
		return die("unable to remove %s - used in HA resources and purge parameter not set.", g)
	case g.boot != nil && g.kind == vm:
		return die("%s is running - destroy failed", g)
	case g.boot != nil && !r.on("force"):
		return die("unable to destroy %s - container is running", g)
	}
	return nil
}

func (r *call) destroy(g *guest) (reply, error) {
	if err := r.checkDestroy(g); err != nil {
		return nil, err
	}
	vanished := g.conf["template"] == "1" && r.strike(Vanished)
	return r.forkLocked(g.kind, g.kind.task("destroy"), func(r *call, g *guest) error {
		if err := r.checkDestroy(g); err != nil {
			return err
		} else if vanished {
			return errImageVanished()
		}
		for _, a := range r.attachments(g, g.conf) {
			if a.owner == g.id && a.hasClones(g.node) {
				return die("base volume '%s' is still in use by linked %s", a.id(), g.kind.pick("cloned", "clones"))
			}
		}
		if r.on("purge") {
			r.log("purging %s from related configurations..", g)
			if r.ha.services[g.serviceID()] != nil {
				r.log("NOTE: removed %s from HA resource configuration.", g)
			}
		}
		r.erase(g, r.on("destroy-unreferenced-disks"))
		return nil
	})
}

// erase removes a guest with its own disks, its firewall, its ACL entries and its HA resource.
func (c *Cluster) erase(g *guest, unreferenced bool) {
	c.powerOff(g)
	for _, a := range append(c.attachments(g, g.conf), c.attachments(g, g.pending)...) {
		if a.owner == g.id && !a.medium {
			a.remove(g.node)
		}
	}
	for _, v := range c.ownedVolumes(g.id, g.node) {
		if unreferenced || v.isCloudInit() {
			v.remove(g.node)
		}
	}
	c.unmanage(g.serviceID())
	c.dropACL(func(e aclEntry) bool { return e.path == guestPath(g.id) })
	delete(c.firewalls, guestFirewall(g.id))
	delete(c.guests, g.id)
}
