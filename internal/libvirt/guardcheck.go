package libvirt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// checkGuard refuses a firewall, or a place on a network with isolate, that the
// host could not enforce. g is nil for a new machine.
func (c *conn) checkGuard(plan *machine.Plan, g *guest, spec machine.Spec, links []link, hints machine.Hints) error {
	arg := "networks"
	if spec.Firewall != nil {
		arg = "firewall"
		if err := c.checkMayFilter(arg); err != nil {
			return err
		}
		if err := checkNICsAreListed(g, spec); err != nil {
			return err
		}
	}
	var faults machine.Faults
	for _, l := range links {
		var n network
		if l.Network != "" && !slices.Contains(hints.NewNetworks, l.Network) {
			// One that cannot be read fails the steps that need it.
			n, _ = c.lookupNetwork(l.Network)
		} else if l.Bridge != "" {
			c.noteBypass(plan, spec.Name, l.Bridge)
		}
		if machine.Inbound(spec.Firewall, n.Network) == nil {
			continue
		}
		err := c.checkFiltering(plan, l, n)
		if err == nil && g != nil {
			err = checkRoomForFilter(g, l)
		}
		if err != nil {
			faults.Add(&machine.ArgError{Arg: arg, Err: err})
		}
	}
	return faults.Err()
}

// checkMayFilter refuses arg on a session's daemon, which stores filters and loads none.
func (c *conn) checkMayFilter(arg string) error {
	if c.cfg.Target.Session() {
		return machine.Argf(arg, "%s cannot filter traffic, which takes root: use qemu:///system, or remove %s", c.URL(), arg)
	}
	return nil
}

// noteBypass warns of a NIC that is on the bridge of a network with isolate, without naming that network.
func (c *conn) noteBypass(plan *machine.Plan, name, bridge string) {
	// A daemon that cannot list its networks has no driver for them.
	networks, _ := c.listNetworks()
	for _, n := range networks {
		if n.Isolate && n.ownsBridge(bridge) {
			plan.Notef(fmt.Sprintf("isolate does not cover machine %q", name),
				"It joins network %q by its bridge, %s. To have it filtered, set name = %[1]q in place of bridge.", n.Name, bridge)
		}
	}
}

// checkNICsAreListed refuses a firewall that some NIC would go round.
func checkNICsAreListed(g *guest, spec machine.Spec) error {
	const fix = "a firewall covers only the NICs in networks: put it there, on a network or a Linux bridge, or remove firewall"
	if strings.Contains(spec.LibvirtXML, "<interface") {
		return machine.Argf("firewall", "the libvirt fragment adds a NIC, and %s", fix)
	}
	if g != nil && !strings.Contains(g.marker.Fragment, "<interface") && strayNIC(g) != "" {
		return machine.Argf("firewall", "its NIC %s is not one that guestform manages, and %s", strayNIC(g), fix)
	}
	return nil
}

// strayNIC returns the MAC of a NIC of g that guestform does not manage, or "".
func strayNIC(g *guest) string {
	ifaces := g.def.FindElements("./devices/interface")
	if g.live != nil {
		ifaces = append(ifaces, g.live.FindElements("./devices/interface")...)
	}
	for _, iface := range ifaces {
		if mac := linkOf(iface).MAC; !slices.ContainsFunc(g.marker.Links, func(l link) bool { return l.MAC == mac }) {
			return mac
		}
	}
	return ""
}

func checkRoomForFilter(g *guest, l link) error {
	iface := findInterface(g.def, l.MAC)
	if iface == nil {
		return nil
	}
	if name := xmldoc.AttrAt(iface, "filterref", "filter"); name != "" && taggedFor(name) == "" {
		return fmt.Errorf("its NIC %s has the filter %q, and can have only one: take that off with `virsh edit`, or do without firewall and isolate", l.MAC, name)
	}
	if iface.SelectElement("virtualport") != nil {
		return fmt.Errorf("its NIC %s is on Open vSwitch, %s", l.MAC, onlyLinuxBridges)
	}
	return nil
}

const onlyLinuxBridges = "and libvirt filters only on Linux bridges: use one, or filter inside the guests"

