//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// hungFleet is more machines than an engine has slots, of which none ever gets an address.
const hungFleet = 13

// interruptOnceWaiting applies until n machines wait for an address, which none stops doing.
func (c *cluster) interruptOnceWaiting(n int, args ...string) result {
	c.t.Helper()
	cmd := c.cmd(c.binary, append([]string{"apply", "-auto-approve"}, args...)...)
	seen, rest := watchUntil(c.t, cmd, fmt.Sprint(n, " waits"), func(seen string) bool { return strings.Count(seen, "waiting for an address") == n })
	if err := cmd.Process.Signal(syscall.SIGINT); err != nil {
		c.t.Fatal(err)
	}
	r := result{t: c.t, all: seen + rest(), code: cmd.ProcessState.ExitCode()}.exits(1)
	equal(c.t, "the machines in the state", len(c.instances("vm")), n)
	return r
}

func TestProxmoxMachinesBootSideBySide(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		provisioner string
		args        []string
		waits       int
		notices     int
	}{
		"by default":           {waits: hungFleet},
		"as the user says":     {args: []string{"-parallelism=2"}, waits: 2},
		"but not provisioners": {provisioner: `provisioner "local-exec" { command = "true" }`, waits: 10, notices: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := simulate(t, 9, nil)
			for i := range hungFleet {
				c.sim.SetSystem(fmt.Sprint("vm-", i), sim.System{Hung: true})
			}
			c.write("resource \"guestform_machine\" \"vm\" {\n count = %d\n name = \"vm-${count.index}\"\n image = %q\n wait_for = \"address\"\n%s%s\n}",
				hungFleet, c.image, tiny, want.provisioner)
			r := c.interruptOnceWaiting(want.waits, want.args...)
			equal(t, "notices", strings.Count(flat(r.all), "boot at most 10 at a time, because 13 of the changes have provisioners"), want.notices)
		})
	}
}
