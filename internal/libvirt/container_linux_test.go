package libvirt

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
	"github.com/guestform/guestform/internal/testbed"
)

func TestAMountOfATreeIsFoundHoweverItIsSpelt(t *testing.T) {
	for _, dir := range []string{"/p/a.tree", "/p/a.tree/", "/p//a.tree/fs", "/p/a.tree/./fs/srv/"} {
		if got := new(conn).sourcePath(element("source", "dir", dir)); got != "/p/a.tree" {
			t.Errorf("%s is taken for %s", dir, got)
		}
	}
}

func TestAHalfDeletedContainerIsNotUpdated(t *testing.T) {
	u := &update{conn: &conn{containers: true}, g: &guest{marker: marker{Deleting: true}}}
	mentions(t, u.check(t.Context()), "may have deleted some of its files")
}

// With version 2 of cgroups, libvirt shows a container the host's whole tree, and puts it and its own
// controller process in a group that the container's root owns. It does that only where the memory
// controller is in version 2, so elsewhere this test does it, while the boot script is held back.
func TestSystemdBootsInVersion2OfCgroups(t *testing.T) {
	if os.Getenv("GUESTFORM_TEST_LONG") != "1" {
		t.Skip("set GUESTFORM_TEST_LONG=1")
	} else if _, err := os.Stat("/sys/fs/cgroup/cgroup.procs"); err == nil {
		t.Skip("every container here has version 2")
	}
	t.Parallel()
	daemon := testbed.Start(t, testbed.WithContainers())
	d := open(t, daemon, nil)
	spec := newSpec("ct", testbed.ContainerImage(t))
	spec.Kind, spec.Memory, spec.NICs, spec.CloudInit = machine.Container, size.GiB, nil, cloudinit.Inputs{User: "root"}
	id := create(t, d, spec).ID
	c, g, err := d.load(t.Context(), id)
	noFault(t, err)
	child(child(g.def, "os"), "initarg").SetText("-c")
	add(child(g.def, "os"), "initarg").SetText("until [ -e /dev/go ]; do sleep 0.1; done; exec /bin/sh " + cloudinit.ContainerScript)
	noFault(t, c.define(g))
	noFault(t, c.start(g))

	controller, group := daemon.ContainerVirsh(t, "domid", "ct"), "guestform-testbed-"+uuid.NewString()
	onHost := func(script string) (string, error) {
		// In the daemon's cgroup namespace, a mount changes none of the host's options.
		out, err := daemon.Command("nsenter", "--cgroup", "--target", "1", "unshare", "--mount", "sh", "-ec", `controller=$0 init=$(pgrep -P $0 || :) group=/sys/fs/cgroup/$1
mount -t tmpfs tmpfs /sys/fs; mkdir /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup
`+script, controller, group).CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	defer func() {
		_, err := c.stop(t.Context(), g, 0)
		out, failure := onHost(`for try in 1 2 3 4 5; do find $group -depth -type d -delete && exit; sleep 1; done; false`)
		if err != nil || failure != nil {
			t.Error(err, failure, out)
		}
	}()
	if out, err := onHost(`mkdir -p $group/libvirt; chown -R 1900000000:1900000000 $group/libvirt
echo $controller >$group/libvirt/cgroup.procs; echo $init >$group/libvirt/cgroup.procs
nsenter --mount --pid --target $init sh -ec 'busybox umount -l /sys/fs/cgroup; busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup'
nsenter --all --target $init touch /dev/go`); err != nil {
		t.Fatal(err, out)
	}

	// The last is what the script writes once systemd has finished the boot.
	const look = `nsenter --all --target $init sh -c 'systemctl is-active ssh systemd-journald; grep ^0:: /proc/1/cgroup; xargs </var/lib/guestform/result.json'`
	var seen string
	want := "active\nactive\n0::/" + group + "/libvirt/init.scope\n{ }"
	_, _ = poll(t.Context(), 2*time.Minute, func() (bool, error) { seen, _ = onHost(look); return seen == want, nil })
	mentions(t, seen, want)
	if forced, err := c.stop(t.Context(), g, time.Minute); forced || err != nil {
		t.Fatalf("it did not shut down by itself (%v)", err)
	}
}

func TestAFailedLoginDoesNotMeanThatAContainerIsGone(t *testing.T) {
	t.Parallel()
	sshd := testbed.StartSSHD(t, testbed.Start(t))
	d, imported := open(t, &testbed.Daemon{URI: sshd.URI}, nil), uuid.NewString()
	config, err := os.ReadFile(sshd.ClientConfig)
	const outage = `ProxyCommand sh -c 'echo "ssh: connect to host lab port 22: Network is unreachable" >&2'`
	if err := errors.Join(err, d.Connect(t.Context()), os.WriteFile(sshd.ClientConfig, []byte(outage), 0o644)); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Get(t.Context(), imported); err == nil || !strings.Contains(err.Error(), "Network is unreachable") {
		t.Errorf("during the outage: %v", err)
	}
	if err := os.WriteFile(sshd.ClientConfig, config, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Get(t.Context(), imported); !errors.Is(err, machine.ErrNotFound) {
		t.Errorf("after it: %v", err)
	}
}
