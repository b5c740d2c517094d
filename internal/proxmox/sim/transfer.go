package sim

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

func (t *router) addTransfers() {
	const words = "content!:iso|vztmpl|import filename!:len(,255) checksum checksum-algorithm:md5|sha1|sha224|sha256|sha384|sha512 "
	store := need("/storage/{storage}", "Datastore.AllocateTemplate")
	network := func(r *call) error {
		if r.can("/nodes/"+r.args["node"], "Sys.AccessNetwork") || r.can("/", "Sys.Audit") && r.can("/", "Sys.Modify") {
			return nil
		}
		return forbidden("")
	}
	t.add("POST"+storagePath+"/upload", words, store, withStorage((*call).upload), forks)
	t.add("POST"+storagePath+"/download-url", words+"url! compression verify-certificates:bool",
		func(r *call) error { return cmp.Or(store(r), network(r)) }, withStorage((*call).download), forks)
	t.add("GET /nodes/{node}/query-url-metadata", "url! verify-certificates:bool", network, (*call).queryURL)
	t.add("GET /nodes/{node}/aplinfo", "", nil, (*call).listAppliances)
	t.add("POST /nodes/{node}/aplinfo", "storage!:pve-storage-id template!:len(,255)", store, withStorage((*call).downloadAppliance), forks)
}

// readUpload reads the parts of an upload, which must come in a fixed order.
func (r *call) readUpload(body io.Reader, boundary string) error {
	malformed := bare(http.StatusBadRequest, "Bad Request")
	order := []string{"content", "checksum-algorithm", "checksum", "filename"}
	parts := multipart.NewReader(body, boundary)
	for len(order) > 0 {
		part, err := parts.NextPart()
		if err != nil {
			return malformed
		}
		at := slices.Index(order, part.FormName())
		if at < 0 {
			return malformed
		}
		if order = order[at+1:]; len(order) == 0 {
			r.p["filename"] = part.FileName()
			r.file, err = readBlob(part, r.p["checksum-algorithm"])
		} else {
			var value []byte
			value, err = io.ReadAll(io.LimitReader(part, bodyLimit))
			r.p[part.FormName()] = string(value)
		}
		if err != nil {
			return malformed
		}
	}
	return nil
}

var (
	oddCharacter = regexp.MustCompile(`[^a-zA-Z0-9_.-]`)
	allowedFile  = regexp.MustCompile(`^(iso/.+\.(?i:iso|img)|vztmpl/.+\.tar(\.(gz|xz|zst|bz2))?|import/.+\.(qcow2|raw|vmdk|ova))$`)
)

