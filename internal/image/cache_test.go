package image

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func unfinished(s *Store) []string {
	return slices.Concat(must(filepath.Glob(s.cache.workPath("*", suffixPart))), must(filepath.Glob(s.cache.workPath("*", suffixUnpacked))))
}

func wantNothingKept(t *testing.T, s *Store) {
	t.Helper()
	if left := slices.Concat(unfinished(s), must(filepath.Glob(s.cache.blobPath("*")))); len(left) > 0 || len(must(s.List())) > 0 {
		t.Errorf("the cache still holds %v and lists %v", left, must(s.List()))
	}
}

func wantImages(t *testing.T, got []Image, want ...Image) {
	t.Helper()
	paths := func(images []Image) (all []string) {
		for _, img := range images {
			all = append(all, img.Path)
		}
		slices.Sort(all)
		return all
	}
	if !slices.Equal(paths(got), paths(want)) {
		t.Errorf("got images %v, want %v", paths(got), paths(want))
	}
}

func TestPrune(t *testing.T) {
	server, store := newSite(t), NewStore(testOptions(t))
	wantImages(t, must(store.Prune(true)))
	if _, err := os.Stat(store.cache.dir); err == nil {
		t.Error("Prune created the cache")
	}

	version := func(seed byte) Image { return fetch(t, store, Request{Source: server.put("/disk", noise(seed, kib))}) }
	old, pinned, current := version(1), version(2), version(3)
	fetch(t, store, Request{Source: server.URL + "/disk", Checksum: pinned.Digest})
	own := fetch(t, store, Request{Source: writeFile(t, noise(4, kib))})
	unpacked := fetch(t, store, Request{Source: writeFile(t, compress("gzip", noise(5, kib)))})
	orphan := fetch(t, store, Request{Source: writeFile(t, compress("gzip", noise(6, kib)))})
	check(t, os.Remove(orphan.Source))
	check(t, os.WriteFile(store.cache.blobPath(sha256Hex(nil)), nil, 0o600))

	listed := must(store.List())
	wantImages(t, listed, old, pinned, current, own, unpacked, orphan)
	wantImages(t, slices.DeleteFunc(listed, func(img Image) bool { return !img.Superseded }), old, orphan)
	wantImages(t, must(store.Prune(false)), old, orphan)
	wantImages(t, must(store.List()), pinned, current, own, unpacked)
	wantImages(t, must(store.Prune(true)), pinned, current, unpacked)
	wantNothingKept(t, store)
	wantContent(t, own, noise(4, kib))
	must(os.Stat(unpacked.Source))
}

func TestPruneSparesRecentPartialDownloads(t *testing.T) {
	server, store := newSite(t), NewStore(testOptions(t))
	server.handle(func(w http.ResponseWriter, r *http.Request, nth int) {
		if nth > 1 {
			panic(http.ErrAbortHandler)
		}
		server.serve(cutAfter(w, kib), r)
	})
	wantError(t, fetchError(t, store, Request{Source: server.put("/disk", noise(1, 4*kib))}), "try again")
	must(store.Prune(false))
	parts := unfinished(store)
	if len(parts) != 1 {
		t.Fatalf("unfinished downloads: %v", parts)
	}
	then := time.Now().Add(-stalePartialAge - time.Hour)
	check(t, os.Chtimes(parts[0], then, then))
	must(store.Prune(false))
	wantNothingKept(t, store)
}

func TestDamagedCacheFileIsFetchedAgain(t *testing.T) {
	server, store, data := newSite(t), NewStore(testOptions(t)), noise(1, 4*kib)
	req := Request{Source: server.put("/disk", data)}
	path := fetch(t, store, req).Path
	check(t, os.Chmod(path, 0o600))
	check(t, os.Truncate(path, kib))
	wantContent(t, fetch(t, store, req), data)
}

func TestForeignIndexIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		`{"version": 2, "images": []}`:             "upgrade guestform",
		`{"version": 1, "ima`:                      "damaged",
		`{"version": 1, "files": null}`:            "damaged",
		`{"version": 1, "images": {"../x": {  }}}`: "damaged",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, indexName)
		check(t, os.WriteFile(path, []byte(content), 0o600))
		store, req := offline(Options{Dir: dir}), Request{Source: writeFile(t, make([]byte, kib))}
		_, _, peekErr := store.Peek(t.Context(), req)
		_, listErr := store.List()
		_, pruneErr := store.Prune(true)
		for _, err := range []error{store.Check(req), fetchError(t, store, req), peekErr, listErr, pruneErr} {
			wantError(t, err, want, dir)
		}
		if string(must(os.ReadFile(path))) != content || len(must(os.ReadDir(dir))) != 1 {
			t.Errorf("a cache with index %s was written to", content)
		}
	}
}
