package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRoute(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/missing" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, r.URL.Host+" "+r.Header.Get("X-Gate"))
	}))
	defer proxy.Close()
	log := filepath.Join(t.TempDir(), "log")
	transport, err := Route{Proxy: proxy.URL, Headers: "X-Gate, open", Log: log, OnlyFailures: true}.over(&http.Transport{})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/there", "/missing?password=secret"} {
		resp, err := (&http.Client{Transport: transport}).Get("http://pve.invalid" + path)
		if err != nil {
			t.Fatal(err)
		}
		seen, _ := io.ReadAll(resp.Body)
		if resp.Body.Close(); string(seen) != "pve.invalid open" {
			t.Errorf("the proxy saw %q", seen)
		}
	}
	if lines, _ := os.ReadFile(log); strings.Count(string(lines), "\n") != 1 || !strings.Contains(string(lines), " GET /missing: 404 in ") {
		t.Errorf("the log has %q", lines)
	}
	for _, bad := range []Route{{Proxy: "proxy:3128"}, {Headers: "X-Gate"}, {Log: filepath.Join(log, "below")}} {
		if _, err := bad.over(&http.Transport{}); err == nil {
			t.Errorf("%v is accepted", bad)
		}
	}
}
