package libvirt

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/testbed"
)

func TestInterruptedRenameLosesNoContainer(t *testing.T) {
	t.Parallel()
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	daemon, file := testbed.Start(t, testbed.WithContainers()), filepath.Join(t.TempDir(), "ct.xml")
	ok(os.WriteFile(file, []byte(`<domain type="lxc"><name>old</name><memory>65536</memory><os><type>exe</type><init>/sbin/init</init></os></domain>`), 0o644))
	daemon.ContainerVirsh(t, "define "+file+"; autostart old")
	id := daemon.ContainerVirsh(t, "domuuid", "old")
	target, err := dial.Parse(daemon.URI)
	ok(err)
	d := New(Config{Target: target})
	defer d.Close()
	c, g, err := d.load(t.Context(), id)
	ok(err)
	_, err = c.defineStandIn(g, "new")
	ok(err)

	if m, err := d.Get(t.Context(), id); err != nil || m.Name != "old" || !m.Untidy {
		t.Fatalf("beside its stand-in it is %+v (%v)", m, err)
	}
	if all, err := d.List(t.Context()); err != nil || len(all) != 1 {
		t.Fatalf("the list has %+v (%v)", all, err)
	}
	// This is how a kill leaves it just after it was defined again.
	daemon.ContainerVirsh(t, "autostart", "--disable", "old")
	if m, err := d.Get(t.Context(), id); err != nil || !m.Untidy || !*m.Autostart {
		t.Fatalf("before its autostart is put back it is %+v (%v)", m, err)
	}
	daemon.ContainerVirsh(t, "undefine", "old")
	if m, err := d.Get(t.Context(), id); err != nil || m.Name != "new" || m.Untidy || !*m.Autostart {
		t.Fatalf("with only its stand-in left it is %+v (%v)", m, err)
	}
	if names := daemon.ContainerVirsh(t, "list", "--all", "--name"); names != "new" {
		t.Fatalf("the host has %q", names)
	}
}
