package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestURLWithChecksumIsCachedByIt(t *testing.T) {
	server, store, data := newSite(t), NewStore(testOptions(t)), noise(1, 64*kib)
	packed := compress("gzip", data)
	// Some servers label a .gz file as encoded; its checksum is still the file's.
	server.handle(func(w http.ResponseWriter, r *http.Request, _ int) {
		w.Header().Set("Content-Encoding", "gzip")
		server.serve(w, r)
	})
	req := Request{Source: server.put("/disk.gz", packed), Checksum: "sha256:" + sha256Hex(packed)}
	fetch(t, store, req)
	wantContent(t, fetch(t, store, req), data)
	req.Source = server.URL + "/mirror.gz"
	wantContent(t, fetch(t, store, req), data)
	server.wantRequests(t, "/disk.gz", 1)
	server.wantRequests(t, "/mirror.gz", 0)
}

func TestURLWithChecksumFile(t *testing.T) {
	server, opts, data := newSite(t), testOptions(t), noise(1, 4*kib)
	server.publish(data)
	req := Request{Source: server.URL + "/pub/disk.img", Checksum: server.URL + "/pub/SHA512SUMS"}
	fetch(t, NewStore(opts), Request{Source: req.Source})
	wantError(t, offline(opts).Check(req), "not in the cache")
	if ran := stages(t, NewStore(opts), req); !slices.Equal(ran, []string{StageDownloading, StageVerifying}) {
		t.Errorf("stages: %v", ran)
	}
	wantContent(t, fetch(t, NewStore(opts), req), data)
	wantContent(t, fetch(t, offline(opts), req), data)
	server.wantRequests(t, "/pub/disk.img", 2)

	req.Checksum = server.put("/huge", make([]byte, maxTextSize+1))
	wantError(t, fetchError(t, NewStore(opts), req), "larger than 8 MiB")
}

func TestURLWithoutChecksumIsRevalidated(t *testing.T) {
	first, second := noise(1, 4*kib), noise(2, 4*kib)
	for _, validator := range []string{"ETag", "Last-Modified", "ETag, but no conditional requests"} {
		t.Run(validator, func(t *testing.T) {
			server, store := newSite(t), NewStore(testOptions(t))
			offer := func(data []byte, version int64) {
				server.put("/disk", data)
				server.handle(func(w http.ResponseWriter, r *http.Request, _ int) {
					if validator == "Last-Modified" {
						http.ServeContent(w, r, "", time.Unix(version*1e6, 0), bytes.NewReader(data))
						return
					}
					if validator != "ETag" {
						r.Header.Del("If-None-Match")
					}
					server.serve(w, r)
				})
			}
			req := Request{Source: server.URL + "/disk"}
			offer(first, 1)
			wantContent(t, fetch(t, store, req), first)
			if ran := stages(t, store, req); ran != nil {
				t.Errorf("an unchanged file went through %v", ran)
			}
			offer(second, 2)
			wantContent(t, fetch(t, store, req), second)
			server.wantRequests(t, "/disk", 3)
			server.Close()
			wantContent(t, fetch(t, store, req), second)
		})
	}
}

