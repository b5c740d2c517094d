//go:build linux

package libvirt

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
	"github.com/guestform/guestform/internal/testbed"
)

func TestMain(m *testing.M) {
	// Each check runs real machines. -rapid.checks asks for more.
	_ = flag.Set("rapid.checks", "10")
	testbed.Main(m)
}

// open returns a driver that shares nothing with any other, as one in another
// process would.
func open(t *testing.T, daemon *testbed.Daemon, sink progress.Sink) *Driver {
	t.Helper()
	target, err := dial.Parse(daemon.URI)
	if err != nil {
		t.Fatal(err)
	}
	d := New(Config{
		Target: target, Accelerator: Auto, Progress: sink,
		Project: owner.Project{Dir: t.TempDir(), Workspace: "default"}, Images: image.NewStore(image.Options{Dir: t.TempDir(), Offline: true}),
	})
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func newSpec(name, source string) machine.Spec {
	return machine.Spec{
		Name: name, Kind: machine.VM, Image: source, CPUs: 1, Memory: 64 * size.MiB, Linked: true,
		NICs: []machine.NIC{{}}, CloudInit: cloudinit.Inputs{User: "ops"}, Disks: map[string]machine.Disk{},
	}
}

func create(t *testing.T, d *Driver, spec machine.Spec) machine.Machine {
	t.Helper()
	id, err := d.Create(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return get(t, d, id)
}

func get(t *testing.T, d *Driver, id string) machine.Machine {
	t.Helper()
	m, err := d.Get(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func poolFiles(daemon *testbed.Daemon, pattern string) []string {
	files, _ := filepath.Glob(filepath.Join(daemon.HostPath(systemImagesDir), pattern))
	return files
}

// sparseImage returns a raw disk of 256 MiB with three islands of data.
func sparseImage(t *testing.T) (path string, content []byte) {
	t.Helper()
	path, content = filepath.Join(t.TempDir(), "sparse.raw"), make([]byte, 256<<20)
	file, err := os.Create(path)
	for _, at := range []int{1 << 20, 100 << 20, 250 << 20} {
		island := content[at : at+5<<20]
		_, _ = rand.Read(island)
		if err == nil {
			_, err = file.WriteAt(island, int64(at))
		}
	}
	if err := errors.Join(err, file.Truncate(int64(len(content))), file.Close()); err != nil {
		t.Fatal(err)
	}
	return path, content
}

func expectBase(t *testing.T, daemon *testbed.Daemon, content []byte) {
	t.Helper()
	bases := poolFiles(daemon, basePrefix+"*")
	if len(bases) != 1 {
		t.Fatalf("want one base image, got %q", bases)
	}
	var stat syscall.Stat_t
	got, err := os.ReadFile(bases[0])
	if err := errors.Join(err, syscall.Stat(bases[0], &stat)); err != nil || !bytes.Equal(got, content) {
		t.Fatalf("the base image differs from its source (%v)", err)
	}
	if used := stat.Blocks * 512; used > 32<<20 {
		t.Fatalf("the base image takes %d bytes, so it is not sparse", used)
	}
}

func TestSeveralProcessesShareOnePoolAndOneBase(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t)
	source, content := sparseImage(t)
	errs := make([]error, 12)
	drivers := []*Driver{open(t, daemon, nil), open(t, daemon, nil), open(t, daemon, nil)}
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = drivers[i%3].Create(t.Context(), newSpec(fmt.Sprint("vm", i), source)) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	expectBase(t, daemon, content)
}

func TestOfTwoCreatesWithOneNameOneWins(t *testing.T) {
	t.Parallel()
	daemon, source := testbed.Start(t), testbed.BlankImage(t, 1<<30)
	errs := make([]error, 4)
	var wg sync.WaitGroup
	for i := range errs {
		d := open(t, daemon, nil)
		wg.Go(func() { _, errs[i] = d.Create(t.Context(), newSpec("twin", source)) })
	}
	wg.Wait()
	losers := 0
	for _, err := range errs {
		if errors.As(err, new(*machine.NameTakenError)) {
			losers++
		} else if err != nil {
			t.Error(err)
		}
	}
	if files := poolFiles(daemon, "twin-*"); losers != 3 || len(files) != 3 {
		t.Fatalf("%d creates lost, and the pool has %q", losers, files)
	}
}

func TestAnInterruptedUploadIsNeverUsed(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t)
	source, content := sparseImage(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	d := open(t, daemon, func(e progress.Event) {
		if strings.HasPrefix(e.Text, "uploading") && e.Bytes > e.Total/2 {
			interrupt()
		}
	})
	if id, err := d.Create(ctx, newSpec("vm", source)); id != "" || !errors.Is(err, context.Canceled) || len(poolFiles(daemon, "*")) != 0 {
		t.Fatalf("got %q, %v, and the pool has %q", id, err, poolFiles(daemon, "*"))
	}

	// A process that is killed leaves both the half and its flag.
	img, _, err := d.cfg.Images.Peek(t.Context(), image.Request{Source: source})
	if err != nil {
		t.Fatal(err)
	}
	daemon.Virsh(t, "vol-create-as", defaultPool, basePrefix+img.Digest+partialSuffix, "7")
	daemon.Virsh(t, "vol-create-as", defaultPool, basePrefix+img.Digest+".raw", "256M", "--allocation", "0")
	create(t, open(t, daemon, nil), newSpec("vm", source))
	expectBase(t, daemon, content)
}

func TestDownloadsAreWholeAndLeakNoDescriptors(t *testing.T) {
	t.Parallel()
	d := open(t, testbed.Start(t), nil)
	m := create(t, d, newSpec("vm", testbed.BlankImage(t, 1<<30)))
	// A daemon has 1,024 descriptors unless its service says otherwise.
	for range 1200 {
		if inputs, err := d.Inputs(t.Context(), m.ID); inputs.User != "ops" || err != nil {
			t.Fatalf("got %+v, %v", inputs, err)
		}
	}
}

func TestAStartMovesOffAPortThatIsTaken(t *testing.T) {
	t.Parallel()
	d := open(t, testbed.Start(t), nil)
	m := create(t, d, newSpec("vm", testbed.BlankImage(t, 1<<30)))
	squatter, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", m.SSH.Port))
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	if err := d.Start(t.Context(), m.ID); err != nil {
		t.Fatal(err)
	}
	now := get(t, d, m.ID)
	forward, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", now.SSH.Port))
	if err != nil || now.SSH.Port == m.SSH.Port || now.NICs[0] != m.NICs[0] {
		t.Fatalf("port %d became %d, and NIC %v became %v (%v)", m.SSH.Port, now.SSH.Port, m.NICs, now.NICs, err)
	}
	forward.Close()
}

func TestASuspendedMachineIsResumedBeforeItsHardwareChanges(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t)
	d := open(t, daemon, nil)
	spec := newSpec("vm", testbed.BlankImage(t, 1<<30))
	spec.Running, spec.Settings.Timeouts.Shutdown = true, 1
	m := create(t, d, spec)
	spec.NICs = m.NICs
	for i, suspend := range []string{"managedsave", "suspend"} {
		daemon.Virsh(t, suspend, "vm")
		spec.CPUs = 2 + i
		if _, err := d.Update(t.Context(), m.ID, spec); err != nil {
			t.Fatal(err)
		}
		if live := daemon.Virsh(t, "vcpucount", "vm", "--live", "--active"); live != fmt.Sprint(spec.CPUs) || get(t, d, m.ID).State != machine.Running {
			t.Fatalf("after %s: it is %s with %s CPUs", suspend, get(t, d, m.ID).State, live)
		}
	}
}

func TestALostSeedIsWrittenAgain(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t)
	d := open(t, daemon, nil)
	spec := newSpec("vm", testbed.BlankImage(t, 1<<30))
	spec.Running = true
	m := create(t, d, spec)
	spec.NICs = m.NICs
	daemon.Virsh(t, "destroy", "vm")
	if err := os.Remove(poolFiles(daemon, "*.iso")[0]); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Update(t.Context(), m.ID, spec); err != nil {
		t.Fatal(err)
	}
	if now := get(t, d, m.ID); now.State != machine.Running || now.InstanceID != m.InstanceID || now.SSH.HostKey != m.SSH.HostKey {
		t.Fatalf("it was %+v, and is %+v", m, now)
	}
}

func TestACloneIsNotItsOriginal(t *testing.T) {
	t.Parallel()
	daemon := testbed.Start(t)
	d := open(t, daemon, nil)
	m := create(t, d, newSpec("vm", testbed.BlankImage(t, 1<<30)))
	// As virt-clone does: the same metadata and seed, with another id and disk.
	root := filepath.Base(poolFiles(daemon, "vm-root-*")[0])
	daemon.Virsh(t, "vol-clone", "--pool", defaultPool, root, "copy.qcow2")
	xml := strings.NewReplacer("<uuid>"+m.ID+"</uuid>", "", "<name>vm<", "<name>copy<", "/"+root, "/copy.qcow2").Replace(daemon.Virsh(t, "dumpxml", "vm"))
	file := filepath.Join(t.TempDir(), "copy.xml")
	if err := os.WriteFile(file, []byte(xml), 0o644); err != nil {
		t.Fatal(err)
	}
	daemon.Virsh(t, "define", file)

	id, err := d.Find(t.Context(), "copy")
	if err != nil || !get(t, d, id).Adopted {
		t.Fatalf("the clone passes for a machine of ours (%v)", err)
	}
	if err := d.Delete(t.Context(), m.ID); err != nil {
		t.Fatal(err)
	}
	daemon.Virsh(t, "start", "copy")
}

func TestKVMWithoutHardwareVirtualizationIsNotUsed(t *testing.T) {
	t.Parallel()
	c, err := open(t, testbed.Start(t), nil).connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	if c.host.arch() != "x86_64" {
		t.Skip("only x86 has such KVMs")
	}
	hardware := bytes.Contains(cpuinfo, []byte(" vmx ")) || bytes.Contains(cpuinfo, []byte(" svm "))
	for i := range c.host.caps.Guests {
		arch := &c.host.caps.Guests[i].Arch
		offer := arch.Domains[0]
		offer.Type = "kvm"
		arch.Domains = append(arch.Domains, offer)
	}
	if p, err := c.platform(); err != nil || (p.domainType == "kvm") != hardware || (p.emulated == "") != hardware {
		t.Fatalf("got %+v, %v on a CPU where hardware virtualization is %t", p, err, hardware)
	}
}
