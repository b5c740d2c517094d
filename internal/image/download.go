package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
)

// maxRequests ends a download that keeps breaking, though it advances each time.
const maxRequests = 100

// errUnchanged says that the server still has the version in the cache.
var errUnchanged = errors.New("not modified")

// validators tell one version of a remote file from another.
type validators struct {
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"last_modified,omitempty"`
}

func validatorsOf(resp *http.Response) validators {
	return validators{ETag: resp.Header.Get("ETag"), LastModified: resp.Header.Get("Last-Modified")}
}

// strong returns the validator that If-Range accepts, if there is one.
func (v validators) strong() string {
	if v.ETag != "" && !strings.HasPrefix(v.ETag, "W/") {
		return v.ETag
	}
	return v.LastModified
}

// partial describes the file that an unfinished download is the start of.
type partial struct {
	validators
	Want checksums `json:"want,omitempty"`
	// Total is 0 when the server did not say.
	Total int64 `json:"total"`
}

// download copies one remote file into the cache's work directory.
type download struct {
	as purpose
	// asIs says that any content will do, and that no later run takes it up.
	asIs    bool
	web     web
	release release
	want    checksums
	// cached, if set, makes the request conditional.
	cached  validators
	maxSize int64
	report  func(Progress)

	out       sparseFile
	statePath string
	state     partial
	// resumed says that the file was pieced together from several responses.
	resumed bool
}

// open takes up what an earlier run left, if it was after the same file.
func (d *download) open(partPath, statePath string) error {
	f, err := os.OpenFile(partPath, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return errCacheWrite(err)
	}
	d.out, d.statePath = sparseFile{file: f}, statePath
	data, err := os.ReadFile(statePath)
	if err == nil && json.Unmarshal(data, &d.state) == nil && slices.Equal(d.state.Want, d.want) {
		if info, err := f.Stat(); err == nil {
			d.out.offset = info.Size()
		}
	}
	return nil
}

func (d *download) restart(state partial) error {
	d.state, d.resumed, d.out.offset = state, false, 0
	if err := d.out.flush(); err != nil || d.asIs {
		return err
	}
	return writeJSON(d.statePath, state)
}

// run completes the file. Failures count against tries only while they bring
// the download no further.
func (d *download) run(ctx context.Context, tries int) error {
	furthest, failures := d.out.offset, 0
	for requests := 1; ; requests++ {
		err := d.request(ctx)
		if err == nil || requests == maxRequests {
			return err
		}
		if d.out.offset > furthest {
			furthest, failures, tries = d.out.offset, 0, maxTries
		}
		failures++
		if err := d.web.pause(ctx, err, failures, tries); err != nil {
			return err
		}
	}
}

func (d *download) request(ctx context.Context) error {
	// Checksums and ranges refer to the file, not to an encoding of it.
	header := http.Header{"Accept-Encoding": {"identity"}}
	if d.cached.ETag != "" {
		header.Set("If-None-Match", d.cached.ETag)
	} else if d.cached.LastModified != "" {
		header.Set("If-Modified-Since", d.cached.LastModified)
	}
	from := d.resumeOffset()
	if from > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", from))
		// A checksum is the better guard: mirrors disagree on validators.
		if len(d.want) == 0 {
			header.Set("If-Range", d.state.strong())
		}
	}
	resp, err := d.web.get(ctx, d.release.url, header, len(d.want) > 0)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	switch code := resp.StatusCode; {
	case code == http.StatusNotModified && d.cached != validators{}:
		return errUnchanged
	case code == http.StatusOK:
		if d.cached.ETag != "" && validatorsOf(resp) == d.cached {
			return errUnchanged
		}
		err = d.restart(partial{validators: validatorsOf(resp), Want: d.want, Total: max(resp.ContentLength, 0)})
	case from > 0 && code == http.StatusPartialContent && d.continues(resp, from):
		d.resumed, d.out.offset = true, from
	case from > 0 && (code == http.StatusPartialContent || code == http.StatusRequestedRangeNotSatisfiable):
		resp.Body.Close()
		if err := d.restart(partial{}); err != nil {
			return err
		}
		return d.request(ctx)
	default:
		return errStatus(resp)
	}
	if err != nil {
		return err
	}
	return d.receive(resp.Body)
}

// resumeOffset is 0 unless a change to the remote file would be noticed.
func (d *download) resumeOffset() int64 {
	switch {
	case len(d.want) == 0 && d.state.strong() == "":
		return 0
	case d.state.Total > 0:
		// Asking for the last byte again revalidates a finished download.
		return min(d.out.offset, d.state.Total-1)
	}
	return d.out.offset
}

// continues reports whether a partial response is the rest of the same file,
// and notes the file's length. Some servers honour Range but not If-Range.
func (d *download) continues(resp *http.Response, from int64) bool {
	var first, last, total int64
	if _, err := fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total); err != nil {
		return false
	}
	if first != from || total <= from || d.state.Total != 0 && d.state.Total != total {
		return false
	}
	if now := validatorsOf(resp).strong(); len(d.want) == 0 && now != "" && now != d.state.strong() {
		return false
	}
	d.state.Total = total
	return true
}

func (d *download) receive(body io.Reader) error {
	if d.state.Total > d.maxSize {
		return errTooLarge(d.maxSize)
	}
	progress := func() { d.report(Progress{Stage: StageDownloading, Done: d.out.offset, Total: d.state.Total}) }
	progress()
	buf := make([]byte, copyBufferSize)
	for {
		n, readErr := body.Read(buf)
		before := d.out.offset
		if before+int64(n) > d.maxSize {
			return errTooLarge(d.maxSize)
		}
		if _, err := d.out.Write(buf[:n]); err != nil {
			return err
		}
		progress()
		if !d.asIs && before < headSize && d.out.offset >= headSize {
			if err := d.checkHead(); err != nil {
				return err
			}
		}
		if readErr == nil {
			continue
		}
		if err := d.out.flush(); err != nil {
			return err
		}
		switch {
		case readErr != io.EOF:
			return readErr
		case d.out.offset < d.state.Total:
			return errInterrupted(fmt.Sprintf("the transfer broke off after %d of %d bytes", d.out.offset, d.state.Total))
		}
		return nil
	}
}

// checkHead spares the user the rest of an installer or an archive.
func (d *download) checkHead() error {
	if err := d.out.flush(); err != nil {
		return err
	}
	head, err := readHead(d.out.file, d.out.offset)
	if err != nil || compressionOf(head) != nil {
		return err
	}
	return d.as.refuse(head)
}
