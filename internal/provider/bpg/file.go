package bpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

func fileResource() *dialect.Resource {
	source := func(fields dialect.Fields) dialect.Field {
		return dialect.Block(fields).With(func(s *schema.Schema) { s.ExactlyOneOf = []string{"source_file", "source_raw"} })
	}
	return &dialect.Resource{
		Names: []string{longPrefix + "file"},
		Fields: dialect.Fields{
			"node_name":      dialect.String().Required().ForceNew(),
			"datastore_id":   dialect.String().Required().ForceNew(),
			"content_type":   dialect.String().Computed().ForceNew().OneOf("backup", "iso", "snippets", "vztmpl", "import"),
			"file_mode":      dialect.String().Check(func(text string) error { _, err := parseMode(text); return err }),
			"overwrite":      dialect.Bool().Default(true),
			"timeout_upload": dialect.Int().Default(1800),
			"upload_mode":    dialect.String().Default("stream").OneOf("sftp", "stream").Note("Both use SFTP. Where that may not write, stream goes on to sudo and tee."),
			"source_file": source(dialect.Fields{
				"path": dialect.String().Required(), "file_name": dialect.String().Default(""), "changed": dialect.Bool().Default(false),
				"checksum": dialect.String().Default(""), "insecure": dialect.Bool().Default(false),
				"min_tls": dialect.String().Default("").OneOf("", "1.0", "1.1", "1.2", "1.3").Note(oldestTLS),
			}),
			"source_raw": source(dialect.Fields{
				"data": dialect.String().Required(), "file_name": dialect.String().Required(), "resize": dialect.Int().Default(0),
			}).Note("New content is written in place, and the id stays known, so no guest that names the file is replaced."),
			"file_name": dialect.String().Output(), "file_modification_date": dialect.String().Output(),
			"file_size": dialect.Int().Output(), "file_tag": dialect.String().Output(),
		},
		Rewrite: planFileID, Plan: checkUpload, Create: uploadFile, Read: readFile, Update: updateFile, Delete: deleteFile, Import: importFile,
	}
}

func parseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(cmp.Or(text, "0"), 8, 9)
	if err != nil {
		return 0, fmt.Errorf(`%q is not a file mode: write one in octal, such as "0700"`, text)
	}
	return fs.FileMode(mode), nil
}

// fileOf leaves empty what is not known.
func fileOf(v dialect.Values) proxmox.File {
	source := cmp.Or(v.Text("source_file.path"), v.Text("source_raw.file_name"))
	f := proxmox.File{Node: v.Text("node_name"), Storage: v.Text("datastore_id"), Content: v.Text("content_type")}
	f.Name = cmp.Or(v.Text("source_raw.file_name"), v.Text("source_file.file_name"), nameIn(source))
	for content, pattern := range map[string]string{
		"vztmpl": `\.tar\.(gz|xz|zst)$`, "import": `\.(qcow2|raw|vmdk)$`, "iso": `(?i)\.(img|iso)$`, "snippets": `(?i)\.ya?ml$`,
	} {
		if f.Content == "" && regexp.MustCompile(pattern).MatchString(nameIn(source)) {
			f.Content = content
		}
	}
	return f
}

// planFileID has the id known early: a guest would otherwise be planned as if it got another file.
func planFileID(c *dialect.Call) (replace []string, _ error) {
	config, planned := dialect.FromTree(c.Change.Config), c.Change.Planned
	f, open := fileOf(dialect.FromTree(planned)), false
	for _, name := range []string{"datastore_id", "content_type", "source_raw.file_name", "source_file.file_name", "source_file.path"} {
		// A name that is given does not depend on the path.
		open = open || config.IsUnknown(name) && (name != "source_file.path" || f.Name == "" || f.Content == "")
	}
	switch {
	case open:
		planned["id"] = dialect.Unknown{}
	case f.Content == "":
		return nil, machine.Argf("content_type", "the name %q does not tell what sort of file it is: set content_type", f.Name)
	default:
		planned["id"], planned["file_name"], planned["content_type"] = f.Volume(), f.Name, f.Content
	}
	if prior := c.Change.Prior; prior != nil && planned["id"] != prior["id"] {
		return []string{"id"}, nil
	} else if prior != nil && config.Has("source_file") && !c.Prior().Get("source_file").Equal(c.Planned().Get("source_file")) {
		planned["file_modification_date"], planned["file_size"], planned["file_tag"] = dialect.Unknown{}, dialect.Unknown{}, dialect.Unknown{}
	}
	return nil, nil
}

