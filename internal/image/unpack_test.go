package image

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestToolOutputIsUnpacked(t *testing.T) {
	data := slices.Concat(noise(1, 100*kib), make([]byte, 3*mib), bytes.Repeat([]byte("abcdefgh"), 16*kib), make([]byte, 64*kib))
	raw := writeFile(t, data)
	for _, command := range []string{
		"gzip", "xz", "xz -0 -T2 --block-size=512KiB", "xz --check=sha256", "xz --check=none", "xz --check=crc32",
		"zstd", "zstd --no-check --no-content-size", "zstd --long=27",
	} {
		t.Run(command, func(t *testing.T) {
			args := strings.Fields(command)
			packed := run(t, args[0], append(args[1:], "-c", raw)...)
			store := NewStore(testOptions(t))
			wantContent(t, fetch(t, store, Request{Source: writeFile(t, packed), Checksum: sha512Hex(packed)}), data)
			wantContent(t, fetch(t, store, Request{Source: writeFile(t, slices.Concat(packed, packed))}), slices.Concat(data, data))
		})
	}
}

func TestPaddingAndMetadataAreSkipped(t *testing.T) {
	data := noise(1, 4*kib)
	for _, packed := range [][]byte{
		append(compress("xz", data), 0, 0, 0, 0),
		append([]byte("\x50\x2a\x4d\x18\x02\x00\x00\x00ab"), compress("zstd", data)...),
	} {
		wantContent(t, fetch(t, NewStore(testOptions(t)), Request{Source: writeFile(t, packed)}), data)
	}
}

func TestEveryTruncationOfAStreamIsRefused(t *testing.T) {
	// Past headSize, and any prefix of whole sectors would pass for a raw disk.
	data := append(make([]byte, 2*headSize-512), bytes.Repeat([]byte("ab"), 256)...)
	out := filepath.Join(t.TempDir(), "out")
	store := NewStore(testOptions(t))
	for _, format := range compressions() {
		packed := compress(format, data)
		f := must(os.Open(writeFile(t, packed)))
		for cut := len(xzMagic); cut < len(packed); cut++ {
			_, err := store.ingest(t.Context(), f, int64(cut), asDisk, nil, out, func(Progress) {})
			wantError(t, err, "truncated", format)
		}
		check(t, f.Close())
	}
}

func TestBadContentIsRefused(t *testing.T) {
	store := NewStore(testOptions(t))
	for _, format := range compressions() {
		flipped := compress(format, noise(1, 128*kib))
		flipped[len(flipped)*3/4] ^= 1
		for want, packed := range map[string][]byte{
			"damaged":          flipped,
			"tar archive":      compress(format, withAt(make([]byte, kib), 257, "ustar")),
			"compressed twice": compress(format, compress("gzip", make([]byte, kib))),
			"truncated":        compress(format, partitioned(256*kib, 0x83)[:128*kib]),
		} {
			wantError(t, fetchError(t, store, Request{Source: writeFile(t, packed)}), want)
		}
	}
	wantNothingKept(t, store)
}

func TestSizeLimit(t *testing.T) {
	opts := testOptions(t)
	opts.MaxSize = mib
	store := NewStore(opts)
	wantError(t, store.Check(Request{Source: writeFile(t, make([]byte, mib+512))}), "limit of 1 MiB", envMaxSize)
	for _, format := range compressions() {
		req := Request{Source: writeFile(t, compress(format, make([]byte, 2*mib)))}
		wantError(t, fetchError(t, store, req), "limit of 1 MiB")
		if format == "xz" {
			wantError(t, store.Check(req), "limit of 1 MiB")
		}
	}
	wantNothingKept(t, store)
	for _, format := range compressions() {
		wantContent(t, fetch(t, store, Request{Source: writeFile(t, compress(format, make([]byte, mib)))}), make([]byte, mib))
	}
}

func TestCostlyStreamsAreRefusedUnread(t *testing.T) {
	opts := testOptions(t)
	opts.MaxSize = mib
	store := NewStore(opts)
	hugeDictionary := compress("xz", make([]byte, kib))
	hugeDictionary[16] = 38
	wantError(t, store.Check(Request{Source: writeFile(t, hugeDictionary)}), "2048 MiB of memory", "decompress it with xz")
	wantError(t, store.Check(Request{Source: writeFile(t, []byte(zstdMagic+"\x00\xa0\x01\x00\x00"))}), "1024 MiB of memory")
	for _, flag := range []string{"--content-size", "--no-content-size"} {
		packed := run(t, "zstd", flag, "-c", writeFile(t, make([]byte, 4*mib)))
		wantError(t, store.Check(Request{Source: writeFile(t, packed)}), "limit of 1 MiB")
	}
	filtered := run(t, "xz", "--x86", "--lzma2=preset=0", "-c", writeFile(t, make([]byte, kib)))
	wantError(t, store.Check(Request{Source: writeFile(t, filtered)}), "filter other than LZMA2")
}

func FuzzCompressed(f *testing.F) {
	for _, format := range compressions() {
		f.Add(compress(format, bytes.Repeat([]byte("ab"), 512)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := compressionOf(data)
		if c == nil {
			return
		}
		if err := c.survey(bytes.NewReader(data), int64(len(data)), mib, asDisk); err != nil {
			if strings.Contains(err.Error(), "cannot read") {
				t.Fatalf("read outside the file: %v", err)
			}
			return
		}
		content := must(c.reader(bytes.NewReader(data)))
		defer content.Close()
		if n, _ := io.Copy(io.Discard, io.LimitReader(content, 2*mib)); c.name == "xz" && n > mib {
			t.Fatalf("the scan let %d bytes past the limit", n)
		}
	})
}
