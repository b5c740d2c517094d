package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/opentofu/tofudl"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/environ"
	"github.com/guestform/guestform/internal/progress"
)

// PinnedVersion is the OpenTofu release that Download fetches.
const PinnedVersion = "1.11.5"

// Mirror is a source of OpenTofu releases. The zero value is the publisher.
type Mirror struct {
	// URL holds each release's files under "vVERSION/".
	URL string
	// Key is the armoured OpenPGP key that must have signed the checksums.
	Key string
}

// Download fetches the pinned OpenTofu, checks its signature and checksum, and
// keeps it where Find looks.
func Download(ctx context.Context, from Mirror, sink progress.Sink) (err error) {
	if environ.Offline() {
		return errors.New("GUESTFORM_OFFLINE forbids downloading OpenTofu: unset it, or install OpenTofu or Terraform yourself")
	}
	path, err := downloadPath()
	if err != nil {
		return fmt.Errorf("there is no folder to keep OpenTofu in: %w", err)
	}
	subject := "OpenTofu " + PinnedVersion
	sink.Step(subject, "downloading")
	defer func() { sink.Finish(subject, "verified and saved as "+path, err == nil) }()

	transport := &meteredTransport{report: func(done, total int64) {
		sink.Send(progress.Event{Subject: subject, Text: "downloading", Bytes: done, Total: total})
	}}
	options := []tofudl.ConfigOpt{tofudl.ConfigHTTPClient(&http.Client{Transport: transport}), tofudl.ConfigGPGKey(from.Key)}
	if from.URL != "" {
		options = append(options, tofudl.ConfigDownloadMirrorURLTemplate(strings.TrimSuffix(from.URL, "/")+"/v{{ .Version }}/{{ .Artifact }}"))
	}
	downloader, err := tofudl.New(options...)
	if err != nil {
		return fmt.Errorf("cannot download %s: %w", subject, err)
	}
	// Naming the files spares a request for the list of all releases.
	stem := "tofu_" + PinnedVersion + "_"
	release := tofudl.VersionWithArtifacts{ID: PinnedVersion, Files: []string{
		stem + "SHA256SUMS", stem + "SHA256SUMS.gpgsig", stem + runtime.GOOS + "_" + runtime.GOARCH + ".tar.gz",
	}}
	binary, err := downloader.DownloadVersion(ctx, release, tofudl.PlatformAuto, tofudl.ArchitectureAuto)
	if err != nil {
		if transport.failure != nil {
			err = transport.failure
		}
		return fmt.Errorf("cannot download %s: %w. Try again, or install OpenTofu or Terraform yourself", subject, err)
	}
	if err := durable.Write(path, binary, 0o755); err != nil {
		return fmt.Errorf("cannot save %s: %w", subject, err)
	}
	return nil
}

func downloadPath() (string, error) {
	dir, err := environ.CacheDir("engine")
	return filepath.Join(dir, "tofu-"+PinnedVersion+exeSuffix()), err
}

func exeSuffix() string {
	if runtime.GOOS == "windows" {
		return ".exe"
	}
	return ""
}

// meteredTransport reports the progress of large responses. It also keeps the
// cause of a failed transfer, which tofudl would call a wrong checksum.
type meteredTransport struct {
	report  func(done, total int64)
	failure error
}

func (t *meteredTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		t.failure = err
		return nil, err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		t.failure = fmt.Errorf("%s answered %s", req.URL.Redacted(), resp.Status)
	}
	resp.Body = &meteredBody{ReadCloser: resp.Body, transport: t, total: resp.ContentLength}
	return resp, nil
}

type meteredBody struct {
	io.ReadCloser
	transport   *meteredTransport
	done, total int64
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.done += int64(n); b.total > 1<<20 {
		b.transport.report(b.done, b.total)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		b.transport.failure = err
	}
	return n, err
}
