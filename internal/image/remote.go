package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

func (s *Store) cachedRemote(ix *index, t target) (Image, bool) {
	if t.sum != "" {
		return s.cache.imageBySum(ix, t.sum)
	}
	if img, held := s.cache.image(ix, ix.Remotes[t.key()].Digest); held || t.sumsURL != nil {
		return img, held
	}
	// A request without a checksum can do with a copy fetched with one.
	var newest Image
	for _, r := range ix.Remotes {
		if r.SourceID != t.sourceID() {
			continue
		}
		if img, held := s.cache.image(ix, r.Digest); held && img.Fetched.After(newest.Fetched) {
			newest = img
		}
	}
	return newest, newest.Digest != ""
}

// keepPinned records that a checksum pins an image cached under another
// request, so that Prune spares it.
func (s *Store) keepPinned(t target, img Image) {
	if t.sum == "" || t.kind != kindURL && t.kind != kindCatalogue {
		return
	}
	// A read-only cache still serves, and cannot be pruned either.
	_ = s.link(t, img.Digest)
}

// link makes t lead to an image that is already in the cache.
func (s *Store) link(t target, digest string) error {
	if ix, err := s.cache.read(); err != nil || ix.Remotes[t.key()].Digest == digest {
		return err
	}
	return s.cache.update(func(ix *index) error {
		ix.Remotes[t.key()] = remoteRecord{SourceID: t.sourceID(), Digest: digest}
		return nil
	})
}

// triesFor keeps a user who has a cached copy from waiting through retries.
func triesFor(held bool) int {
	if held {
		return 1
	}
	return maxTries
}

func (s *Store) fetchRemote(ctx context.Context, t target, held bool, report func(Progress)) (Image, error) {
	rel, err := s.resolve(ctx, t, triesFor(held))
	if err != nil {
		return Image{}, err
	}
	if err := (checksums{rel.sum}).contradict(t.sum); t.kind == kindCatalogue && err != nil {
		return Image{}, fmt.Errorf("the publisher now offers %s, not the pinned %s; update or remove the checksum, or give the URL of the older build", rel.sum, t.sum)
	}
	ix, err := s.cache.read()
	if err != nil {
		return Image{}, err
	}
	d := &download{web: s.web, release: rel, want: checksums{}.with(rel.sum, t.sum), maxSize: s.maxSize, report: report}
	if len(d.want) == 1 {
		if img, ok := s.cache.imageBySum(ix, d.want[0]); ok {
			return img, s.link(t, img.Digest)
		}
	}
	previous := ix.Remotes[t.key()]
	old, intact := s.cache.image(ix, previous.Digest)
	if intact && len(d.want) == 0 {
		d.cached = previous.validators
	}

	img, err := s.download(ctx, t, d, triesFor(held))
	if errors.Is(err, errUnchanged) {
		return old, nil
	}
	if err != nil && t.kind == kindCatalogue {
		err = fmt.Errorf("%s: %w", redactURL(rel.url), err)
	}
	return img, err
}

func (s *Store) resolve(ctx context.Context, t target, tries int) (release, error) {
	switch {
	case t.kind == kindCatalogue:
		rel, err := s.web.currentRelease(ctx, t.entry.Sources[t.arch], tries)
		if err != nil {
			// Whether a portal is in the way or the release was retired, the
			// user named no URL to correct, and a cached copy is still good.
			err = &unavailableError{error: err}
		}
		return rel, err
	case t.sumsURL != nil:
		sum, err := s.web.publishedSum(ctx, t.sumsURL, t.publishedPath(), tries)
		return release{url: t.url, sum: sum}, err
	}
	return release{url: t.url}, nil
}

// download runs d and moves the result into the cache. The partial file stays
// only if another run could finish it.
func (s *Store) download(ctx context.Context, t target, d *download, tries int) (_ Image, err error) {
	key := t.key()
	d.as = t.as
	part, state, unpacked := s.cache.workPath(key, suffixPart), s.cache.workPath(key, suffixState), s.cache.workPath(key, suffixUnpacked)
	if err := d.open(part, state); err != nil {
		return Image{}, err
	}
	defer func() {
		d.out.file.Close()
		os.Remove(unpacked)
		if resumable := err != nil && d.out.offset > 0 && (ctx.Err() != nil || isUnavailable(err)); !resumable {
			os.Remove(part)
			os.Remove(state)
		}
	}()

	var got ingested
	for retried := false; ; retried = true {
		if err := d.run(ctx, tries); err != nil {
			return Image{}, err
		}
		// The disk can catch up while the file is being hashed.
		synced := make(chan error, 1)
		go func() { synced <- d.out.file.Sync() }()
		got, err = s.ingest(ctx, d.out.file, d.out.offset, t.as, d.want, unpacked, d.report)
		if syncErr := <-synced; err == nil && syncErr != nil {
			return Image{}, errCacheWrite(syncErr)
		}
		if err == nil {
			break
		}
		if retried || !d.resumed || ctx.Err() != nil {
			return Image{}, err
		}
		// The pieces may come from two versions of the file.
		if err := d.restart(partial{}); err != nil {
			return Image{}, err
		}
	}
	if err := d.out.file.Close(); err != nil {
		return Image{}, errCacheWrite(err)
	}

	file := part
	if got.unpacked {
		file = unpacked
	}
	var img Image
	err = s.cache.update(func(ix *index) (err error) {
		ix.Remotes[key] = remoteRecord{SourceID: t.sourceID(), Digest: got.Digest, validators: d.state.validators}
		img, err = s.cache.add(ix, file, got.record(t, time.Now()))
		return err
	})
	return img, err
}
