package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
)

// File is something to put on a storage.
type File struct {
	Node, Storage string
	// Content is "import", "vztmpl" or "iso".
	Content string
	Name    string
	// SHA256 is the hex digest that the node checks the bytes against.
	SHA256 string
	Data   io.ReaderAt
	Size   int64
	// Progress, if set, is told how many bytes have been sent.
	Progress func(sent int64)
}

// Upload stores f, replacing any file of its name, and waits until it is in place.
func (c *Client) Upload(ctx context.Context, f File) error {
	doubts := 0
	err := c.Repeat(ctx, func() error {
		task, err := taskIn(c.send(ctx, request{
			method: http.MethodPost, path: Path("nodes", f.Node, "storage", f.Storage, "upload"), upload: &upload{f},
		}))
		if IsUncertain(err) {
			doubts++
			c.awaitStraggler(ctx, f, doubts == 1)
		}
		if err != nil {
			return err
		}
		return c.Wait(ctx, task)
	})
	if e, ok := errors.AsType[*Error](err); ok && doubts == maxFailures && e.Status == 0 {
		// The proxy's idle timeout runs on while the node that it is on asks f.Node about the storage.
		return fmt.Errorf("%w. Proxmox hangs up if, after the last byte, node %s takes over 5 seconds to report on storage %s: "+
			"check the load on both, or use that node's own URL, which spares the question", err, f.Node, f.Storage)
	}
	return err
}

// stragglerPatience is how long an upload of unknown outcome is given to land, in
// retry delays.
const stragglerPatience = 400

// awaitStraggler gives an upload of unknown outcome time to land. Landing later, it
// would bring back a file that its caller has since deleted. Only the first such
// upload can be told by the file's appearance.
func (c *Client) awaitStraggler(ctx context.Context, f File, first bool) {
	ctx, cancel := context.WithTimeout(ctx, stragglerPatience*c.delay)
	defer cancel()
	for pause := c.Backoff(); pause.Wait(ctx) == nil; {
		// A list that cannot be read does not show the file.
		files, _ := Get[[]Object](ctx, c, Path("nodes", f.Node, "storage", f.Storage, "content"), Params{"content": f.Content})
		if first && slices.ContainsFunc(files, func(file Object) bool { return strings.HasSuffix(file["volid"], "/"+f.Name) }) {
			return
		}
	}
}

type upload struct{ File }

// request streams the file. The server reads the parts in this order only, and
// refuses a body of unknown length.
func (u *upload) request(ctx context.Context, target string) (*http.Request, error) {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	// Writes to a buffer do not fail.
	_ = form.WriteField("content", u.Content)
	if u.SHA256 != "" {
		_ = form.WriteField("checksum-algorithm", "sha256")
		_ = form.WriteField("checksum", u.SHA256)
	}
	_, _ = form.CreateFormFile("filename", u.Name)
	split := frame.Len()
	_ = form.Close()

	data := &counter{Reader: io.NewSectionReader(u.Data, 0, u.Size), report: u.Progress}
	body := io.MultiReader(bytes.NewReader(frame.Bytes()[:split]), data, bytes.NewReader(frame.Bytes()[split:]))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = int64(frame.Len()) + u.Size
	req.Header.Set("Content-Type", form.FormDataContentType())
	return req, nil
}

type counter struct {
	io.Reader
	total  int64
	report func(int64)
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if c.total += int64(n); c.report != nil {
		c.report(c.total)
	}
	return n, err
}
