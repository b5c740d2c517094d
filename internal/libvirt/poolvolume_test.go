//go:build linux

package libvirt

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
	"github.com/guestform/guestform/internal/testbed"
)

// shelf is a driver beside a daemon, for the tests of pool volumes.
type shelf struct {
	*Driver
	t      *testing.T
	daemon *testbed.Daemon
}

func newShelf(t *testing.T) shelf {
	t.Helper()
	daemon := testbed.Start(t)
	return shelf{open(t, daemon, nil), t, daemon}
}

// again returns the driver of a later apply in the same folder.
func (s shelf) again() shelf {
	d := open(s.t, s.daemon, nil)
	d.cfg.Project = s.cfg.Project
	return shelf{d, s.t, s.daemon}
}

func (s shelf) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s shelf) refused(err error, phrase string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		s.t.Fatalf("want an error with %q, got: %v", phrase, err)
	}
}

func (s shelf) try(want VolumeSpec) error {
	want.Pool = defaultPool
	_, _, err := s.CreatePoolVolume(s.t.Context(), want)
	return err
}

func (s shelf) put(want VolumeSpec) (PoolVolume, VolumeSpec) {
	s.t.Helper()
	want.Pool = defaultPool
	v, _, err := s.CreatePoolVolume(s.t.Context(), want)
	s.ok(err)
	return v, want
}

func (s shelf) bytesOf(name string) []byte {
	s.t.Helper()
	data, err := os.ReadFile(s.daemon.HostPath(systemImagesDir + "/" + name))
	s.ok(err)
	return data
}

func (s shelf) noise(length int) (path string, data []byte) {
	path, data = filepath.Join(s.t.TempDir(), "noise.img"), make([]byte, length)
	_, _ = rand.Read(data)
	s.ok(os.WriteFile(path, data, 0o600))
	return path, data
}

func TestASourceIsCopiedInItsRealFormatAndThenGrown(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	source := testbed.BlankImage(t, 1<<30)
	s.ok(exec.Command("qemu-io", "-c", "write -P 9 4M 64k", source).Run())
	if v, _ := s.put(VolumeSpec{Name: "a.img", Source: source, Size: 2 * size.GiB}); v.Format != formatQCOW2 || v.Size != 2*size.GiB {
		t.Errorf("got %s of %s", v.Format, v.Size)
	}
	s.ok(exec.Command("qemu-io", "-c", "read -P 9 4M 64k", s.daemon.HostPath(systemImagesDir+"/a.img")).Run())

	qcow2, err := os.ReadFile(source)
	s.ok(err)
	cut := filepath.Join(t.TempDir(), "cut.qcow2")
	s.ok(os.WriteFile(cut, qcow2[:len(qcow2)-(32<<10)], 0o600))
	raw, data := s.noise(300_001)
	for phrase, want := range map[string]VolumeSpec{
		"is raw, not qcow2":        {Source: raw, Format: formatQCOW2},
		"would not fit":            {Source: source, Size: size.MiB},
		"truncated":                {Source: cut},
		"there is no file":         {Source: "missing.img"},
		"GUESTFORM_OFFLINE":        {Source: "http://127.0.0.1:1/a.img"},
		"needs a size":             {},
		"cut the disk short":       {Base: VolumeID{Pool: defaultPool, Name: "a.img"}, Format: formatQCOW2, Size: size.GiB},
		"would read nonsense":      {Base: VolumeID{Key: systemImagesDir + "/a.img"}, Format: formatQCOW2, BaseFormat: formatRaw},
		"cannot be an overlay":     {Base: VolumeID{Key: systemImagesDir + "/a.img"}},
		"has its base default/nil": {Base: VolumeID{Pool: defaultPool, Name: "nil"}, Format: formatQCOW2},
	} {
		want.Name = "refused"
		s.refused(s.try(want), phrase)
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush() // so that no length is sent
		_, _ = w.Write(data)
	}))
	defer server.Close()
	s.cfg.Images = image.NewStore(image.Options{Dir: t.TempDir()})
	if s.put(VolumeSpec{Name: "web", Source: server.URL + "/x"}); !bytes.Equal(s.bytesOf("web"), data) {
		t.Error("the download differs")
	}
	if files := poolFiles(s.daemon, "*"); len(files) != 2 {
		t.Errorf("the pool has %q", files)
	}
}

