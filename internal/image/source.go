package image

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/guestform/guestform/internal/home"
)

// maxSourceLength leaves room for the longest signed URLs.
const maxSourceLength = 16 * kib

type sourceKind int

const (
	kindCatalogue sourceKind = iota
	kindURL
	kindFile
	kindDigest
)

// source is a parsed Request.Source. The kind says which of the last four
// fields is set.
type source struct {
	kind sourceKind
	// name is the canonical spelling, without secrets.
	name string

	entry  Entry
	url    *url.URL
	path   string
	digest string
}

var extensionPattern = regexp.MustCompile(`\.[A-Za-z][A-Za-z0-9]*$`)

func parseSource(text string, catalogue []Entry) (source, error) {
	text = strings.TrimSpace(text)
	lower := strings.ToLower(text)
	switch {
	case text == "":
		return source{}, errors.New(`no source is given; use a catalogue name such as "debian:13", a URL or a path`)
	case len(text) > maxSourceLength:
		return source{}, fmt.Errorf("the source is longer than %d characters; use a catalogue name, a URL or a path, not a file's content", maxSourceLength)
	case strings.HasPrefix(lower, "template:"):
		return source{}, errors.New("a template needs Proxmox; here, use a catalogue name, a URL or a path")
	case strings.HasPrefix(lower, "sha256:"):
		sum, err := parseChecksum(lower)
		if err != nil {
			return source{}, errors.New("a digest is sha256: and 64 hex digits; copy it whole from the image's id")
		}
		return source{kind: kindDigest, name: string(sum), digest: sum.hex()}, nil
	case strings.HasPrefix(lower, "file://"):
		path, err := fileURLPath(text)
		return source{kind: kindFile, name: path, path: path}, err
	case schemePattern.MatchString(text):
		u, err := parseWebURL(text)
		if err != nil {
			return source{}, err
		}
		return source{kind: kindURL, name: redactURL(u), url: u}, nil
	}
	if entry, ok := findEntry(catalogue, text); ok {
		return source{kind: kindCatalogue, name: entry.Name, entry: entry}, nil
	}
	if !looksLikePath(text) {
		return source{}, errUnknownName(catalogue, text)
	}
	path, err := absolutePath(text)
	return source{kind: kindFile, name: path, path: path}, err
}

// looksLikePath tells a file's name from a misspelt catalogue name.
func looksLikePath(text string) bool {
	if strings.ContainsAny(text, `/\~`) || extensionPattern.MatchString(text) {
		return true
	}
	_, err := os.Lstat(text)
	return err == nil
}

func absolutePath(path string) (string, error) {
	path, err := home.Resolve(path)
	if err != nil {
		return "", err
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("cannot find the working directory: %w; give the full path", err)
	}
	return abs, nil
}

// fileURLPath also takes file://./x, file://~/x and unescaped paths, which is
// what "file://${path.module}/x" expands to.
func fileURLPath(text string) (string, error) {
	path := text[len("file://"):]
	if strings.HasPrefix(path, "localhost/") {
		path = path[len("localhost"):]
	}
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	if rest := strings.TrimPrefix(path, "/"); len(filepath.VolumeName(rest)) == len("C:") {
		path = rest
	}
	host, _, _ := strings.Cut(path, "/")
	if path == "" || strings.Contains(host, "@") {
		return "", errors.New("the file URL names no local file; write it as file:///path/to/file")
	}
	return absolutePath(filepath.FromSlash(path))
}

// identity is equal for two spellings of one source. It may hold a secret.
func (s source) identity() string {
	if s.kind == kindURL {
		return urlIdentity(s.url)
	}
	return s.name
}

// SameSource reports whether a and b are two spellings of one source. It does
// not compare content.
func SameSource(a, b string) bool {
	if a == b {
		return true
	}
	catalogue := Catalogue()
	x, errX := parseSource(a, catalogue)
	y, errY := parseSource(b, catalogue)
	if errX != nil || errY != nil || x.kind != y.kind {
		return false
	}
	return x.identity() == y.identity() || x.kind == kindFile && sameFile(x.path, y.path)
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// Settled reports whether req can stand for only the bytes that Peek gives. A
// name or URL without a hash may lead to newer ones by the time of a Fetch.
func (s *Store) Settled(req Request) bool {
	src, err := parseSource(req.Source, s.catalogue)
	return err == nil && (src.kind == kindFile || src.kind == kindDigest || IsHash(req.Checksum))
}