func TestInterruptedDownloadIsCompleted(t *testing.T) {
	const half = 128 * kib
	old, data := noise(1, 2*half), slices.Concat(noise(2, half/2), make([]byte, half), noise(3, half/2))
	type exchange struct {
		*site
		w http.ResponseWriter
		r *http.Request
	}
	cut := func(x exchange) { x.serve(cutAfter(x.w, half), x.r) }
	serve := func(x exchange) { x.serve(x.w, x.r) }
	cutOld := func(x exchange) {
		x.w.Header().Set("ETag", `"old"`)
		http.ServeContent(cutAfter(x.w, half), x.r, "", time.Time{}, bytes.NewReader(old))
	}
	without := func(header string) func(exchange) {
		return func(x exchange) {
			x.r = x.r.Clone(x.r.Context())
			x.r.Header.Del(header)
			serve(x)
		}
	}
	resumed := fmt.Sprintf("bytes=%d-", half)
	for _, c := range []struct {
		name        string
		checksum    string
		first, rest func(exchange)
		ranges      []string
	}{
		{"cut", "", cut, serve, []string{"", resumed}},
		{"stalled", "", func(x exchange) { x.serve(stallAfter(x.w, x.r, half), x.r) }, serve, []string{"", resumed}},
		{"no headers", "", func(x exchange) { <-x.r.Context().Done() }, serve, []string{"", ""}},
		{"busy", "", func(x exchange) { x.w.WriteHeader(http.StatusServiceUnavailable) }, serve, []string{"", ""}},
		{"Range ignored", "", cut, without("Range"), []string{"", resumed}},
		{"file changed", "", cutOld, serve, []string{"", resumed}},
		{"file changed and If-Range ignored", "", cutOld, without("If-Range"), []string{"", resumed, ""}},
		{"file changed under a checksum", sha256Hex(data), cutOld, serve, []string{"", resumed, ""}},
		{"file shrank", sha256Hex(data), func(x exchange) {
			http.ServeContent(cutAfter(x.w, 3*half), x.r, "", time.Time{}, bytes.NewReader(noise(4, 4*half)))
		}, serve, []string{"", fmt.Sprintf("bytes=%d-", 3*half), ""}},
		{"no validator", "", func(x exchange) {
			http.ServeContent(cutAfter(x.w, half), x.r, "", time.Time{}, bytes.NewReader(old))
		}, serve, []string{"", ""}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			server, opts := newSite(t), testOptions(t)
			opts.StallTimeout = 2 * time.Second
			server.handle(func(w http.ResponseWriter, r *http.Request, nth int) {
				if nth == 1 {
					c.first(exchange{server, w, r})
				} else {
					c.rest(exchange{server, w, r})
				}
			})
			wantContent(t, fetch(t, NewStore(opts), Request{Source: server.put("/disk", data), Checksum: c.checksum}), data)
			var ranges []string
			for _, header := range server.seen("/disk") {
				ranges = append(ranges, header.Get("Range"))
			}
			if !slices.Equal(ranges, c.ranges) {
				t.Errorf("asked for ranges %q, want %q", ranges, c.ranges)
			}
		})
	}
}

func TestDownloadOutlastsManyBreaksThatAdvance(t *testing.T) {
	server, data := newSite(t), noise(1, 128*kib)
	server.handle(func(w http.ResponseWriter, r *http.Request, _ int) { server.serve(cutAfter(w, 10*kib), r) })
	wantContent(t, fetch(t, NewStore(testOptions(t)), Request{Source: server.put("/disk", data)}), data)
	server.wantRequests(t, "/disk", 13)
}

