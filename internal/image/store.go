package image

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/guestform/guestform/internal/environ"
)

// Store finds, verifies and caches images. Any number of goroutines and
// processes may use one directory at once.
type Store struct {
	cache     cache
	web       web
	catalogue []Entry
	offline   bool
	maxSize   int64

	// Listing a root archive is slow, and every machine of a plan asks.
	checked perFile[struct{}]
	roots   perFile[Root]
}

// NewStore returns a Store without touching any file.
func NewStore(opts Options) *Store {
	if opts.Catalogue == nil {
		opts.Catalogue = Catalogue()
	}
	if opts.Client == nil {
		opts.Client = defaultClient()
	}
	if abs, err := filepath.Abs(opts.Dir); err == nil {
		opts.Dir = abs
	}
	return &Store{
		cache: cache{dir: opts.Dir},
		web: web{
			client:       opts.Client,
			stallTimeout: cmp.Or(opts.StallTimeout, defaultStallTimeout),
			retryDelay:   cmp.Or(opts.RetryDelay, defaultRetryDelay),
		},
		catalogue: opts.Catalogue,
		offline:   opts.Offline,
		maxSize:   cmp.Or(opts.MaxSize, DefaultMaxSize),
	}
}

// Check reports what would make Fetch fail, as far as that can be told without
// the network and without reading a whole image. It writes nothing.
func (s *Store) Check(req Request) error {
	t, err := s.parse(req)
	if err != nil {
		return about(req, err)
	}
	_, held, err := s.cached(t)
	if err != nil || held {
		return about(req, err)
	}
	if t.kind == kindFile {
		if err := s.checkFile(t.path, t.as); err != nil {
			return about(req, err)
		}
	}
	return about(req, s.obtainable(t))
}

// Peek returns the image without using the network, or false if that would
// take a download. A local file it has not seen is hashed, and unpacked if it
// is compressed.
func (s *Store) Peek(ctx context.Context, req Request) (Image, bool, error) {
	t, err := s.parse(req)
	if err != nil {
		return Image{}, false, about(req, err)
	}
	img, held, err := s.cached(t)
	if err != nil || held || t.kind == kindDigest || t.usesNetwork() {
		return img, held, about(req, err)
	}
	img, err = s.obtain(ctx, t, nil)
	return img, err == nil, about(req, err)
}

// Fetch returns the source's current image, downloading it if the cache lacks
// it. It calls report, which may be nil, from the calling goroutine.
func (s *Store) Fetch(ctx context.Context, req Request, report func(Progress)) (Image, error) {
	t, err := s.parse(req)
	if err != nil {
		return Image{}, about(req, err)
	}
	img, held, err := s.cached(t)
	if err != nil {
		return Image{}, about(req, err)
	}
	if held && (s.offline || !t.mayChange()) {
		s.keepPinned(t, img)
		return img, nil
	}
	if err := s.obtainable(t); err != nil {
		return Image{}, about(req, err)
	}
	img, err = s.obtain(ctx, t, report)
	return img, about(req, err)
}

// cached returns what the cache holds for t, however old.
func (s *Store) cached(t target) (Image, bool, error) {
	ix, err := s.cache.read()
	if err != nil {
		return Image{}, false, err
	}
	var img Image
	var held bool
	switch t.kind {
	case kindDigest:
		img, held, err = s.cachedDigest(ix, t)
	case kindFile:
		img, held, err = s.cachedFile(ix, t)
	case kindCatalogue, kindURL:
		img, held = s.cachedRemote(ix, t)
	}
	if !held {
		return Image{}, false, err
	}
	return t.label(img), true, t.as.suits(img.Format)
}

func (s *Store) cachedDigest(ix *index, t target) (Image, bool, error) {
	img, held := s.cache.image(ix, t.digest)
	sums := ix.Images[t.digest].Sums
	if !held {
		for path, file := range ix.Files {
			if file.Digest == t.digest && file.InPlace && file.current(path) {
				img, held, sums = file.image(path), true, file.Sums
				break
			}
		}
	}
	if held && t.sum != "" && t.sum.hex() != t.digest && !sums.has(t.sum) {
		return Image{}, false, fmt.Errorf("it was never verified against %s; remove the checksum, since a digest already fixes the content", t.sum)
	}
	return img, held, nil
}

// obtainable says why an image that the cache lacks cannot be had.
func (s *Store) obtainable(t target) error {
	switch {
	case t.kind == kindDigest:
		return fmt.Errorf("the cache in %s has no image with this digest; use the name, URL or path it came from (`guestform image ls` shows what is cached)", s.cache.dir)
	case !s.offline || !t.usesNetwork():
		return nil
	case t.kind == kindFile:
		return fmt.Errorf("%s forbids downloading the checksum file %s; unset it, or give the checksum itself", environ.OfflineName, redactURL(t.sumsURL))
	}
	return fmt.Errorf("it is not in the cache and %s forbids downloading it; unset that, run `guestform image pull` while online, or use a local file", environ.OfflineName)
}

func (s *Store) obtain(ctx context.Context, t target, report func(Progress)) (Image, error) {
	img, err := s.cache.once(ctx, t.key(), report, func(report func(Progress)) (Image, error) {
		// Another caller may have finished since the first look.
		old, held, err := s.cached(t)
		if err != nil || held && !t.mayChange() {
			return old, err
		}
		fetch := s.fetchRemote
		if t.kind == kindFile {
			fetch = s.fetchFile
		}
		img, err := fetch(ctx, t, held, report)
		if held && ctx.Err() == nil && isUnavailable(err) {
			old.Warning = fmt.Sprintf("using the copy of %s from %s, which may be out of date: %v", t.name, old.Fetched.Format("2006-01-02"), err)
			return old, nil
		}
		return img, err
	})
	if err != nil {
		return Image{}, err
	}
	return t.label(img), t.as.suits(img.Format)
}

// about names the image that an error concerns.
func about(req Request, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("image %q: %w", Redact(req.Source), err)
}
