package image

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestZerosTakeNoSpaceInTheCache(t *testing.T) {
	server, data := newSite(t), slices.Concat(noise(1, 64*kib), make([]byte, 8*mib), noise(2, 64*kib), make([]byte, 8*mib))
	for _, source := range []string{server.put("/disk", data), writeFile(t, compress("zstd", data))} {
		img := fetch(t, NewStore(testOptions(t)), Request{Source: source})
		wantContent(t, img, data)
		var st unix.Stat_t
		check(t, unix.Stat(img.Path, &st))
		if used := st.Blocks * 512; used > mib {
			t.Errorf("%s takes %d bytes", source, used)
		}
	}
}

func TestPipeIsRefusedWithoutBlocking(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	check(t, unix.Mkfifo(path, 0o600))
	wantError(t, NewStore(testOptions(t)).Check(Request{Source: path}), "not a regular file")
}

func TestHugeSparseFileIsRefusedUnread(t *testing.T) {
	path := writeFile(t, nil)
	check(t, os.Truncate(path, DefaultMaxSize+sectorSize))
	wantError(t, fetchError(t, NewStore(testOptions(t)), Request{Source: path}), "limit of 128 GiB")
}
