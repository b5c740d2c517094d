package image

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// must takes a call's results whole, as in must(os.ReadFile(path)).
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error lacks %q: %v", part, err)
		}
	}
}

// wantContent checks that img is a raw image of exactly data.
func wantContent(t testing.TB, img Image, data []byte) {
	t.Helper()
	if img.Digest != sha256Hex(data) || img.Format != Raw || img.FileSize != int64(len(data)) || img.VirtualSize != img.FileSize {
		t.Fatalf("got %+v, want a raw image of %d bytes with digest %s", img, len(data), sha256Hex(data))
	}
	if !bytes.Equal(must(os.ReadFile(img.Path)), data) {
		t.Fatalf("%s holds other bytes than were published", img.Path)
	}
}

func sha256Hex(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
func sha512Hex(data []byte) string { return fmt.Sprintf("%x", sha512.Sum512(data)) }

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return data
}

func writeFile(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk.img")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

// run skips the test if the tool is missing, except in CI.
func run(t testing.TB, tool string, args ...string) []byte {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("%s is not installed", tool)
		}
		t.Skipf("%s is not installed", tool)
	}
	var stderr bytes.Buffer
	cmd := exec.Command(tool, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", tool, args, err, &stderr)
	}
	return out
}

func compressions() []string { return []string{"gzip", "xz", "zstd"} }

func compress(format string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "xz":
		w = must(xz.WriterConfig{DictCap: 64 * kib, BlockSize: int64(len(data)/2 + 1)}.NewWriter(&out))
	case "zstd":
		w = must(zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1)))
	}
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

// testOptions has no catalogue, so that no test can reach a real publisher.
func testOptions(t testing.TB) Options {
	return Options{Dir: filepath.Join(t.TempDir(), "images"), Catalogue: []Entry{}, RetryDelay: time.Millisecond}
}

func offline(opts Options) *Store {
	opts.Offline = true
	return NewStore(opts)
}

func fetch(t testing.TB, s *Store, req Request) Image {
	t.Helper()
	img, err := s.Fetch(t.Context(), req, nil)
	check(t, err)
	return img
}

func fetchError(t testing.TB, s *Store, req Request) error {
	_, err := s.Fetch(t.Context(), req, nil)
	return err
}

// site is a well-behaved file server, until a test intercepts its requests.
type site struct {
	*httptest.Server

	mu        sync.Mutex
	files     map[string][]byte
	requests  map[string][]http.Header
	intercept func(w http.ResponseWriter, r *http.Request, nth int)
}

func newSite(t testing.TB) *site {
	s := &site{files: map[string][]byte{}, requests: map[string][]http.Header{}}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests[r.URL.Path] = append(s.requests[r.URL.Path], r.Header)
		intercept, nth := s.intercept, len(s.requests[r.URL.Path])
		s.mu.Unlock()
		if intercept != nil {
			intercept(w, r, nth)
		} else {
			s.serve(w, r)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *site) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	data, ok := s.files[r.URL.Path]
	s.mu.Unlock()
	if !ok {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("ETag", `"`+sha256Hex(data)[:8]+`"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

// put publishes a file and returns its URL.
func (s *site) put(path string, data []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[path] = data
	return s.URL + path
}

// handle takes over the requests; nth counts those for the same path from 1.
func (s *site) handle(intercept func(w http.ResponseWriter, r *http.Request, nth int)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

func (s *site) seen(path string) []http.Header {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[path]
}

func (s *site) wantRequests(t testing.TB, path string, want int) {
	t.Helper()
	if got := len(s.seen(path)); got != want {
		t.Fatalf("%s was requested %d times, want %d", path, got, want)
	}
}

// publish offers data as the catalogue image test:1.
func (s *site) publish(data []byte) []Entry {
	s.put("/pub/disk.img", data)
	s.put("/pub/SHA512SUMS", fmt.Appendf(nil, "%s  other.img\n%s  disk.img\n", sha512Hex(nil), sha512Hex(data)))
	origin := Origin{Dir: s.URL + "/pub/", File: "disk.img", Checksums: "SHA512SUMS"}
	return []Entry{{Name: "test:1", Aliases: []string{"test"}, Sources: map[string]Origin{"amd64": origin}}}
}

// interrupted sends the first bytes of a body and then calls then, once. If
// that returns true the rest follows; otherwise the connection is cut.
type interrupted struct {
	http.ResponseWriter
	after int
	then  func() bool
}

func (w *interrupted) Write(p []byte) (int, error) {
	if w.then == nil || len(p) < w.after {
		w.after -= len(p)
		return w.ResponseWriter.Write(p)
	}
	n, _ := w.ResponseWriter.Write(p[:w.after])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	if !w.then() {
		panic(http.ErrAbortHandler)
	}
	w.then = nil
	m, err := w.ResponseWriter.Write(p[n:])
	return n + m, err
}

func cutAfter(w http.ResponseWriter, n int) http.ResponseWriter {
	return &interrupted{ResponseWriter: w, after: n, then: func() bool { return false }}
}

func stallAfter(w http.ResponseWriter, r *http.Request, n int) http.ResponseWriter {
	return &interrupted{ResponseWriter: w, after: n, then: func() bool { <-r.Context().Done(); return false }}
}