func TestAHalfUploadIsNeverTakenForAVolume(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	source, data := s.noise(3 << 20)
	want := VolumeSpec{Pool: defaultPool, Name: "half", Source: source}

	// An upload that never gets further is what a killed one leaves.
	frozen, thaw, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	freeze := sync.OnceFunc(func() { close(frozen); <-thaw })
	killed := s.again()
	killed.cfg.Progress = func(e progress.Event) {
		if e.Bytes > 0 {
			freeze()
		}
	}
	go func() { defer close(ended); _ = killed.try(want) }()
	<-frozen
	defer func() { close(thaw); <-ended }()

	stranger := shelf{open(t, s.daemon, nil), t, s.daemon}
	const advice = "virsh vol-delete --pool default half"
	_, err := stranger.FindPoolVolume(t.Context(), "default/half")
	s.refused(err, advice)
	s.refused(stranger.try(want), advice)
	s.refused(stranger.try(VolumeSpec{Name: "overlay", Format: formatQCOW2, Base: VolumeID{Pool: defaultPool, Name: "half"}}), advice)

	if s.put(want); !bytes.Equal(s.bytesOf("half"), data) {
		t.Fatal("the next apply did not make it whole")
	}
	// It is taken back while the state lacks it, but by nothing else, and not once the state has had it.
	s.refused(s.try(want), "already exists")
	s.refused(stranger.try(want), "already exists")
	s.refused(s.again().try(VolumeSpec{Name: "half", Size: size.GiB}), "already exists")
	v, notes, err := s.again().CreatePoolVolume(t.Context(), want)
	if s.ok(err); len(notes) != 1 {
		t.Errorf("it was taken back with the notes %v", notes)
	}
	_, err = s.ReadPoolVolume(t.Context(), v.VolumeID)
	s.ok(err)
	s.refused(s.again().try(want), "already exists")

	// libvirt has not listed this one yet.
	s.ok(os.WriteFile(s.daemon.HostPath(systemImagesDir+"/unlisted"), []byte("theirs"), 0o600))
	s.refused(s.try(VolumeSpec{Name: "unlisted", Source: source}), "already exists")
	s.refused(s.again().try(VolumeSpec{Name: "unlisted", Source: source}), "already exists")
	if string(s.bytesOf("unlisted")) != "theirs" || !bytes.Equal(s.bytesOf("half"), data) {
		t.Error("a refused create has changed a volume")
	}
}

// heldBy starts a paused domain, which costs next to nothing, with a disk and a disc.
func (s shelf) heldBy(disk, disc PoolVolume) {
	file := filepath.Join(s.t.TempDir(), "vm.xml")
	s.ok(os.WriteFile(file, fmt.Appendf(nil, `<domain type="qemu"><name>vm</name><memory unit="MiB">64</memory><os><type>hvm</type></os><devices>
<disk type="volume"><driver name="qemu" type="qcow2"/><source pool="default" volume=%q/><target dev="vda"/></disk>
<disk type="file" device="cdrom"><driver name="qemu" type="raw"/><source file=%q/><target dev="hdd" bus="ide"/></disk></devices></domain>`, disk.Name, disc.Path), 0o600))
	s.daemon.Virsh(s.t, "define "+file+"; start vm --paused")
	s.forgetCensus()
}

