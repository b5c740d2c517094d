//go:build unix

package engine

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ProtonMail/gopenpgp/v2/crypto"
	"github.com/opentofu/tofudl"
)

func script(banner string) []byte { return []byte("#!/bin/sh\necho " + banner + "\n") }

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o755); err != nil {
		t.Fatal(err)
	}
}

// isolate empties PATH and the cache, and returns the one folder on PATH.
func isolate(t *testing.T) string {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	t.Setenv("GUESTFORM_CACHE_DIR", t.TempDir())
	t.Setenv("GUESTFORM_ENGINE", "")
	t.Setenv("GUESTFORM_OFFLINE", "")
	return bin
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestFind(t *testing.T) {
	bin := isolate(t)
	if _, err := Find(bin); !errors.Is(err, ErrNotFound) {
		t.Errorf("with no engine: %v", err)
	}
	write(t, filepath.Join(bin, "terraform"), script("Terraform v1.10.0-rc1"))
	write(t, filepath.Join(bin, "tofu"), script("OpenTofu v1.6.2"))
	write(t, filepath.Join(bin, "old"), script("Terraform v1.5.7"))
	write(t, filepath.Join(bin, "odd"), script("hello"))
	for name, want := range map[string]string{
		"": "OpenTofu v1.6.2", "terraform": "Terraform v1.10.0-rc1", "./terraform": "Terraform v1.10.0-rc1",
		"old": "needs 1.6 or later", "odd": `it gave "hello"`, "absent": "cannot be run",
	} {
		t.Setenv("GUESTFORM_ENGINE", name)
		if got, err := Find(bin); err != nil {
			wantError(t, err, want)
		} else if got.String() != want {
			t.Errorf("GUESTFORM_ENGINE=%s finds %s, want %s", name, got, want)
		}
	}
}

func TestVersionIsRememberedForOneBuild(t *testing.T) {
	path := filepath.Join(isolate(t), "tofu")
	write(t, path, []byte("not a program"))
	memo := memoPath(path)
	if err := os.MkdirAll(filepath.Dir(memo), 0o700); err != nil {
		t.Fatal(err)
	}
	write(t, memo, []byte("OpenTofu v1.9.1\n"))
	if got, err := identify(path); err != nil || got.Version != "1.9.1" {
		t.Errorf("got %s, %v; want the remembered version", got, err)
	}
	write(t, path, []byte("not a program either"))
	_, err := identify(path)
	wantError(t, err, "not a working")
}

func TestDownload(t *testing.T) {
	newKey := func() (*crypto.Key, string) {
		key, err := crypto.GenerateKey("Test", "test@example.org", "x25519", 0)
		if err != nil {
			t.Fatal(err)
		}
		public, err := key.GetArmoredPublicKey()
		if err != nil {
			t.Fatal(err)
		}
		return key, public
	}
	key, public := newKey()
	_, otherPublic := newKey()
	builder, _ := tofudl.NewReleaseBuilder(key)
	storage, _ := tofudl.NewFilesystemStorage(t.TempDir())
	releases, err := tofudl.NewMirror(tofudl.MirrorConfig{}, storage, nil)
	if err := errors.Join(err,
		builder.PackageBinary(tofudl.PlatformAuto, tofudl.ArchitectureAuto, script("OpenTofu v"+PinnedVersion), nil),
		builder.Build(context.Background(), PinnedVersion, releases)); err != nil {
		t.Fatal(err)
	}
	serve := func(archive http.Handler) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".tar.gz") {
				archive.ServeHTTP(w, r)
			} else {
				releases.ServeHTTP(w, r)
			}
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	good := Mirror{URL: serve(releases), Key: public}
	altered := serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("other")) }))

	bin := isolate(t)
	wantError(t, Download(t.Context(), Mirror{URL: good.URL, Key: otherPublic}, nil), "Signature")
	wantError(t, Download(t.Context(), Mirror{URL: good.URL}, nil), "Signature")
	wantError(t, Download(t.Context(), Mirror{URL: altered, Key: public}, nil), "checksum")
	wantError(t, Download(t.Context(), Mirror{URL: serve(http.NotFoundHandler()), Key: public}, nil), "404")
	t.Setenv("GUESTFORM_OFFLINE", "1")
	wantError(t, Download(t.Context(), good, nil), "GUESTFORM_OFFLINE")
	if found, err := Find(bin); !errors.Is(err, ErrNotFound) {
		t.Fatalf("a refused download left %s, %v", found, err)
	}
	t.Setenv("GUESTFORM_OFFLINE", "0")
	if err := Download(t.Context(), good, nil); err != nil {
		t.Fatal(err)
	}
	if found, err := Find(bin); err != nil || found.Version != PinnedVersion {
		t.Errorf("after the download, found %s, %v", found, err)
	}
}

func TestSocketIsPrivateAndShort(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 120))
	if err := os.Mkdir(long, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TMPDIR", long)
	s, err := Serve(Provider{Source: "a/b"})
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(s.dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's folder: %v, %v", info, err)
	}
	if s.Close(); exists(s.dir) {
		t.Errorf("%s is left", s.dir)
	}
}

func TestConfigsHiding(t *testing.T) {
	mirror, file := t.TempDir(), filepath.Join(t.TempDir(), "rc")
	t.Setenv("TF_CLI_CONFIG_FILE", file)
	for config, hides := range map[string]bool{
		`plugin_cache_dir = "/x"`:                                             false,
		"# provider_installation {}\n/* \nprovider_installation {} */":        false,
		MirrorConfig(mirror+"/", Provider{Source: "a/b"}):                     false,
		MirrorConfig(t.TempDir(), Provider{Source: "a/b"}):                    true,
		`host "x" { url = "https://x" } provider_installation { direct {} } `: true,
	} {
		write(t, file, []byte(config))
		if got := ConfigsHiding(mirror); (len(got) > 0) != hides {
			t.Errorf("got %v for:\n%s", got, config)
		}
	}
}
