package bpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// outdated is the note on a download that the last refresh found to differ from its URL.
const outdated = "outdated"

func downloadResource() *dialect.Resource {
	with := func(other string) func(*schema.Schema) {
		return func(s *schema.Schema) { s.RequiredWith = []string{other} }
	}
	return &dialect.Resource{
		Names: bothNames("download_file"), Framework: true,
		Fields: dialect.Fields{
			"id":           dialect.String().Output(),
			"node_name":    dialect.String().Required().ForceNew(),
			"datastore_id": dialect.String().Required().ForceNew(),
			"content_type": dialect.String().Required().ForceNew().OneOf("iso", "vztmpl", "import"),
			"file_name":    dialect.String().Computed().ForceNew(),
			"url": dialect.String().Required().Check(func(text string) error {
				if _, isURL := webAddress(text); !isURL {
					return errors.New("it must start with https:// or http://")
				}
				return nil
			}),
			"checksum":                dialect.String().With(with("checksum_algorithm")),
			"checksum_algorithm":      dialect.String().With(with("checksum")).OneOf("md5", "sha1", "sha224", "sha256", "sha384", "sha512"),
			"decompression_algorithm": dialect.String().OneOf("gz", "lzo", "zst", "bz2"),
			"upload_timeout":          dialect.Int().Default(600),
			"verify":                  dialect.Bool().Default(true),
			"overwrite":               dialect.Bool().Default(true).Note("A newer file at the URL is downloaded again under the same id, which replaces no guest. One with a checksum is kept."),
			"overwrite_unmanaged":     dialect.Bool().Default(false),
			"size":                    dialect.Int().Output(),
		},
		Rewrite: planDownload, Create: download, Read: readDownload, Delete: deleteFile, Import: importFile,
		Plan: func(ctx context.Context, c *dialect.Call, d *schema.ResourceDiff) (machine.Plan, error) {
			if f, _ := downloadOf(dialect.Of(d)); d.Id() == "" && f.Node != "" && f.Storage != "" && f.Content != "" {
				return machine.Plan{}, pveguest.Driver(c).CheckFile(ctx, f)
			}
			return machine.Plan{}, nil
		},
		// What can change in place only steers later runs.
		Update: func(context.Context, *dialect.Call, *schema.ResourceData) error { return nil },
	}
}

// downloadOf leaves the name empty where only the URL's server can tell it.
func downloadOf(v dialect.Values) (proxmox.File, proxmox.Download) {
	f := proxmox.File{Node: v.Text("node_name"), Storage: v.Text("datastore_id"), Content: v.Text("content_type"), Name: nameIn(v.Text("url"))}
	if v.Text("file_name") != "" || !f.HasUsableName() {
		f.Name = v.Text("file_name")
	}
	return f, proxmox.Download{
		URL: v.Text("url"), Verify: v.Bool("verify"), Overwrite: v.Bool("overwrite_unmanaged"),
		Options: api.Params{"checksum": v.Text("checksum"), "checksum-algorithm": v.Text("checksum_algorithm"), "compression": v.Text("decompression_algorithm")},
	}
}

// planDownload has the id known early, as planFileID does, and says what takes a new download.
func planDownload(c *dialect.Call) (replace []string, _ error) {
	config, prior, planned := dialect.FromTree(c.Change.Config), c.Prior(), c.Change.Planned
	if prior.IsNull() {
		if f, _ := downloadOf(config); f.Storage != "" && f.Content != "" && f.Name != "" && !config.IsUnknown("file_name") {
			planned["id"], planned["file_name"] = f.Volume(), f.Name
		}
		return nil, nil
	}
	id := prior.Get("id").Text()
	if prior.Get("url").IsUnset() {
		// It was imported, and its URL may no longer have it.
		was, _ := downloadOf(dialect.FromTree(c.Change.Prior))
		if now, _ := downloadOf(dialect.FromTree(planned)); now == was {
			c.Warn(id+" is kept as it was imported", "It is taken to be the file at its url, and is held against no checksum. To download it again, apply with -replace.")
		}
		return nil, nil
	}
	for _, name := range []string{"url", "checksum", "checksum_algorithm", "decompression_algorithm"} {
		// Without its checksum it is still the same file.
		if now := c.Planned().Get(name); now.IsUnknown() || now.Text() != prior.Get(name).Text() && (!now.IsUnset() || !strings.HasPrefix(name, "checksum")) {
			replace = append(replace, name)
		}
	}
	switch why := c.Private.Notes[outdated]; {
	case len(replace) > 0, why == "", planned["overwrite"] != true:
	case config.Has("checksum"):
		// The file would be deleted, and the download then be refused.
		c.Warn(id+" is kept, as it has a checksum", "%s To take that file, change checksum; if the stored one is damaged, apply with -replace. overwrite = false stops asking.", why)
	default:
		c.Warn(id+" will be downloaded again", "%s overwrite = false keeps it as it is.", why)
		planned["size"], replace = dialect.Unknown{}, []string{"size"}
	}
	return replace, nil
}

func download(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v := dialect.Of(d)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(v.Int("upload_timeout"))*time.Second)
	defer cancel()
	f, from := downloadOf(v)
	if f.Name == "" {
		facts, err := pveguest.Driver(c).InspectURL(ctx, f.Node, from)
		if f.Name = facts["filename"]; err != nil || f.Name == "" {
			return cmp.Or(err, machine.Argf("file_name", "the URL's server gives the file no name: set file_name"))
		}
	}
	var entry api.Object
	err := pveguest.WriteFile(c, f, func() (err error) {
		entry, err = pveguest.Driver(c).DownloadFile(ctx, f, from)
		return err
	})
	switch {
	case errors.Is(err, proxmox.ErrFileExists):
		return fmt.Errorf("%w, and is not this resource's. Set overwrite_unmanaged = true to download it again, or choose another file_name", err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: raise upload_timeout", err)
	case err != nil:
		return err
	}
	d.SetId(f.Volume())
	return dialect.Store(d, map[string]any{"file_name": f.Name, "size": int(entry.Int("size"))})
}

func readDownload(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	f, entry, err := findFile(ctx, c, d)
	if err != nil {
		return err
	}
	v, size := dialect.Of(d), entry.Int("size")
	_, from := downloadOf(v)
	// Unpacked, or listed by its virtual size, a file is not as long as its download.
	if v.Bool("overwrite") && from.URL != "" && from.Options["compression"] == "" && (f.Content != "import" || entry["format"] == "raw" || entry["format"] == "ova") {
		delete(c.Private.Notes, outdated)
		if facts, err := pveguest.Driver(c).InspectURL(ctx, f.Node, from); err != nil && !errors.Is(err, proxmox.ErrOffline) {
			c.Warn("The URL of "+f.Volume()+" does not answer", "The file is kept. overwrite = false stops asking. %v", err)
		} else if facts.Int("size") > 0 && facts.Int("size") != size {
			c.Private.Notes[outdated] = fmt.Sprintf("It has %d bytes, and the file at its URL now %d.", size, facts.Int("size"))
		}
	}
	return dialect.Store(d, map[string]any{"size": int(size)})
}
