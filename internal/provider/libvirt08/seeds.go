package libvirt08

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/google/uuid"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// seedType is a type whose resources are volumes that hold what their arguments say.
// The id of one is its volume's key, a semicolon and a UUID.
type seedType struct {
	// documents are those arguments.
	documents dialect.Fields
	// content returns the volume's bytes, and parse the arguments that give them.
	content func(values dialect.Tree) ([]byte, error)
	parse   func(content []byte) (map[string]string, error)
	// readBack has each refresh parse the volume.
	readBack bool
	notes    func(prior, planned dialect.Tree) []machine.Note
}

const rewritten = "A change is written in place."

func cloudinitDisk() *dialect.Resource {
	document := dialect.String().Note(rewritten)
	return seedType{
		documents: dialect.Fields{"user_data": document, "meta_data": document, "network_config": document},
		content:   func(values dialect.Tree) ([]byte, error) { return virtshared.SeedOf(values).ISO(), nil },
		parse: func(iso []byte) (map[string]string, error) {
			seed, err := cloudinit.ReadPlain(iso)
			return map[string]string{"user_data": seed.UserData, "meta_data": seed.MetaData, "network_config": seed.NetworkConfig}, err
		},
		readBack: true, notes: virtshared.SeedNotes,
	}.resource("libvirt_cloudinit_disk")
}

func ignition() *dialect.Resource {
	return firstBootType(func(text string) error {
		if json.Unmarshal([]byte(text), new(map[string]json.RawMessage)) != nil {
			return machine.Argf("content", "content is neither the path of a file nor a JSON object: check the path, or transpile a Butane config first")
		}
		return nil
	}).resource("libvirt_ignition")
}

func combustion() *dialect.Resource {
	return firstBootType(func(string) error { return nil }).resource("libvirt_combustion")
}

// firstBootType has content that is a file's path, or else text that check accepts.
func firstBootType(check func(text string) error) seedType {
	return seedType{
		documents: dialect.Fields{"content": dialect.String().Required().Note(rewritten)},
		content: func(values dialect.Tree) ([]byte, error) {
			text := values.Get("content").Text()
			if info, err := os.Stat(text); err != nil || !info.Mode().IsRegular() {
				return append([]byte{}, text...), check(text)
			}
			data, err := os.ReadFile(text)
			if err != nil {
				return nil, &machine.ArgError{Arg: "content", Err: err}
			}
			return data, nil
		},
		parse: func(content []byte) (map[string]string, error) {
			return map[string]string{"content": string(content)}, nil
		},
		notes: virtshared.FirstBootNotes,
	}
}

func seedKey(id string) string {
	if at := strings.LastIndex(id, ";"); at >= 0 {
		return id[:at]
	}
	return id
}

func seedVolume(values dialect.Tree) libvirt.VolumeID {
	id := volumeID(values)
	id.Key = seedKey(id.Key)
	return id
}

// seedID is the same for each volume with this key, so that a domain need not change with its seed.
func seedID(key string) string {
	return key + ";" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(key)).String()
}

func (s seedType) resource(name string) *dialect.Resource {
	return &dialect.Resource{
		Names:  []string{name},
		Fields: s.documents.And(dialect.Fields{"name": dialect.String().Required().ForceNew(), "pool": dialect.String().Default("default").ForceNew()}),
		Storage: virtshared.VolumeType(func(v dialect.Values) dialect.Stored {
			return dialect.Stored{ID: seedKey(v.Text("id")), Pool: v.Text("pool"), Name: v.Text("name")}
		}),
		Plan: s.plan, Create: s.create, Read: s.read, Update: s.update, Import: s.take,
		Delete: func(ctx context.Context, c *dialect.Call, _ *schema.ResourceData) error {
			return virtshared.DeleteVolume(ctx, c, seedVolume(c.Prior()))
		},
	}
}

func (s seedType) spec(values dialect.Tree) (spec libvirt.VolumeSpec, err error) {
	spec = libvirt.VolumeSpec{Pool: values.Get("pool").Text(), Name: values.Get("name").Text(), Seed: true, Details: readableByAll}
	spec.Data, err = s.content(values)
	return spec, err
}

func (s seedType) plan(ctx context.Context, c *dialect.Call, _ *schema.ResourceDiff) (machine.Plan, error) {
	notes := s.notes(c.Prior(), c.Planned())
	open := virtshared.Names{libvirt.VolumeSource: s.documents.Names()}.Open(c.Config(), libvirt.VolumeName, libvirt.VolumePool, libvirt.VolumeSource)
	want, err := s.spec(c.Planned())
	if err != nil {
		// The same apply may write a file, and gives the value that is unknown.
		if text := c.Planned().Get("content").Text(); strings.ContainsAny(text, "\n{") {
			return machine.Plan{}, err
		}
		open = append(open, libvirt.VolumeSource)
	}
	if !c.Prior().IsNull() {
		return machine.Plan{Notes: notes}, nil
	}
	plan, err := virtshared.Driver(c).PlanPoolVolume(ctx, libvirt.VolumeChange{Want: want, Open: open})
	plan.Notes = append(plan.Notes, notes...)
	return plan.Plan, err
}

func (s seedType) create(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	want, err := s.spec(c.Planned())
	if err != nil {
		return err
	}
	v, notes, err := virtshared.Driver(c).CreatePoolVolume(ctx, want)
	if c.WarnOf(notes); v.Key != "" {
		d.SetId(seedID(v.Key))
	}
	// Upstream's state has "" for a document that is left out.
	for name := range s.documents {
		err = errors.Join(err, d.Set(name, c.Planned().Get(name).Text()))
	}
	return err
}

func (s seedType) update(ctx context.Context, c *dialect.Call, _ *schema.ResourceData) error {
	want, err := s.spec(c.Planned())
	if err != nil {
		return err
	}
	was := want
	was.Data = nil
	_, notes, err := virtshared.Driver(c).UpdatePoolVolume(ctx, libvirt.VolumeChange{ID: seedVolume(c.Prior()), Was: was, Want: want})
	c.WarnOf(notes)
	return err
}

func (s seedType) read(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, err := virtshared.Driver(c).ReadPoolVolume(ctx, seedVolume(c.Prior()))
	if err != nil || !s.readBack {
		return err
	}
	content, err := virtshared.Driver(c).ReadContent(ctx, v)
	if err != nil {
		return err
	}
	// One that is damaged has no documents, so the plan writes them again.
	documents, _ := s.parse(content)
	return storeDocuments(d, documents)
}

func (s seedType) take(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, err := virtshared.Driver(c).FindPoolVolume(ctx, seedKey(d.Id()))
	if err != nil {
		return err
	} else if !libvirt.SameFormat(v.Format, "raw") {
		return fmt.Errorf("%s is a %s disk, and no seed: import it as a libvirt_volume", v.Key, v.Format)
	}
	content, err := virtshared.Driver(c).ReadContent(ctx, v)
	if err != nil {
		return err
	}
	documents, err := s.parse(content)
	if err != nil {
		return fmt.Errorf("%w: import %s as a libvirt_volume", err, v.Key)
	}
	if !strings.Contains(d.Id(), ";") {
		d.SetId(seedID(v.Key))
	}
	documents["pool"], documents["name"] = v.Pool, v.Name
	return storeDocuments(d, documents)
}

func storeDocuments(d *schema.ResourceData, documents map[string]string) (err error) {
	for name, text := range documents {
		err = errors.Join(err, d.Set(name, text))
	}
	return err
}
