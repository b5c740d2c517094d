//go:build linux

package libvirt

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/testbed"
)

func TestOnlyHeavyWorkWaitsForABusyPool(t *testing.T) {
	t.Parallel()
	daemon, source := testbed.Start(t), testbed.BlankImage(t, 1<<20)
	var d *Driver
	var waited []string
	d = open(t, daemon, func(e progress.Event) {
		if strings.HasPrefix(e.Text, "waiting for its turn") {
			waited = append(waited, e.Subject)
			d.turns.of("pool default", heavyPerPool).Release(1)
		}
	})
	for _, name := range []string{"upload", "overlay", "copy"} {
		// Others take every place that is free.
		for d.turns.of("pool default", heavyPerPool).TryAcquire(1) {
		}
		spec := newSpec(name, source)
		spec.Linked = name != "copy"
		create(t, d, spec)
	}
	if got := strings.Join(waited, " "); got != "upload copy" {
		t.Errorf("these waited: %s", got)
	}
}

func TestAVolumeThatWaitsForItsTurnDoesNotExistYet(t *testing.T) {
	t.Parallel()
	s, source := newShelf(t), filepath.Join(t.TempDir(), "large.raw")
	s.ok(errors.Join(os.WriteFile(source, []byte("head"), 0o644), os.Truncate(source, int64(maxSeed)+1)))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s.cfg.Progress = func(e progress.Event) {
		if strings.HasPrefix(e.Text, "waiting for its turn") {
			if files := poolFiles(s.daemon, "large"); len(files) > 0 {
				t.Errorf("others could take %s for the image", files[0])
			}
			interrupt()
		}
	}
	places := s.turns.of("pool default", heavyPerPool)
	s.ok(places.Acquire(ctx, heavyPerPool))
	want := VolumeSpec{Pool: defaultPool, Name: "large", Source: source}
	_, _, err := s.CreatePoolVolume(ctx, want)
	s.refused(err, `waiting for other disks to be written to pool "default"`)

	places.Release(heavyPerPool)
	if s.put(want); !places.TryAcquire(heavyPerPool) {
		t.Error("the upload kept its place")
	}
}

func TestOnlyLoginsThroughTheHostTakeTurns(t *testing.T) {
	t.Parallel()
	const fleet = 50
	for uri, want := range map[string]int{"qemu+ssh://host/system": loginsPerHost, "qemu:///system": fleet} {
		target, err := dial.Parse(uri)
		if err != nil {
			t.Fatal(err)
		}
		d, admitted := New(Config{Target: target}), 0
		for ; admitted < fleet; admitted++ {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			_, err := d.AdmitLogin(ctx)
			if cancel(); err != nil {
				break
			}
		}
		if admitted != want {
			t.Errorf("%s admitted %d logins at once, want %d", uri, admitted, want)
		}
	}
}
