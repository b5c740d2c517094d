package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/home"
	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// archive is the packed file system that a container is made from.
type archive struct {
	// file is its name on a storage. It is empty while that is not known.
	file string
	// At most one of these says where it comes from. With none, it is an appliance.
	storage, url, path string
	// sha256 is the digest that it must have, if that is known.
	sha256 string
}

var (
	archiveVolume = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9._-]*):vztmpl/([^/]+)$`)
	archiveSuffix = regexp.MustCompile(`\.tar\.(gz|xz|zst|bz2)$`)
	digits        = regexp.MustCompile(`\d+`)
)

// locateArchive reads a container's image: a volume id, a URL, a file, or a name
// from the appliance index such as "debian:13".
func (d *Driver) locateArchive(ctx context.Context, spec machine.ImageSpec) (archive, error) {
	var a archive
	if sum := sha256Sum.FindStringSubmatch(strings.ToLower(spec.Checksum)); sum != nil {
		a.sha256 = sum[1]
	} else if spec.Checksum != "" {
		return a, errors.New(`a container template takes only a checksum of the form "sha256:HEX"`)
	}
	source := strings.TrimSpace(spec.Source)
	address, err := url.Parse(source)
	switch parts := archiveVolume.FindStringSubmatch(source); {
	case err == nil && isWeb(address):
		return a.fromURL(address)
	case parts == nil && (strings.ContainsAny(source, `/\`) || isFile(source)):
		return a.fromFile(source)
	case a.sha256 != "":
		return a, errors.New("a checksum applies only to a URL or a file: remove it")
	case parts != nil:
		a.storage, a.file = parts[1], parts[2]
		_, _, err := d.findArchive(ctx, a, "")
		return a, err
	}
	a.file, err = d.findAppliance(ctx, source)
	return a, err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func archiveName(digest, original string) (string, error) {
	suffix := archiveSuffix.FindString(original)
	if suffix == "" {
		return "", fmt.Errorf(`a container needs a .tar.zst, .tar.xz or .tar.gz archive, and %q is not one: use such a file, a name such as "debian:13", or kind = "vm"`, original)
	}
	return "guestform-" + digest[:24] + suffix, nil
}

func (a archive) fromURL(address *url.URL) (_ archive, err error) {
	if address.User != nil || address.RawQuery != "" {
		return a, fmt.Errorf("a node downloads %s itself, and would show the URL's login or query in its task log: "+
			"download the file, and give its path", image.Redact(address.String()))
	}
	a.url = address.String()
	a.file, err = archiveName(cmp.Or(a.sha256, fmt.Sprintf("%x", sha256.Sum256([]byte(a.url)))), address.Path)
	return a, err
}

func (a archive) fromFile(path string) (archive, error) {
	path, err := home.Resolve(strings.TrimPrefix(path, "file://"))
	if err != nil {
		return a, err
	}
	if _, err := archiveName(strings.Repeat("0", sha256.Size), path); err != nil {
		return a, err
	}
	file, err := os.Open(path)
	if err != nil {
		return a, fmt.Errorf("cannot read the container template: %w", err)
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return a, fmt.Errorf("cannot read the container template: %w", err)
	}
	sum := fmt.Sprintf("%x", hash.Sum(nil))
	if a.sha256 != "" && a.sha256 != sum {
		return a, fmt.Errorf("%s has the checksum sha256:%s, not the one given: get the file again, or correct checksum", path, sum)
	}
	a.path, a.sha256 = path, sum
	a.file, err = archiveName(sum, path)
	return a, err
}

// findAppliance returns the newest file that goes by name in the appliance index,
// or else among those that the cluster already has.
func (d *Driver) findAppliance(ctx context.Context, name string) (string, error) {
	nodes, err := d.allowedNodes(ctx, nil)
	if err != nil {
		return "", err
	}
	index, err := d.list(ctx, api.Path("nodes", nodes[0], "aplinfo"), nil, time.Time{})
	if err != nil {
		return "", fmt.Errorf("cannot read the appliance index of node %s: %w", nodes[0], err)
	}
	var offered, systems []string
	for _, entry := range index {
		if offered = append(offered, entry["template"]); entry["section"] == "system" {
			systems = append(systems, entry["package"])
		}
	}
	held, err := d.archives(ctx, nodes[0], lately())
	if err != nil {
		return "", err
	}
	var present []string
	for _, volume := range held {
		present = append(present, volume[strings.LastIndex(volume, "/")+1:])
	}
	lists := [][]string{offered, present}
	if d.cfg.Offline {
		lists = [][]string{present, offered}
	}
	for _, files := range lists {
		if file := newestAppliance(files, name); file != "" {
			return file, nil
		}
	}
	slices.Sort(systems)
	return "", fmt.Errorf("the appliance index has no container template %q: use %s; `pveam update` on a node renews the index", name, oneOf(slices.Compact(systems)))
}

// newestAppliance takes "debian:13" for "debian-13-standard_13.1-2_amd64.tar.zst".
// A package's or a file's own name also matches.
func newestAppliance(files []string, name string) (newest string) {
	stem := strings.ToLower(name)
	if system, release, found := strings.Cut(stem, ":"); found {
		stem = cmp.Or(map[string]string{"rocky": "rockylinux", "alma": "almalinux", "arch": "archlinux"}[system], system) + "-" + release
	}
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(stem) + `($|(-[0-9.]+)?(-stream)?(-standard|-default|-base)?_)`)
	version := func(file string) (numbers []int) {
		for _, text := range digits.FindAllString(file, -1) {
			n, _ := strconv.Atoi(text)
			numbers = append(numbers, n)
		}
		return numbers
	}
	for _, file := range files {
		if pattern.MatchString(strings.ToLower(file)) && !strings.Contains(file, "_arm64") && (newest == "" || slices.Compare(version(file), version(newest)) > 0) {
			newest = file
		}
	}
	return newest
}

// archives returns the volume ids of the container templates that a node can read.
func (d *Driver) archives(ctx context.Context, node string, since time.Time) ([]string, error) {
	stores, err := d.storages(ctx, node)
	if err != nil {
		return nil, err
	}
	var volumes []string
	for _, s := range stores {
		if !slices.Contains(s.content, contentArchives) {
			continue
		}
		entries, err := d.list(ctx, s.path("content"), api.Params{"content": contentArchives}, since)
		if err != nil {
			return nil, fmt.Errorf("cannot list storage %q of node %s: %w", s.name, node, err)
		}
		for _, entry := range entries {
			volumes = append(volumes, entry["volid"])
		}
	}
	return volumes, nil
}

// findArchive looks for a's volume on a node, and then on the others.
func (d *Driver) findArchive(ctx context.Context, a archive, prefer string) (volume, node string, err error) {
	nodes, err := d.allowedNodes(ctx, nil)
	if err != nil {
		return "", "", err
	}
	slices.SortStableFunc(nodes, func(x, y string) int { return ahead(x == prefer, y == prefer) })
	volume = a.storage + ":vztmpl/" + a.file
	for _, since := range []time.Time{lately(), time.Now()} {
		for _, node := range nodes {
			if held, err := d.archives(ctx, node, since); err != nil || slices.Contains(held, volume) {
				return volume, node, err
			}
		}
	}
	return "", "", fmt.Errorf(`no node has the container template %s: download it there, or use a name such as "debian:13" (%w)`, volume, machine.ErrNotFound)
}

// heldArchive returns a's volume if node has it, on store if that is not empty.
func (d *Driver) heldArchive(ctx context.Context, a archive, node, store string) (volume string, err error) {
	held, err := d.archives(ctx, node, time.Now())
	for _, v := range held {
		if strings.HasSuffix(v, ":vztmpl/"+a.file) && (store == "" || strings.HasPrefix(v, store+":")) {
			volume = v
		}
	}
	return volume, err
}

// ensureArchive returns a's volume and a node that has it, which is the given one
// unless a is a volume of another. store names the storage to put it on, if any.
func (d *Driver) ensureArchive(ctx context.Context, a archive, node, store, subject string) (volume, _ string, err error) {
	if a.storage != "" {
		return d.findArchive(ctx, a, node)
	}
	s, err := d.chooseStorage(ctx, node, store, contentArchives, false)
	if err != nil {
		return "", "", err
	}
	look := func() (err error) {
		volume, err = d.heldArchive(ctx, a, node, store)
		return err
	}
	err = d.locks.hold(ctx, "archive "+a.file+s.scope(), func() error {
		if err := look(); err != nil || volume != "" {
			return err
		}
		// Another process may have got there first, which also fails a download.
		failure := d.deliverArchive(ctx, a, s, subject)
		if err := look(); err != nil || volume != "" {
			return err
		}
		return fmt.Errorf("cannot get %s onto storage %q of node %s: %w", a.file, s.name, node, cmp.Or(failure, errors.New("it is missing after its task succeeded")))
	})
	return volume, node, err
}

func (d *Driver) deliverArchive(ctx context.Context, a archive, s storage, subject string) error {
	if a.path != "" {
		return d.upload(ctx, s, api.File{Content: contentArchives, Name: a.file, SHA256: a.sha256}, a.path, subject)
	} else if d.cfg.Offline {
		return errors.New("GUESTFORM_OFFLINE forbids the download: unset it, or give the path of a template")
	}
	d.cfg.Progress.Step(subject, "downloading the template on node "+s.node)
	if a.url == "" {
		return d.api.Repeat(ctx, func() error {
			return d.api.Run(ctx, http.MethodPost, api.Path("nodes", s.node, "aplinfo"), api.Params{"storage": s.name, "template": a.file})
		})
	}
	if err := d.require(ctx, need{job: JobDownload, path: "/nodes/" + s.node, privileges: []string{"Sys.AccessNetwork"}}); err != nil {
		return err
	}
	params := api.Params{"content": contentArchives, "filename": a.file, "url": a.url}
	if a.sha256 != "" {
		params["checksum-algorithm"], params["checksum"] = "sha256", a.sha256
	}
	return d.download(ctx, s, params)
}
