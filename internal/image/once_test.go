package image

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"
)

// holdUntil lets the image's download finish only once the callers are waiting.
func holdUntil(server *site, waiting *sync.WaitGroup) {
	server.handle(func(w http.ResponseWriter, r *http.Request, _ int) {
		if r.URL.Path == "/pub/disk.img" {
			w = &interrupted{ResponseWriter: w, after: kib, then: func() bool { waiting.Wait(); return true }}
		}
		server.serve(w, r)
	})
}

func TestConcurrentFetchesShareOneDownload(t *testing.T) {
	for name, tampered := range map[string]bool{"success": false, "failure": true} {
		t.Run(name, func(t *testing.T) {
			const callers = 50
			server, opts, data := newSite(t), testOptions(t), noise(1, 64*kib)
			opts.Catalogue = server.publish(data)
			if tampered {
				server.put("/pub/disk.img", noise(2, 64*kib))
			}
			var sawProgress, done sync.WaitGroup
			sawProgress.Add(callers)
			holdUntil(server, &sawProgress)
			images, errs := make([]Image, callers), make([]error, callers)
			for i := range callers {
				done.Go(func() {
					saw := sync.OnceFunc(sawProgress.Done)
					images[i], errs[i] = NewStore(opts).Fetch(t.Context(), Request{Source: "test", Arch: "amd64"}, func(Progress) { saw() })
				})
			}
			done.Wait()
			for i := range callers {
				if tampered {
					wantError(t, errs[i], "does not match")
				} else {
					check(t, errs[i])
					wantContent(t, images[i], data)
				}
			}
			server.wantRequests(t, "/pub/SHA512SUMS", 1)
			server.wantRequests(t, "/pub/disk.img", 1)
		})
	}
}

func TestWaiterTakesOverFromACancelledFetch(t *testing.T) {
	server, store, data := newSite(t), NewStore(testOptions(t)), noise(1, 64*kib)
	req := Request{Source: server.put("/disk", data)}
	server.handle(func(w http.ResponseWriter, r *http.Request, nth int) {
		if nth == 1 {
			w = stallAfter(w, r, kib)
		}
		server.serve(w, r)
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	started, ended := make(chan struct{}), make(chan error)
	go func() {
		start := sync.OnceFunc(func() { close(started) })
		_, err := store.Fetch(ctx, req, func(Progress) { start() })
		ended <- err
	}()
	<-started

	impatient, stop := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer stop()
	if _, err := store.Fetch(impatient, req, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a waiter past its deadline got %v", err)
	}
	must(store.Prune(true))
	if len(unfinished(store)) != 1 {
		t.Error("Prune removed a running download")
	}

	img, err := store.Fetch(t.Context(), req, func(Progress) { cancel() })
	check(t, err)
	wantContent(t, img, data)
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled fetch got %v", err)
	}
}

// TestMain turns the test binary into a process that fetches one image, for
// startFetch. It prints a line at its first progress, and then the digest.
func TestMain(m *testing.M) {
	source := os.Getenv("IMAGE_TEST_SOURCE")
	if source == "" {
		os.Exit(m.Run())
	}
	announce := sync.OnceFunc(func() { fmt.Println("progress") })
	store := NewStore(Options{Dir: os.Getenv("IMAGE_TEST_DIR"), Catalogue: []Entry{}})
	fmt.Println(must(store.Fetch(context.Background(), Request{Source: source}, func(Progress) { announce() })).Digest)
}

// startFetch returns once the new process has seen progress.
func startFetch(t *testing.T, dir, source string) (*os.Process, *bufio.Scanner) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), must(os.Executable()))
	cmd.Env = append(os.Environ(), "IMAGE_TEST_DIR="+dir, "IMAGE_TEST_SOURCE="+source)
	cmd.Stderr = os.Stderr
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	wantLine(t, lines, "progress")
	return cmd.Process, lines
}

func wantLine(t *testing.T, lines *bufio.Scanner, want string) {
	t.Helper()
	if !lines.Scan() || lines.Text() != want {
		t.Fatalf("the process printed %q, want %q", lines.Text(), want)
	}
}

func TestProcessesShareADownloadAndSurviveAKill(t *testing.T) {
	server, dir, data := newSite(t), t.TempDir(), noise(1, 64*kib)
	source := server.put("/disk", data)
	server.handle(func(w http.ResponseWriter, r *http.Request, nth int) {
		if nth == 1 {
			w = stallAfter(w, r, 32*kib)
		}
		server.serve(w, r)
	})
	leader, _ := startFetch(t, dir, source)
	var waiters []*bufio.Scanner
	for range 3 {
		_, lines := startFetch(t, dir, source)
		waiters = append(waiters, lines)
	}
	server.wantRequests(t, "/disk", 1)
	for part := unfinished(NewStore(Options{Dir: dir}))[0]; must(os.Stat(part)).Size() < 32*kib; {
		time.Sleep(time.Millisecond)
	}
	check(t, leader.Kill())
	for _, lines := range waiters {
		wantLine(t, lines, sha256Hex(data))
	}
	server.wantRequests(t, "/disk", 2)
	if got := server.seen("/disk")[1].Get("Range"); got != "bytes=32768-" {
		t.Errorf("the survivor asked for range %q", got)
	}
}
