//go:build linux

package libvirt

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/testbed"
)

func noFault(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mentions[T any](t *testing.T, got T, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("want %q in: %v", want, got)
	}
}

func xmlFile(t *testing.T, xml string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "definition.xml")
	noFault(t, os.WriteFile(file, []byte(xml), 0o644))
	return file
}

func TestASessionRefusesFiltersAndContainers(t *testing.T) {
	target, err := dial.Parse("qemu:///session")
	noFault(t, err)
	// It has no connection, as none of these may need one.
	c := &conn{Driver: New(Config{Target: target})}
	mentions(t, c.checkGuard(new(machine.Plan), nil, machine.Spec{Firewall: new(machine.Firewall)}, nil, machine.Hints{}), "or remove firewall")
	mentions(t, c.checkNetwork(new(machine.Plan), network{}, machine.Network{Isolate: true}), "or remove isolate")
	_, err = c.as(t.Context(), machine.Container)
	mentions(t, err, "cannot run containers")
}

func TestAHostWithoutTheFilterAndLXCDrivers(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t, testbed.WithoutFilters())
	d := open(t, daemon, nil)
	lan, err := d.CreateNetwork(t.Context(), machine.Network{Name: "lan", Mode: machine.Isolated, CIDR: netip.MustParsePrefix("10.84.2.0/29"), DHCP: true})
	noFault(t, err)
	spec := newSpec("vm", testbed.BlankImage(t, 1<<30))
	spec.NICs = []machine.NIC{{Network: "lan"}}
	vm := create(t, d, spec)
	if vm.Unguarded {
		t.Fatal("a machine that asks for no filter lacks one")
	}
	spec.Firewall, lan.Isolate = new(machine.Firewall), true
	_, err = d.PlanUpdate(t.Context(), vm.ID, spec, machine.Hints{})
	mentions(t, err, "has no network filter driver")
	_, err = d.PlanNetwork(t.Context(), lan)
	mentions(t, err, "has no network filter driver")
	mentions(t, d.CheckContainers(t.Context()), "has no LXC driver")
	noFault(t, d.Delete(t.Context(), vm.ID))
	noFault(t, d.DeleteNetwork(t.Context(), lan.UUID))

	t.Log("a network that was imported with libvirt's name for its mode stays on its bridge")
	daemon.Virsh(t, "net-define", xmlFile(t, `<network><name>up</name><forward mode="bridge"/><bridge name="lo"/></network>`))
	want := machine.Network{Name: "up", UUID: daemon.Virsh(t, "net-uuid", "up"), Mode: "bridge", Autostart: true}
	if up, err := d.UpdateNetwork(t.Context(), want); err != nil || up.Uplink != "lo" || !up.Autostart {
		t.Fatalf("it became %+v (%v)", up, err)
	}
}

func TestFiltersOnNICsMadeElsewhere(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t, testbed.WithContainers())
	d := open(t, daemon, nil)
	lan, err := d.CreateNetwork(t.Context(), machine.Network{Name: "lan", Mode: machine.Isolated, CIDR: netip.MustParsePrefix("10.84.3.0/29"), Isolate: true})
	noFault(t, err)

	t.Log("the plans name a machine that joins by the bridge")
	spec := newSpec("round", testbed.BlankImage(t, 1<<30))
	spec.NICs = []machine.NIC{{Bridge: lan.Bridge}}
	plan, err := d.PlanCreate(t.Context(), spec, machine.Hints{})
	noFault(t, err)
	mentions(t, plan.Notes, `isolate does not cover machine "round"`)
	create(t, d, spec)
	plan, err = d.PlanNetwork(t.Context(), lan)
	noFault(t, err)
	mentions(t, plan.Notes, "That leaves out round.")

	t.Log("an adopted container starts with its filter")
	daemon.ContainerVirsh(t, "define", xmlFile(t, `<domain type="lxc"><name>ct</name><memory>65536</memory>
<os><type>exe</type><init>/bin/sleep</init><initarg>600</initarg></os>
<devices><console type="pty"/><interface type="network"><source network="lan"/></interface></devices></domain>`))
	ct := get(t, d, daemon.ContainerVirsh(t, "domuuid", "ct"))
	ct.Running, ct.Settings.Timeouts.Shutdown = true, 1
	// Its rules would outlast the daemon.
	defer func() { noFault(t, d.Delete(t.Context(), ct.ID)) }()
	_, err = d.Update(t.Context(), ct.ID, ct.Spec)
	noFault(t, err)
	mentions(t, daemon.Virsh(t, "nwfilter-binding-list"), nicTag(ct.ID, ct.NICs[0].MAC))
	if get(t, d, ct.ID).Unguarded {
		t.Fatal("its filter is not taken to be in force")
	}

	t.Log("on this isolated network, isolate decides whether the host's other addresses get an answer")
	_, err = d.CreateNetwork(t.Context(), machine.Network{Name: "other", Mode: machine.Isolated, CIDR: netip.MustParsePrefix("10.84.4.0/29")})
	noFault(t, err)
	if out, err := daemon.Command("sh", "-c", `nsenter --net --target "$(pgrep -P $0)" sh -ec 'ip addr add 10.84.3.2/29 dev eth0; ip link set eth0 up
ip route add 10.84.4.0/29 via 10.84.3.1'`, daemon.ContainerVirsh(t, "domid", "ct")).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	// Nothing listens, so a refusal is the container's answer.
	knock := func(from string, patience time.Duration) error {
		_, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}, Timeout: patience}).Dial("tcp", "10.84.3.2:9")
		return err
	}
	mentions(t, knock("10.84.3.1", time.Minute), "refused")
	mentions(t, knock("10.84.4.1", time.Second), "timeout")
	lan.Isolate = false
	_, err = d.UpdateNetwork(t.Context(), lan)
	noFault(t, err)
	mentions(t, knock("10.84.4.1", time.Minute), "refused")
}
