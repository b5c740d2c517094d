package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// target is a parsed Request.
type target struct {
	source
	arch string
	as   purpose
	// At most one of sum and sumsURL is set.
	sum     checksum
	sumsURL *url.URL
}

func (s *Store) parse(req Request) (target, error) {
	src, err := parseSource(req.Source, s.catalogue)
	if err != nil {
		return target{}, err
	}
	t := target{source: src, arch: cmp.Or(req.Arch, runtime.GOARCH), as: purpose(req.Root)}
	if req.Root && t.kind == kindCatalogue {
		return target{}, errors.New("the catalogue has only disks for VMs; give the URL or path of a root archive, such as " + rootExamples)
	}
	if _, offered := t.entry.Sources[t.arch]; t.kind == kindCatalogue && !offered {
		return target{}, fmt.Errorf("it is offered for %s, not for %s; choose another image, or give a URL or a path",
			strings.Join(slices.Sorted(maps.Keys(t.entry.Sources)), " and "), t.arch)
	}
	if req.Arch != "" && req.Arch != "amd64" && req.Arch != "arm64" {
		return target{}, fmt.Errorf("the architecture %q is unknown; use amd64 or arm64", req.Arch)
	}
	if err := t.setChecksum(strings.TrimSpace(req.Checksum)); err != nil {
		return target{}, fmt.Errorf("checksum %q: %w", Redact(req.Checksum), err)
	}
	return t, nil
}

func (t *target) setChecksum(text string) (err error) {
	switch {
	case text == "":
	case !schemePattern.MatchString(text):
		t.sum, err = parseChecksum(text)
	case t.kind == kindDigest:
		err = errors.New("a digest has no file name to look up; remove the checksum")
	case t.kind == kindCatalogue:
		err = errors.New("a catalogue image is verified against its publisher's checksum file; remove the checksum, or give the hash itself to pin one build")
	case strings.HasPrefix(strings.ToLower(text), "file://"):
		t.sum, err = readChecksumFile(text, t.publishedPath())
	default:
		t.sumsURL, err = parseWebURL(text)
	}
	return err
}

func readChecksumFile(fileURL, name string) (checksum, error) {
	path, err := fileURLPath(fileURL)
	if err != nil {
		return "", err
	}
	f, _, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := readText(f)
	if err != nil {
		return "", err
	}
	return findChecksum(text, name)
}

// publishedPath is the name under which a checksum file would list t.
func (t target) publishedPath() string {
	if t.kind == kindURL {
		return t.url.Path
	}
	return filepath.ToSlash(t.path)
}

func (t target) usesNetwork() bool {
	return t.kind == kindCatalogue || t.kind == kindURL || t.sumsURL != nil
}

// mayChange says that only a server knows whether a cached image is current.
func (t target) mayChange() bool {
	return t.usesNetwork() && t.sum == ""
}

// sourceID identifies the source whatever the checksum.
func (t target) sourceID() string {
	if t.kind == kindCatalogue {
		return opaque(t.name, t.arch)
	}
	return opaque(t.identity())
}

func (t target) sumsID() string {
	if t.sumsURL == nil {
		return ""
	}
	return opaque(urlIdentity(t.sumsURL))
}

// key identifies the whole request.
func (t target) key() string {
	if t.kind == kindURL && t.sum != "" {
		// Without the query, a freshly signed URL resumes the same download.
		return opaque(t.name, string(t.sum))
	}
	return opaque(t.sourceID(), string(t.sum), t.sumsID())
}

// label presents img as the answer to t: the same bytes may have been cached
// under another name.
func (t target) label(img Image) Image {
	if t.kind != kindDigest {
		img.Source, img.Arch = t.name, t.arch
	}
	return img
}

const keyLength = 32

// opaque makes a file name of strings that may hold secrets.
func opaque(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])[:keyLength]
}