func TestCancelledDownloadIsResumedByTheNextRun(t *testing.T) {
	server, opts, data := newSite(t), testOptions(t), noise(1, 256*kib)
	req := Request{Source: server.put("/disk", data)}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := NewStore(opts).Fetch(ctx, req, func(p Progress) {
		if p.Done == p.Total {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	wantContent(t, fetch(t, NewStore(opts), req), data)
	if header := server.seen("/disk")[1]; header.Get("Range") != fmt.Sprintf("bytes=%d-", len(data)-1) || header.Get("If-Range") == "" {
		t.Errorf("second request: %v", header)
	}
}

func TestRetriesAreBounded(t *testing.T) {
	for status, requests := range map[int]int{http.StatusBadGateway: maxTries, http.StatusNotFound: 1, http.StatusForbidden: 1} {
		server := newSite(t)
		server.handle(func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(status) })
		wantError(t, fetchError(t, NewStore(testOptions(t)), Request{Source: server.URL + "/disk"}), http.StatusText(status), "/disk")
		server.wantRequests(t, "/disk", requests)
	}

	server := newSite(t)
	server.handle(func(w http.ResponseWriter, r *http.Request, _ int) {
		r.Header.Del("Range")
		server.serve(cutAfter(w, kib), r)
	})
	wantError(t, fetchError(t, NewStore(testOptions(t)), Request{Source: server.put("/disk", noise(1, 4*kib))}), "broke off")
	server.wantRequests(t, "/disk", maxTries)
}

func TestBadDownloadsLeaveNothing(t *testing.T) {
	server, opts := newSite(t), testOptions(t)
	opts.MaxSize = mib
	store := NewStore(opts)
	server.handle(func(w http.ResponseWriter, r *http.Request, _ int) {
		switch r.URL.Path {
		case "/endless":
			for r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 64*kib))
			}
		case "/iso", "/large": // refused without waiting for the rest
			server.serve(stallAfter(w, r, headSize), r)
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		default:
			server.serve(w, r)
		}
	})
	for req, want := range map[Request]string{
		{Source: server.put("/page", []byte("<html>")), Checksum: sha256Hex(nil)}: "web page",
		{Source: server.put("/other", noise(1, kib)), Checksum: sha256Hex(nil)}:   "does not match",
		{Source: server.put("/empty", []byte{})}:                                  "is empty",
		{Source: server.put("/cut", partitioned(mib, 0x83)[:mib/2])}:              "truncated",
		{Source: server.put("/iso", withAt(make([]byte, mib), 0x8001, "CD001"))}:  "ISO",
		{Source: server.put("/large", make([]byte, 2*mib))}:                       "limit of 1 MiB",
		{Source: server.URL + "/endless"}:                                         "limit of 1 MiB",
		{Source: server.URL + "/loop"}:                                            "in circles",
	} {
		wantError(t, fetchError(t, store, req), want)
	}
	wantNothingKept(t, store)
}

func TestTLS(t *testing.T) {
	plain, data := newSite(t), noise(1, kib)
	secure := httptest.NewTLSServer(http.RedirectHandler(plain.put("/disk", data), http.StatusFound))
	defer secure.Close()
	opts := testOptions(t)
	wantError(t, fetchError(t, NewStore(opts), Request{Source: secure.URL}), "certificate", "trust store")
	opts.Client = secure.Client()
	wantError(t, fetchError(t, NewStore(opts), Request{Source: secure.URL}), "plain HTTP")
	wantContent(t, fetch(t, NewStore(opts), Request{Source: secure.URL, Checksum: sha256Hex(data)}), data)
}

func TestSecretsReachOnlyTheServer(t *testing.T) {
	server, opts, data := newSite(t), testOptions(t), noise(1, 4*kib)
	server.publish(data)
	server.handle(func(w http.ResponseWriter, r *http.Request, _ int) {
		_, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/cut?sig=SECRET", http.StatusFound)
		case r.URL.Path == "/garbled":
			w.Header().Set("Location", "/%zz?sig=SECRET")
			w.WriteHeader(http.StatusFound)
		case r.URL.Path == "/cut":
			panic(http.ErrAbortHandler)
		case password != "SECRET" || r.URL.RawQuery != "sig=SECRET":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			server.serve(w, r)
		}
	})
	signed := func(path string) string {
		return strings.Replace(server.URL, "//", "//me:SECRET@", 1) + path + "?sig=SECRET"
	}
	store := NewStore(opts)
	img := fetch(t, store, Request{Source: signed("/pub/disk.img"), Checksum: signed("/pub/SHA512SUMS")})
	if img.Source != server.URL+"/pub/disk.img" {
		t.Errorf("source is %s", img.Source)
	}
	for _, path := range []string{"/missing", "/moved", "/garbled"} {
		for _, req := range []Request{{Source: signed(path)}, {Source: signed("/pub/disk.img"), Checksum: signed(path)}} {
			if err := fetchError(t, store, req); err == nil || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
	if referer := server.seen("/cut")[0].Get("Referer"); referer != "" {
		t.Errorf("the redirect carried Referer %s", referer)
	}
	check(t, filepath.WalkDir(opts.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && bytes.Contains(must(os.ReadFile(path)), []byte("SECRET")) {
			t.Errorf("%s holds a secret", path)
		}
		return err
	}))
}