func TestVolumesUnderARunningGuest(t *testing.T) {
	t.Parallel()
	s, ctx := newShelf(t), t.Context()
	base, baseSpec := s.put(VolumeSpec{Name: "base", Source: testbed.BlankImage(t, 1<<30)})
	disk, was := s.put(VolumeSpec{Name: "disk", Format: formatQCOW2, Base: base.VolumeID})
	s.ok(exec.Command("qemu-io", "-c", "write -P 5 0 64k", "--image-opts", "driver=qcow2,backing=,file.filename="+s.daemon.HostPath(disk.Path)).Run())
	seed, seeded := s.put(VolumeSpec{Name: "seed", Seed: true, Data: cloudinit.Plain{UserData: "first"}.ISO()})
	s.heldBy(disk, seed)
	guestReads := func(drive, command string) {
		t.Helper()
		// QEMU reports a mismatch only in its log.
		said := s.daemon.Virsh(t, "qemu-monitor-command", "--hmp", "vm", fmt.Sprintf("qemu-io -d %s %q", drive, command))
		log, err := os.ReadFile(s.daemon.HostPath("/var/log/libvirt/qemu/vm.log"))
		if s.ok(err); strings.TrimSpace(said) != "" || bytes.Contains(log, []byte("failed")) {
			t.Fatalf("%s of %s: %s %s", command, drive, said, log)
		}
	}

	want := was
	want.Size = 2 * size.GiB
	grown, _, err := s.UpdatePoolVolume(ctx, VolumeChange{ID: disk.VolumeID, Was: was, Want: want})
	if s.ok(err); grown.Size != want.Size || !strings.Contains(s.daemon.Virsh(t, "domblkinfo", "vm", "vda"), "2147483648") {
		t.Errorf("it has %s after it was grown", grown.Size)
	}
	guestReads("virtio-disk0/virtio-backend", "read -P 5 0 64k")
	_, err = s.PlanPoolVolume(ctx, VolumeChange{ID: disk.VolumeID, Was: want, Want: VolumeSpec{Pool: defaultPool, Name: "disk", Base: was.Base, Size: size.GiB}})
	s.refused(err, "would destroy data")
	bigger := baseSpec
	bigger.Size = 2 * size.GiB
	_, err = s.PlanPoolVolume(ctx, VolumeChange{ID: base.VolumeID, Was: baseSpec, Want: bigger})
	s.refused(err, "backing file of volume default/disk")

	// The first outgrows the file, and the second fits.
	for _, text := range []string{strings.Repeat("a", 100<<10), strings.Repeat("b", 50<<10)} {
		next := seeded
		next.Data = cloudinit.Plain{UserData: text}.ISO()
		_, notes, err := s.UpdatePoolVolume(ctx, VolumeChange{ID: seed.VolumeID, Was: seeded, Want: next})
		if s.ok(err); len(notes) > 0 {
			t.Errorf("the disc was not changed: %v", notes)
		}
		guestReads("ide0-1-1", fmt.Sprintf("read -P %d %d %d", text[0], bytes.Index(next.Data, []byte(text)), len(text)))
	}

	everyone, nobody := func(string) bool { return true }, func(string) bool { return false }
	s.refused(s.DeletePoolVolume(ctx, base.VolumeID, everyone), "backing file of volume default/disk")
	s.refused(s.DeletePoolVolume(ctx, disk.VolumeID, nobody), `machine "vm" still has it`)
	s.refused(s.DeletePoolVolume(ctx, seed.VolumeID, nobody), `machine "vm" still has it`)
	s.refused(s.DeletePool(ctx, defaultPool, nil), "it still holds base, disk and seed")
	s.refused(s.DeletePool(ctx, defaultPool, new(false)), `machine "vm" has a drive in it`)

	s.daemon.Virsh(t, "destroy", "vm")
	s.ok(s.DeletePoolVolume(ctx, disk.VolumeID, everyone))
	s.ok(s.DeletePoolVolume(ctx, base.VolumeID, nobody))
	if files := poolFiles(s.daemon, "*"); len(files) != 1 {
		t.Errorf("the pool has %q", files)
	}
}

func TestAVolumeIsGoneOnlyIfItsPoolSaysSo(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	v, _ := s.put(VolumeSpec{Name: "raw", Size: 8 * size.MiB})
	// Its guest writes a qcow2 header to it.
	header, err := os.ReadFile(testbed.BlankImage(t, 1<<30))
	s.ok(err)
	s.ok(os.WriteFile(s.daemon.HostPath(v.Path), append(header, make([]byte, int(v.Size)-len(header))...), 0o600))
	s.daemon.Virsh(t, "pool-destroy", defaultPool)
	found, err := s.ReadPoolVolume(t.Context(), v.VolumeID)
	if s.ok(err); found.As(formatRaw).Format != formatRaw || found.As(formatRaw).Size != v.Size {
		t.Errorf("it reads as %+v", found.As(formatRaw))
	}
	s.ok(os.Remove(s.daemon.HostPath(v.Path)))
	if _, err := s.ReadPoolVolume(t.Context(), v.VolumeID); !errors.Is(err, machine.ErrNotFound) {
		t.Errorf("a deleted volume reads with %v", err)
	}
}

