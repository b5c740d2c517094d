package telmate

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

var (
	seedName = regexp.MustCompile(`^[A-Za-z0-9._+=-]+$`)
	seedID   = regexp.MustCompile(`^([^/:]+)/([^/:]+):iso/tf-ci-(.+)\.iso$`)
)

// seedFiles returns the names of a seed's files, by argument.
func seedFiles() map[string]string {
	return map[string]string{
		"user_data": cloudinit.UserDataFile, "meta_data": cloudinit.MetaDataFile,
		"vendor_data": cloudinit.VendorDataFile, "network_config": cloudinit.NetworkConfigFile,
	}
}

// seedDiskResource is an ISO of cloud-init's files, for a VM's CD-ROM.
func seedDiskResource() *dialect.Resource {
	place := dialect.String().Required().ForceNew()
	fields := dialect.Fields{
		"pve_node": place, "storage": place, "sha256": dialect.String().Output(), "size": dialect.String().Output(),
		"name": place.Check(func(name string) error {
			if !seedName.MatchString(name) {
				return fmt.Errorf("a node would store %q under another name: use letters, digits and . _ + = -", name)
			}
			return nil
		}),
	}
	for name := range seedFiles() {
		fields[name] = dialect.String().Note("A change rewrites the ISO under the same id. A VM reads it when it is next started.")
	}
	return &dialect.Resource{
		Names: []string{"proxmox_cloud_init_disk"}, Fields: fields, Create: writeSeed, Update: writeSeed, Read: readSeed,
		Customize: func(_ context.Context, _ *dialect.Call, d *schema.ResourceDiff) error {
			if len(d.GetChangedKeysPrefix("")) == 0 {
				return nil
			}
			return errors.Join(d.SetNewComputed("sha256"), d.SetNewComputed("size"))
		},
		Plan: func(ctx context.Context, c *dialect.Call, d *schema.ResourceDiff) (machine.Plan, error) {
			if file := seedFile(dialect.Of(d)); file.Node != "" && file.Storage != "" {
				return machine.Plan{}, pveguest.Driver(c).CheckFile(ctx, file)
			}
			return machine.Plan{}, nil
		},
		Delete: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			return pveguest.DeleteFile(ctx, c, seedFile(dialect.Of(d)))
		},
		Import: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
			id := seedID.FindStringSubmatch(d.Id())
			if id == nil {
				return fmt.Errorf("%q is not the id of a cloud-init disk: write NODE/STORAGE:iso/tf-ci-NAME.iso", d.Id())
			}
			return dialect.Store(d, map[string]any{"pve_node": id[1], "storage": id[2], "name": id[3]})
		},
	}
}

func seedFile(v dialect.Values) proxmox.File {
	return proxmox.File{Node: v.Text("pve_node"), Storage: v.Text("storage"), Content: "iso", Name: "tf-ci-" + v.Text("name") + ".iso"}
}

// writeSeed overwrites a file of that name, as upstream does.
func writeSeed(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, files := dialect.Of(d), map[string][]byte{}
	for argument, name := range seedFiles() {
		if text := v.Text(argument); text != "" {
			files[name] = []byte(text)
		}
	}
	iso := cloudinit.WriteISO(files)
	upload := proxmox.Upload{Data: io.NewSectionReader(bytes.NewReader(iso), 0, int64(len(iso))), Overwrite: true}
	if err := pveguest.UploadFile(ctx, c, seedFile(v), upload, d.Id() == "", "If another project has it too, give this one another name."); err != nil {
		return err
	}
	return errors.Join(d.Set("sha256", fmt.Sprintf("%x", sha256.Sum256(iso))), storeSeed(d, int64(len(iso))))
}

func readSeed(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	entry, err := pveguest.Driver(c).FindFile(ctx, seedFile(dialect.Of(d)))
	if err != nil {
		return err
	}
	return storeSeed(d, entry.Int("size"))
}

func storeSeed(d *schema.ResourceData, length int64) error {
	d.SetId(seedFile(dialect.Of(d)).Volume())
	n, unit := float64(length), 0
	for ; n >= 1024 && unit < 3; unit++ {
		n /= 1024
	}
	return d.Set("size", fmt.Sprintf("%.0f%c", n, "BKMG"[unit]))
}