// destination returns the volume that an upload or download is to become.
func (r *call) destination(s *storage, notConfigured string) (*volume, error) {
	content := r.p["content"]
	name := content + "/" + oddCharacter.ReplaceAllString(path.Base(strings.ReplaceAll(r.p["filename"], `\`, "/")), "_")
	switch {
	case r.has("checksum") && !r.has("checksum-algorithm"):
		return nil, badParam("checksum-algorithm", "missing property - 'checksum' requires this property")
	case !s.hasFiles():
		return nil, die("can't upload to storage type '%s', not a file based storage!", s.Type)
	case !s.holds(content):
		return nil, die(notConfigured, s.Name, content)
	case allowedFile.MatchString(name):
		return s.parse(name)
	case content == "import":
		return nil, badParam("filename", "invalid filename or wrong extension")
	}
	return nil, badParam("filename", "wrong file extension")
}

// store checks a file that has arrived and puts it in place.
func (r *call) store(v *volume, data *blob, n *node) error {
	if err := cmp.Or(r.work(), data.verify(r.p["checksum-algorithm"], r.p["checksum"])); err != nil {
		return err
	}
	if v.format == "qcow2" && data.virtual == 0 {
		return die("failed to verify file: qemu-img: Could not open '%s.tmp_dwnl.%d': Image is not in qcow2 format", v.path(), r.task.pid)
	}
	if v.store.used(n)+data.size > v.store.Size {
		return die("error writing '%s': No space left on device", v.path())
	}
	v.data, v.size = data, data.size
	v.put(n)
	return nil
}

func (r *call) upload(s *storage) (reply, error) {
	v, err := r.destination(s, "storage '%s' does not support '%s' content")
	if err != nil {
		return nil, err
	}
	if r.file == nil {
		return nil, die("missing temporary file name")
	}
	// The node that received the file runs the task, wherever the file goes.
	target := r.node
	r.node = r.via
	return r.fork("imgcopy", "", func(r *call) error {
		r.log("target node: %s", target.Name)
		r.log("target file: %s", v.path())
		r.log("file size is: %d", r.file.size)
		if err := r.store(v, r.file, target); err != nil {
			return err
		}
		r.log("finished file import successfully")
		return nil
	})
}

func (r *call) download(s *storage) (reply, error) {
	address := r.p["url"]
	if !strings.HasPrefix(address, "http://") && !strings.HasPrefix(address, "https://") {
		return nil, badParam("url", "value does not match the regex pattern")
	}
	v, err := r.destination(s, "storage '%s' is not configured for content-type '%s'")
	if err != nil {
		return nil, err
	}
	return r.fork("download", path.Base(v.name), func(r *call) error {
		if r.has("compression") && v.content != "iso" {
			return die("decompression not supported for %s", v.content)
		}
		r.log("downloading %s to %s", address, v.path())
		if old := s.on(r.node)[v.name]; old != nil {
			if !r.has("checksum") {
				return die("refusing to override existing file '%s'", v.path())
			}
			if err := old.data.verify(r.p["checksum-algorithm"], r.p["checksum"]); err != nil {
				return die("%v, aborting", err)
			}
			r.log("calculating checksum of existing file...OK, got correct file already, no need to download")
			return nil
		}
		data, err := r.fetch(address)
		if err != nil {
			return err
		}
		return r.store(v, data, r.node)
	})
}

func (r *call) queryURL() (reply, error) {
	data, err := r.fetch(r.p["url"])
	if err != nil {
		return nil, die("invalid server response: '%v'", err)
	}
	address, _, _ := strings.Cut(r.p["url"], "?")
	return object{"filename": path.Base(address), "size": data.size, "mimetype": "application/octet-stream"}, nil
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// fetch gets a URL that was published or is on loopback. Its errors carry the
// exit codes of wget.
func (r *call) fetch(address string) (*blob, error) {
	if data := r.published[address]; data != nil && data.head == nil {
		return nil, r.refusedDownload(http.StatusNotFound)
	} else if data != nil {
		return data, nil
	}
	parsed, err := url.Parse(address)
	switch {
	case err != nil:
		return nil, die("download failed: exit code 1")
	case isLoopback(parsed.Hostname()):
	case r.opts.InventDownloads:
		return inventBlob(), nil
	default:
		r.log("wget: unable to resolve host address '%s'", parsed.Hostname())
		return nil, die("download failed: exit code 4")
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var data *blob
	verify, algorithm, fetched := r.p["verify-certificates"] != "0", r.p["checksum-algorithm"], make(chan struct{})
	go func() {
		defer close(fetched)
		data, err = getFromLoopback(ctx, address, algorithm, verify)
	}()
	if done, interrupted := r.await(fetched, forever); !done {
		return nil, cmp.Or(interrupted, die("download failed: exit code 4"))
	}
	var refusal *failure
	var distrust *tls.CertificateVerificationError
	switch {
	case err == nil:
		return data, nil
	case errors.As(err, &refusal):
		return nil, r.refusedDownload(refusal.code)
	case errors.As(err, &distrust):
		return nil, die("download failed: exit code 5")
	}
	return nil, die("download failed: exit code 4")
}

func (r *call) refusedDownload(status int) error {
	r.note("ERROR %d: %s.", status, http.StatusText(status))
	return die("download failed: exit code 8")
}

func getFromLoopback(ctx context.Context, address, algorithm string, verify bool) (*blob, error) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: !verify},
		// Checked here too, because a redirect may lead anywhere.
		DialContext: func(ctx context.Context, network, target string) (net.Conn, error) {
			if host, _, _ := net.SplitHostPort(target); !isLoopback(host) {
				return nil, errors.New("not on loopback")
			}
			return new(net.Dialer).DialContext(ctx, network, target)
		},
	}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, bare(resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return readBlob(resp.Body, algorithm)
}

// appliances is the index of container templates, as PACKAGE_VERSION_ARCH.tar.EXT.
func appliances() []string {
	return []string{
		"almalinux-9-default_20240911_amd64.tar.xz", "alpine-3.22-default_20250617_amd64.tar.xz",
		"debian-12-standard_12.12-1_amd64.tar.zst", "debian-13-standard_13.1-2_amd64.tar.zst",
		"fedora-42-default_20250428_amd64.tar.xz", "rockylinux-9-default_20240912_amd64.tar.xz",
		"ubuntu-22.04-standard_22.04-1_amd64.tar.zst", "ubuntu-24.04-standard_24.04-2_amd64.tar.zst",
	}
}

func (r *call) listAppliances() (reply, error) {
	var list []object
	for _, file := range appliances() {
		parts := strings.Split(file, "_")
		list = append(list, object{
			"template": file, "package": parts[0], "version": parts[1], "architecture": "amd64", "type": "lxc", "section": "system",
			"os": parts[0][:strings.LastIndex(parts[0], "-")], "headline": parts[0] + " (simulated)", "description": "A simulated template.\n",
			"location": "http://appliances.invalid/system/" + file, "source": "http://appliances.invalid",
			"sha512sum": strings.Repeat(digest(map[string]string{file: ""})[:32], 4),
		})
	}
	return list, nil
}

func (r *call) downloadAppliance(s *storage) (reply, error) {
	file := r.p["template"]
	if !slices.Contains(appliances(), file) {
		return nil, badParam("template", "no such template")
	}
	if !s.holds("vztmpl") {
		return nil, die("storage '%s' does not support templates", s.Name)
	}
	v, err := s.parse("vztmpl/" + file)
	if err != nil {
		return nil, err
	}
	return r.fork("download", file, func(r *call) error { return r.store(v, inventBlob(), r.node) })
}
