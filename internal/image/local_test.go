package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// stages fetches req and returns the stages that ran to their end.
func stages(t *testing.T, s *Store, req Request) []string {
	t.Helper()
	var finished []string
	_, err := s.Fetch(t.Context(), req, func(p Progress) {
		if p.Done == p.Total {
			finished = append(finished, p.Stage)
		}
	})
	check(t, err)
	return finished
}

func TestLocalFileIsUsedInPlaceAndHashedOnce(t *testing.T) {
	opts, data := testOptions(t), noise(1, 64*kib)
	req := Request{Source: writeFile(t, data)}
	img, held, err := offline(opts).Peek(t.Context(), req)
	if err != nil || !held || img.Path != req.Source || !img.InPlace {
		t.Fatalf("got %+v, %t, %v", img, held, err)
	}
	wantContent(t, img, data)
	if ran := stages(t, NewStore(opts), req); ran != nil {
		t.Errorf("an unchanged file went through %v", ran)
	}
	byDigest := Request{Source: "sha256:" + img.Digest}
	wantContent(t, fetch(t, NewStore(opts), byDigest), data)

	// The replacement differs only in its inode.
	other := noise(2, 64*kib)
	replacement, modified := writeFile(t, other), must(os.Stat(req.Source)).ModTime()
	check(t, os.Chtimes(replacement, modified, modified))
	check(t, os.Rename(replacement, req.Source))
	wantError(t, NewStore(opts).Check(byDigest), "no image with this digest")
	wantContent(t, fetch(t, NewStore(opts), req), other)
}

func TestLocalCompressedFileIsUnpackedOnce(t *testing.T) {
	store, data := NewStore(testOptions(t)), noise(1, 64*kib)
	req := Request{Source: writeFile(t, compress("zstd", data))}
	if ran := stages(t, store, req); !slices.Equal(ran, []string{StageVerifying, StageUnpacking}) {
		t.Errorf("stages: %v", ran)
	}
	if ran := stages(t, store, req); ran != nil {
		t.Errorf("an unchanged file went through %v", ran)
	}
	wantContent(t, fetch(t, store, req), data)
	req.Checksum = sha256Hex(data)
	wantError(t, store.Check(req), "does not match", "before decompression")
}

func TestLocalFileChecksums(t *testing.T) {
	server, opts, data := newSite(t), testOptions(t), noise(1, 4*kib)
	store, path := NewStore(opts), writeFile(t, data)
	sums := fmt.Appendf(nil, "%s  other.img\n%s  disk.img\n", sha256Hex(nil), sha256Hex(data))
	remote := Request{Source: path, Checksum: server.put("/SUMS", sums)}

	wantError(t, fetchError(t, store, Request{Source: path, Checksum: sha512Hex(nil)}), "does not match")
	for _, sum := range []string{"", "SHA512:" + sha512Hex(data), "file://" + filepath.ToSlash(writeFile(t, sums))} {
		wantContent(t, fetch(t, offline(opts), Request{Source: path, Checksum: sum}), data)
	}
	if _, held, err := store.Peek(t.Context(), remote); held || err != nil {
		t.Errorf("Peek without the checksum file: %t, %v", held, err)
	}
	fetch(t, store, remote)
	wantContent(t, fetch(t, offline(opts), remote), data)
	if ran := stages(t, store, remote); ran != nil {
		t.Errorf("an unchanged file went through %v", ran)
	}
	server.put("/SUMS", []byte(sha256Hex(nil)))
	wantError(t, fetchError(t, store, remote), "does not match")
}

func TestLocalFileThatIsStillBeingWritten(t *testing.T) {
	path := writeFile(t, make([]byte, mib))
	_, err := NewStore(testOptions(t)).Fetch(t.Context(), Request{Source: path}, func(Progress) {
		check(t, os.Truncate(path, 2*mib))
	})
	wantError(t, err, "changed while it was being read")
}

func TestUnpackingStopsWhenCancelled(t *testing.T) {
	store := NewStore(testOptions(t))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := store.Fetch(ctx, Request{Source: writeFile(t, compress("gzip", make([]byte, 4*mib)))}, func(p Progress) {
		if p.Stage == StageUnpacking {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantNothingKept(t, store)
}
