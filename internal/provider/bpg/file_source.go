package bpg

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/guestform/guestform/internal/environ"
	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
)

// fileSource is the content of a file resource.
type fileSource struct {
	data *io.SectionReader
	// facts are the outputs that describe a source_file.
	facts map[string]any
	close func()
}

func webAddress(source string) (*url.URL, bool) {
	address, err := url.Parse(source)
	return address, err == nil && (address.Scheme == "http" || address.Scheme == "https")
}

// rawData returns source_raw's, with spaces up to resize.
func rawData(v dialect.Values) (string, error) {
	data, size := v.Text("source_raw.data"), v.Int("source_raw.resize")
	if size > 0 && len(data) > size {
		return "", machine.Argf("source_raw", "data has %d bytes, which is more than resize: raise that", len(data))
	}
	return data + strings.Repeat(" ", max(0, size-utf8.RuneCountInString(data))), nil
}

// sourceSize tells it, where that takes no download.
func sourceSize(v dialect.Values) (size int64, known bool) {
	if v.Has("source_raw") {
		data, err := rawData(v)
		return int64(len(data)), err == nil
	} else if info, err := os.Stat(v.Text("source_file.path")); err == nil {
		return info.Size(), true
	}
	return 0, false
}

func openSource(ctx context.Context, v dialect.Values, tempDir string) (s fileSource, err error) {
	if v.Has("source_raw") {
		data, err := rawData(v)
		return fileSource{data: io.NewSectionReader(strings.NewReader(data), 0, int64(len(data))), close: func() {}}, err
	}
	block := v.Block("source_file")
	if _, isURL := webAddress(block.Text("path")); isURL {
		s, err = fetch(ctx, block, tempDir)
	} else {
		s, err = openLocal(block.Text("path"))
	}
	if err != nil {
		return s, machine.Argf("source_file", "cannot read %s: %w", image.Redact(block.Text("path")), err)
	}
	if want := block.Text("checksum"); want != "" {
		hash := sha256.New()
		_, err = io.Copy(hash, io.NewSectionReader(s.data, 0, s.data.Size()))
		if got := fmt.Sprintf("%x", hash.Sum(nil)); err == nil && !strings.EqualFold(got, want) {
			err = machine.Argf("source_file", "its SHA-256 is %s, not the checksum given: get the file again, or correct checksum", got)
		}
	}
	if err != nil {
		s.close()
	}
	return s, err
}

func sourceOf(file *os.File, size int64, modified, tag string, done func()) fileSource {
	return fileSource{io.NewSectionReader(file, 0, size), map[string]any{"file_modification_date": modified, "file_size": int(size), "file_tag": tag}, done}
}

func openLocal(path string) (fileSource, error) {
	info, err := os.Stat(path)
	if err != nil {
		return fileSource{}, errors.Unwrap(err)
	} else if !info.Mode().IsRegular() {
		return fileSource{}, errors.New("it is not a file")
	}
	file, err := os.Open(path)
	if err != nil {
		return fileSource{}, errors.Unwrap(err)
	}
	at := info.ModTime().UTC()
	return sourceOf(file, info.Size(), at.Format(time.RFC3339), fmt.Sprintf("%x-%x", at.Unix(), info.Size()), func() { _ = file.Close() }), nil
}

// fetch downloads to this computer, as the length must be known before an upload.
func fetch(ctx context.Context, block dialect.Values, tempDir string) (fileSource, error) {
	if environ.Offline() {
		return fileSource{}, proxmox.ErrOffline
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, block.Text("path"), nil)
	if err != nil {
		return fileSource{}, err
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{MinVersion: max(tls.VersionTLS12, tlsVersion(block.Text("min_tls"))), InsecureSkipVerify: block.Bool("insecure")}, //nolint:gosec // as asked
	}
	reply, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		// The outer error has the URL, with any secret in it.
		return fileSource{}, errors.Unwrap(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fileSource{}, fmt.Errorf("the server answers %s", reply.Status)
	}
	file, err := os.CreateTemp(tempDir, "guestform-download-")
	if err != nil {
		return fileSource{}, fmt.Errorf("%w: set the provider's tmp_dir to a folder with room for it", err)
	}
	discard := func() { _, _ = file.Close(), os.Remove(file.Name()) }
	size, err := io.Copy(file, reply.Body)
	if err != nil {
		discard()
		return fileSource{}, err
	}
	modified := ""
	if at, err := http.ParseTime(reply.Header.Get("Last-Modified")); err == nil {
		modified = at.UTC().Format(time.RFC3339)
	}
	return sourceOf(file, size, modified, strings.Trim(strings.TrimPrefix(reply.Header.Get("ETag"), "W/"), `"`), discard), nil
}
