//go:build linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var firewall sync.Mutex

// holdFirewall keeps apart the tests that load filters or probe them. All daemons share one
// firewall, and libvirt unhooks every filter for a moment whenever it loads one.
func holdFirewall(t *testing.T) {
	firewall.Lock()
	t.Cleanup(firewall.Unlock)
}

// serve has a container echo on ports 5000 and 5001, and returns its link-local address.
func (l *lab) serve(name string) string {
	l.t.Helper()
	script := base64.StdEncoding.EncodeToString(must(os.ReadFile("testdata/probe.py")))
	return l.inside(name, "echo "+script+" | base64 -d >/probe.py; systemd-run -q python3 /probe.py serve; "+
		"until grep -q ':1389 ' /proc/net/udp6 && grep -q ':1389 ' /proc/net/tcp6; do sleep 0.1; done; ip -6 -br address show eth0 | grep -o 'fe80[^/]*'")
}

// finds checks how each probe, PROTOCOL/HOST/PORT, fares from a container: "open", "shut" or "unnamed".
func (l *lab) finds(from string, want map[string]string) {
	l.t.Helper()
	probes := slices.Sorted(maps.Keys(want))
	got := strings.Fields(l.inside(from, "python3 /probe.py "+strings.Join(probes, " ")))
	equal(l.t, "the number of answers", len(got), len(probes))
	for i, probe := range probes {
		if got[i] != want[probe] {
			l.t.Errorf("from %s, %s is %s, want %s", from, probe, got[i], want[probe])
		}
	}
}

func TestTrafficBetweenNetworks(t *testing.T) {
	t.Parallel()
	holdFirewall(t)
	l, _ := newContainerLab(t, "tofu")
	const (
		one = "mode = \"routed\"\ncidr = \"10.83.1.0/24\"\ndomain = \"one.test\"\nisolate = true\n"
		two = "mode = \"routed\"\ncidr = \"10.83.2.0/24\"\n"
	)
	on := func(network, address string) string {
		return fmt.Sprintf("networks = [{ name = guestform_network.%s.name, address = %s }]\n", network, address)
	}
	db := func(rules string) string {
		return l.container("db", on("one", `"10.83.1.200/24"`)+"firewall = [{ port = 22 }, "+rules+"]")
	}
	rest := l.container("other", on("two", `"10.83.2.2/24"`)) + l.container("plain", "")
	l.write("%s", networkBlock("one", one)+networkBlock("two", two)+rest+l.container("web", on("one", "null"))+
		db(`{ port = 5000 }, { port = 5000, protocol = "udp" }, { port = 5001, from = ["fe80::/10"] }`))
	l.apply()
	db6 := l.serve("db") + "%eth0"
	for _, name := range []string{"web", "other", "plain"} {
		l.serve(name)
	}
	web, plain := l.state("web").Attributes.Address, l.state("plain").Attributes.Address
	boots := l.daemon.ContainerVirsh(t, "list")

	l.finds("web", map[string]string{
		"tcp/db/5000": "open", "udp/db.one.test/5000": "open", "tcp/db/5001": "shut", "udp/db/5001": "shut", "ping/db/": "shut",
		"tcp/" + db6 + "/5000": "shut", "tcp/" + db6 + "/5001": "open", "ping/" + db6 + "/": "shut",
		"tcp/10.83.2.2/5000": "open", "udp/10.83.2.2/5000": "open", "ping/10.83.2.2/": "open",
		// A NAT network takes no connections, from a filtered machine as from any other.
		"tcp/" + plain + "/5000": "shut",
	})
	l.finds("db", map[string]string{"tcp/web/5001": "open", "udp/web.one.test/5001": "open", "ping/web/": "open"})
	l.finds("other", map[string]string{
		"tcp/10.83.1.200/5000": "shut", "udp/10.83.1.200/5000": "shut", "tcp/10.83.1.200/22": "shut",
		"tcp/" + web + "/5000": "shut", "udp/" + web + "/5000": "shut", "ping/" + web + "/": "shut",
	})
	// It arrives under the host's address, which is an insider's.
	l.finds("plain", map[string]string{"tcp/10.83.1.200/5000": "shut", "tcp/10.83.2.2/5000": "open"})
	equal(t, "the datagrams that reached db", l.inside("db", "echo /tmp/heard-*"), "/tmp/heard-web-5000")
	if conn, err := net.DialTimeout("tcp", "10.83.1.200:5001", time.Second); err == nil {
		_ = conn.Close()
		t.Error("the host reaches a port that no rule opens")
	}

	// Rules change, and isolate comes to the second network, under running machines.
	l.write("%s", networkBlock("one", one+`allow_from = ["10.83.2.2"]`)+networkBlock("two", two+"isolate = true")+rest+
		l.container("web", on("one", "null"))+db(`{ port = "5001-5002" }, { protocol = "icmp", from = ["10.83.1.0/24"] }`))
	l.apply()
	l.finds("web", map[string]string{"tcp/db/5000": "shut", "tcp/db/5001": "open", "ping/db/": "open", "tcp/10.83.2.2/5000": "shut"})
	l.finds("other", map[string]string{"tcp/10.83.1.200/5001": "open", "ping/10.83.1.200/": "shut", "udp/" + web + "/5000": "open"})
	equal(t, "the boots", l.daemon.ContainerVirsh(t, "list"), boots)

	if !long() {
		l.destroy()
		l.hasNoFilters()
		return
	}

	// One machine goes, one gets another name and address, and one restarts with the filter that it got while running.
	renamed := strings.Replace(l.container("db", on("one", `"10.83.1.9/24"`)), `name = "db"`, `name = "store"`, 1)
	moved := strings.Replace(rest, on("two", `"10.83.2.2/24"`), on("two", `"10.83.2.3/24"`), 1)
	// A fourth joins the second network, and would answer from there by its first NIC.
	moved = strings.Replace(moved, l.container("plain", ""), l.container("plain", `networks = [{}, { name = guestform_network.two.name, address = "10.83.2.4/24" }]`), 1)
	l.write("%s", networkBlock("one", strings.Replace(one, "true", "false", 1))+networkBlock("two", two+"isolate = true")+moved+renamed)
	l.converge()
	l.finds("store", map[string]string{"tcp/store.one.test/22": "open", "tcp/web.one.test/22": "unnamed", "tcp/db.one.test/22": "unnamed", "tcp/10.83.2.3/22": "shut", "tcp/10.83.2.4/22": "shut"})
	l.finds("other", map[string]string{"tcp/10.83.1.9/22": "open", "tcp/10.83.2.4/22": "open"})
	l.virsh("nwfilter-binding-delete", "gf"+strings.ReplaceAll(l.state("plain").Attributes.Networks[0].MAC, ":", ""))
	l.finds("store", map[string]string{"tcp/10.83.2.4/22": "open"})
	l.converge().says("0 added, 1 changed")
	l.finds("store", map[string]string{"tcp/10.83.2.4/22": "shut"})
	equal(t, "the entries", strings.Count(l.virsh("net-dumpxml", "one"), "<host "), 2)

	l.destroy()
	l.hasNoFilters()
}
