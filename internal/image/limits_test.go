package image

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestGzipBombIsRefusedBeforeItIsUnpacked(t *testing.T) {
	opts := testOptions(t)
	opts.MaxSize = gib
	store := NewStore(opts)
	bomb := bytes.Repeat(run(t, "gzip", "-c", writeFile(t, make([]byte, 8*mib))), 256)
	for _, source := range []string{writeFile(t, bomb), newSite(t).put("/bomb.gz", bomb)} {
		var read int64
		_, err := store.Fetch(t.Context(), Request{Source: source}, func(p Progress) {
			if p.Stage == StageUnpacking {
				read = max(read, p.Done)
			}
		})
		wantError(t, err, "limit of 1 GiB", envMaxSize)
		// Half of the file unpacks to the limit.
		if read >= int64(len(bomb))/2 {
			t.Errorf("%d bytes of %d were unpacked", read, len(bomb))
		}
	}
	wantNothingKept(t, store)
}

func TestGzipWithinTheLimitIsNotStopped(t *testing.T) {
	data := slices.Concat(partitioned(mib, 0x83), noise(1, 64*kib), bytes.Repeat([]byte("some words, some more words\n\n\n\n\n"), 2*kib))
	packed := run(t, "gzip", "-9", "-c", writeFile(t, data))
	if got := measureGzip(t.Context(), bytes.NewReader(packed), gib); got != int64(len(data)) {
		t.Errorf("measured %d bytes of %d", got, len(data))
	}
	opts := testOptions(t)
	opts.MaxSize = int64(len(data))
	wantContent(t, fetch(t, NewStore(opts), Request{Source: writeFile(t, packed)}), data)

	ended, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	if got := measureGzip(ended, bytes.NewReader(packed), gib); got != 0 {
		t.Errorf("measured %d bytes after the context ended", got)
	}
}

// The limit is the default one, so nothing here may be unpacked.
func TestBombsAreRefusedFromTheirHeaders(t *testing.T) {
	store := NewStore(testOptions(t))
	repeated := func(data []byte, tool string, args ...string) func(size int64) Request {
		packed := run(t, tool, append(args, "-c", writeFile(t, data))...)
		return func(size int64) Request {
			return Request{Source: writeFile(t, bytes.Repeat(packed, int(size/int64(len(data)))))}
		}
	}
	zeros, pattern := make([]byte, 16*mib), bytes.Repeat([]byte("ab"), 8*mib)
	for _, file := range []func(int64) Request{
		repeated(zeros, "xz", "-0"), repeated(zeros, "zstd"), repeated(pattern, "zstd", "--no-content-size"),
	} {
		wantError(t, store.Check(file(DefaultMaxSize+2*gib)), "limit of 128 GiB")
		check(t, store.Check(file(8*gib)))
	}
}

func TestTinyXZBlocksWithLargeDictionariesAreRefused(t *testing.T) {
	packed := run(t, "xz", "--lzma2=preset=0,dict=8MiB", "-c", writeFile(t, make([]byte, sectorSize)))
	wantError(t, NewStore(testOptions(t)).Check(Request{Source: writeFile(t, bytes.Repeat(packed, 2000))}), "limit of 8 GiB", "decompress it with xz")
}

func TestQCOW2HeaderIsCheckedBeforeUnpacking(t *testing.T) {
	vast := tinyQCOW2(func(h *qcow2Header) { h.ClusterBits, h.L1Entries, h.Size = 21, 1<<20, qcow2MaxDiskSize+sectorSize })
	for _, file := range [][]byte{vast, compress("gzip", vast)} {
		wantError(t, NewStore(testOptions(t)).Check(Request{Source: writeFile(t, file)}), "limit of 1024TiB")
	}
}

func TestOversizedChecksumFileIsRefused(t *testing.T) {
	sums := []byte(strings.Repeat("#", maxTextSize+1))
	for _, source := range []string{"file://" + writeFile(t, sums), newSite(t).put("/SUMS", sums)} {
		wantError(t, fetchError(t, NewStore(testOptions(t)), Request{Source: writeFile(t, make([]byte, kib)), Checksum: source}), "larger than 8 MiB")
	}
}