func checkUpload(ctx context.Context, c *dialect.Call, d *schema.ResourceDiff) (plan machine.Plan, err error) {
	v := dialect.Of(d)
	f := fileOf(v)
	if f.Node == "" || f.Storage == "" || f.Content == "" || d.Id() != "" && !rewrites(d) {
		return plan, nil
	}
	if f.NeedsShell() {
		_, err = sshLogin(c.Settings)
	} else if v.Text("file_mode") != "" {
		plan.Notef("file_mode has no effect on "+f.Volume(), "It goes through Proxmox's API, which sets the mode itself.")
	}
	var faults machine.Faults
	faults.Add(err)
	_, err = rawData(v)
	faults.Add(err)
	faults.Add(pveguest.Driver(c).CheckFile(ctx, f))
	return plan, faults.Err()
}

func rewrites(d interface{ HasChanges(...string) bool }) bool {
	return d.HasChanges("source_raw", "source_file", "file_mode")
}

func uploadFile(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, fresh := dialect.Of(d), c.Change.Prior == nil
	ctx, cancel := context.WithTimeout(ctx, time.Duration(v.Int("timeout_upload"))*time.Second)
	defer cancel()
	f, u := fileOf(v), proxmox.Upload{Overwrite: v.Bool("overwrite") || !fresh}
	u.Mode, _ = parseMode(v.Text("file_mode")) // validated
	if f.NeedsShell() {
		shell, err := shellOf(c)
		if err != nil {
			return err
		}
		shell.OnlySFTP = v.Text("upload_mode") == "sftp"
		u.Shell = shell
	}
	source, err := openSource(ctx, v, c.Settings.Text("tmp_dir"))
	if err != nil {
		return err
	}
	defer source.close()
	u.Data = source.data
	switch err := pveguest.UploadFile(ctx, c, f, u, fresh, "overwrite = false refuses that."); {
	case errors.Is(err, proxmox.ErrFileExists):
		return fmt.Errorf("%w. Set overwrite = true, or manage it with: guestform import ADDRESS %s/%s", err, f.Node, f.Volume())
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: raise timeout_upload", err)
	case err != nil:
		return err
	}
	d.SetId(f.Volume())
	return errors.Join(dialect.Store(d, map[string]any{"file_name": f.Name, "content_type": f.Content}), dialect.Store(d, source.facts))
}

func updateFile(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	if !rewrites(d) {
		return nil
	}
	return uploadFile(ctx, c, d)
}

func readFile(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	f, entry, err := findFile(ctx, c, d)
	if err != nil {
		return err
	}
	if size, known := sourceSize(dialect.Of(d)); known && f.Content != "import" && size != entry.Int("size") {
		c.Warn(f.Volume()+" differs from its source", "It has %d bytes on node %s, and its source %d. To upload it again, apply with -replace.", entry.Int("size"), f.Node, size)
	}
	return dialect.Store(d, map[string]any{"file_name": f.Name, "content_type": f.Content, "datastore_id": f.Storage})
}

// nameIn returns the last part of a path or URL.
func nameIn(source string) string {
	if address, isURL := webAddress(source); isURL {
		source = address.Path
	}
	if source = strings.ReplaceAll(source, `\`, "/"); source == "" || strings.HasSuffix(source, "/") {
		return ""
	}
	return path.Base(source)
}