// checkFiltering refuses a filter on l that would not work. n is zero unless l's network exists.
func (c *conn) checkFiltering(plan *machine.Plan, l link, n network) error {
	bridge := cmp.Or(l.Bridge, n.Bridge)
	switch {
	case l.userMode():
		return fmt.Errorf("%s has no running network named %q, and user-mode networking cannot be filtered: name a guestform_network or a bridge in networks",
			c.URL(), defaultNetwork)
	case n.def != nil && n.def.SelectElement("virtualport") != nil:
		return fmt.Errorf("network %q is on Open vSwitch or another virtual switch, %s", n.Name, onlyLinuxBridges)
	case n.def != nil && slices.Contains([]machine.NetworkMode{"bridge", "private", "vepa", "passthrough", "hostdev"}, n.Mode):
		return fmt.Errorf("network %q uses macvtap or a device of the host, %s", n.Name, onlyLinuxBridges)
	case c.isHere() && bridge != "" && !isLinuxBridge(bridge):
		return fmt.Errorf("%s is Open vSwitch or no bridge at all, %s", bridge, onlyLinuxBridges)
	}
	if _, err := c.rpc.ConnectNumOfNwfilters(); err != nil {
		return fmt.Errorf("%s has no network filter driver: install libvirt-daemon-driver-nwfilter there, and with modular daemons "+
			"run `systemctl enable --now virtnwfilterd.socket` (%w)", c.URL(), err)
	}
	tagged := l.VLAN != 0 || n.VLAN != 0
	if c.isHere() {
		return checkBridgeSettings(tagged, false)
	}
	if !c.saidUnseen.Swap(true) {
		plan.Notef("guestform cannot see whether this host's kernel enforces filters",
			"They do nothing unless `sysctl %s` gives 1 for each on %s, as it does for the first two by default.", strings.Join(bridgeSettings(tagged), " "), c.host.name)
	}
	return nil
}

// isHere reports whether this process has the daemon's kernel. A socket can be
// forwarded from another computer.
func (c *conn) isHere() bool {
	name, err := os.Hostname()
	mine, _, _ := strings.Cut(name, ".")
	its, _, _ := strings.Cut(c.host.name, ".")
	return c.cfg.Target.Local() && err == nil && strings.EqualFold(mine, its)
}

// isLinuxBridge gives a bridge that does not exist yet the benefit of the doubt.
func isLinuxBridge(name string) bool {
	_, noDevice := os.Stat(path.Join("/sys/class/net", name))
	_, noBridge := os.Stat(path.Join("/sys/class/net", name, "bridge"))
	return noDevice != nil || noBridge == nil
}

// bridgeSettings are the sysctls without which iptables sees no bridged traffic.
func bridgeSettings(tagged bool) []string {
	names := []string{"net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"}
	if tagged {
		names = append(names, "net.bridge.bridge-nf-filter-vlan-tagged")
	}
	return names
}

// BridgeSettingsOff returns the sysctls, as NAME=1, for lack of which filters would
// do nothing on the computer whose files are root.
func BridgeSettingsOff(root fs.FS) []string { return settingsOff(root, false, false) }

// settingsOff allows for br_netfilter being loaded along with the first filter,
// unless one is in use.
func settingsOff(root fs.FS, tagged, inUse bool) (off []string) {
	for _, name := range bridgeSettings(tagged) {
		value, err := fs.ReadFile(root, "proc/sys/"+strings.ReplaceAll(name, ".", "/"))
		comesOn := errors.Is(err, fs.ErrNotExist) && !inUse && !strings.HasSuffix(name, "tagged")
		if strings.TrimSpace(string(value)) != "1" && !comesOn {
			off = append(off, name+"=1")
		}
	}
	return off
}

func checkBridgeSettings(tagged, inUse bool) error {
	off := settingsOff(os.DirFS("/"), tagged, inUse)
	if len(off) == 0 {
		return nil
	}
	return fmt.Errorf("this host's kernel keeps bridged traffic from iptables, so filters do nothing. As root, run `modprobe br_netfilter` and `sysctl -w %s`, "+
		"and keep that in /etc/sysctl.d", strings.Join(off, " "))
}

// confirmFilters fails if g runs with filters that the kernel ignores.
func (c *conn) confirmFilters(g *guest) error {
	if g.live == nil {
		return nil
	}
	for _, l := range g.marker.Links {
		iface, running := findInterface(g.def, l.MAC), findInterface(g.live, l.MAC)
		if iface == nil || running == nil || xmldoc.AttrAt(iface, "filterref", "filter") != nicTag(g.id(), l.MAC) || !c.isHere() {
			continue
		}
		if err := checkBridgeSettings(linkOf(running).VLAN != 0, true); err != nil {
			return fmt.Errorf("machine %q runs unfiltered: %w", g.dom.Name, err)
		}
	}
	return nil
}