func TestAPoolChangesItsModeInPlace(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	spec := func(dir, mode string) PoolSpec {
		return PoolSpec{Start: true, XML: fmt.Sprintf(`<pool type="dir"><name>p</name><target><path>%s</path><permissions><mode>%s</mode></permissions></target></pool>`, dir, mode)}
	}
	_, _, err := s.CreatePool(t.Context(), spec("/proc/p", "755"))
	s.refused(err, "cannot build the pool")
	p, _, err := s.CreatePool(t.Context(), spec("/var/lib/libvirt/p", "755"))
	s.ok(err)
	p, _, err = s.UpdatePool(t.Context(), PoolChange{ID: p.ID, Was: spec(p.Path, "755"), Want: spec(p.Path+"/", "0770")})
	s.ok(err)
	info, err := os.Stat(s.daemon.HostPath(p.Path))
	if s.ok(err); info.Mode().Perm() != 0o770 || !p.Active {
		t.Errorf("its mode is %v, and active is %v", info.Mode(), p.Active)
	}
	s.ok(os.WriteFile(s.daemon.HostPath(p.Path+"/theirs"), nil, 0o600))
	s.daemon.Virsh(t, "pool-destroy", "p")
	s.refused(s.DeletePool(t.Context(), p.ID, nil), "it still holds theirs")
	s.ok(s.DeletePool(t.Context(), p.ID, new(false)))
	_, err = os.Stat(s.daemon.HostPath(p.Path + "/theirs"))
	s.ok(err)
}

func TestAFileToBootFromIsNotDeleted(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	var volumes []PoolVolume
	var paths []any
	for _, name := range []string{"kernel", "initrd", "entry", "argument"} {
		v, _ := s.put(VolumeSpec{Name: name, Data: []byte(name)})
		volumes, paths = append(volumes, v), append(paths, v.Path)
	}
	file := filepath.Join(t.TempDir(), "vm.xml")
	s.ok(os.WriteFile(file, fmt.Appendf(nil, `<domain type="qemu" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0"><name>vm</name><memory unit="MiB">64</memory>
<os><type>hvm</type><kernel>%s</kernel><initrd>%s</initrd></os><sysinfo type="fwcfg"><entry name="opt/a" file=%q/></sysinfo>
<qemu:commandline><qemu:arg value="-fw_cfg"/><qemu:arg value="name=opt/b,file=%s"/></qemu:commandline></domain>`, paths...), 0o600))
	s.daemon.Virsh(t, "define", file)
	for _, v := range volumes {
		s.refused(s.DeletePoolVolume(t.Context(), v.VolumeID, func(string) bool { return false }), `machine "vm" still has it`)
		s.ok(s.DeletePoolVolume(t.Context(), v.VolumeID, func(string) bool { return true }))
	}
}

func TestOnlyAFormatThatAVolumeHasReplacesIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		have      PoolVolume
		was, want VolumeSpec
		replace   string
	}{
		"a block device":   {PoolVolume{Format: formatRaw, block: true}, VolumeSpec{Format: formatQCOW2}, VolumeSpec{Format: formatQCOW2}, ""},
		"a file":           {PoolVolume{Format: formatRaw}, VolumeSpec{Format: formatRaw}, VolumeSpec{Format: formatQCOW2}, VolumeFormat},
		"a base spelt out": {PoolVolume{BaseFormat: formatQCOW2}, VolumeSpec{}, VolumeSpec{BaseFormat: formatQCOW2}, ""},
		"a base read anew": {PoolVolume{BaseFormat: formatRaw}, VolumeSpec{BaseFormat: formatRaw}, VolumeSpec{BaseFormat: formatQCOW2}, VolumeBase},
	} {
		test.have.XML = "<volume/>"
		plan, err := new(conn).diffVolume(t.Context(), VolumeChange{Was: test.was, Want: test.want}, test.have)
		if got := strings.Join(plan.Replace, " "); err != nil || got != test.replace || test.have.As(test.was.Format).Format != test.was.Format {
			t.Errorf("%s: replaced for %q, read as %q: %v", name, got, test.have.As(test.was.Format).Format, err)
		}
	}
}
