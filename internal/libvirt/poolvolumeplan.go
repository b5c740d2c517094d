package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// VolumeChange is a change to a pool volume, or with a zero ID its creation.
type VolumeChange struct {
	ID        VolumeID
	Was, Want VolumeSpec
	// Open names the arguments of Want that are not known until apply.
	Open []string
	// Imported says that Was does not tell where the content came from.
	Imported bool
}

func (ch VolumeChange) open(arg string) bool { return slices.Contains(ch.Open, arg) }

// VolumePlan is what a VolumeChange takes.
type VolumePlan struct {
	machine.Plan
	Grow, Rewrite bool
}

// PlanPoolVolume checks a change, and changes nothing.
func (d *Driver) PlanPoolVolume(ctx context.Context, ch VolumeChange) (VolumePlan, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return VolumePlan{}, err
	} else if ch.ID == (VolumeID{}) {
		plan, err := c.planNewVolume(ctx, ch)
		return VolumePlan{Plan: plan}, err
	}
	have, err := d.ReadPoolVolume(ctx, ch.ID)
	if err != nil {
		return VolumePlan{}, err
	}
	return c.diffVolume(ctx, ch, have)
}

// planNewVolume passes over a pool, a base or a file that is missing: the same apply may make it.
func (c *conn) planNewVolume(ctx context.Context, ch VolumeChange) (plan machine.Plan, err error) {
	want := ch.Want
	if err := checkVolumeSpec(ch); err != nil {
		return plan, err
	} else if plan.Holder, err = c.volumeHolder(ctx, ch); err != nil {
		return plan, err
	}
	if want.Base.Key != "" {
		if _, _, err := c.backingOf(ctx, want); !errors.Is(err, errNoBase) {
			return plan, err
		}
	}
	if want.Source == "" || want.Seed {
		return plan, nil
	}
	file, opened, err := c.cfg.Images.PeekAsIs(want.Source)
	switch {
	case opened:
		defer file.Close()
		return plan, checkContent(want, file.Format, size.Bytes(file.VirtualSize))
	case err == nil:
	case strings.Contains(want.Source, "://") && !strings.HasPrefix(want.Source, "file://"):
		return plan, &machine.ArgError{Arg: VolumeSource, Err: err}
	default:
		plan.Notef("The source of a volume is not ready", "Volume %q fails unless the apply first makes its source, which is read on this computer: %s.", want.Name, err)
	}
	return plan, nil
}

// volumeHolder returns the error for a name that a create could not take, or nil.
func (c *conn) volumeHolder(ctx context.Context, ch VolumeChange) (*machine.NameTakenError, error) {
	var v PoolVolume
	if p, err := c.lookupPool(ch.Want.Pool); err == nil && p.active && ch.Want.Name != "" {
		if handle, found, _ := c.listed(p, ch.Want.Name); found {
			v, _ = c.describePoolVolume(handle) // the create looks again
		}
	}
	if v.Key == "" {
		return nil, nil
	} else if fate, err := c.judgeLeftover(ctx, v, ch.Want, len(ch.Open) > 0); err != nil || fate != strangers {
		return nil, err
	}
	return c.holderOf(v), nil
}

func (c *conn) holderOf(v PoolVolume) *machine.NameTakenError {
	return &machine.NameTakenError{What: "volume", Name: v.Name, URL: c.URL(), ID: v.Key}
}

// layoutPaths are the details that only a new volume can have otherwise.
func layoutPaths() []string {
	return []string{"target/compat", "target/clusterSize", "target/features", "target/encryption"}
}

func checkVolumeSpec(ch VolumeChange) error {
	want := ch.Want
	backed, filled := want.Base != VolumeID{} || ch.open(VolumeBase), want.hasContent() || ch.open(VolumeSource)
	switch {
	case !ch.open(VolumeName) && (want.Name == "" || strings.Trim(want.Name, ".") == "" || strings.ContainsAny(want.Name, "/\n")):
		return machine.Argf(VolumeName, `%q cannot be a volume's name: use that of a file, without "/"`, want.Name)
	case strings.HasPrefix(want.Name, basePrefix):
		return machine.Argf(VolumeName, "names that start with %q are kept for base images: choose another", basePrefix)
	case want.Size < 0 || want.Size > size.Max:
		return machine.Argf(VolumeSize, "%d bytes is no size for a volume: use up to %s", int64(want.Size), size.Max)
	case want.Base != VolumeID{} && want.hasContent():
		return machine.Argf(VolumeSource, "a volume is either a copy of a source or an overlay on a base: remove one of the two")
	case !backed && !filled && want.Size == 0 && !ch.open(VolumeSize) && want.Restyle == nil:
		return machine.Argf(VolumeSize, "a volume without a source or a base needs a size: give one in bytes, such as 10 * 1024 * 1024 * 1024")
	}
	for _, at := range layoutPaths() {
		if want.hasContent() && detailsOf(want).FindElement(at) != nil {
			return machine.Argf(VolumeDetails, "a copy has the layout of its source, so its %s cannot be chosen: remove that, or use an overlay", path.Base(at))
		}
	}
	return nil
}

// checkContent compares what the files ask for with what a source turns out to be.
func checkContent(want VolumeSpec, format string, holds size.Bytes) error {
	if want.Format != "" && !SameFormat(want.Format, format) {
		return machine.Argf(VolumeFormat, "%s is %s, not %s, and is copied as it is: set the format to %[2]q or leave it out; "+
			"or first unpack the file, or convert it with `qemu-img convert -O %[3]s`", image.Redact(want.Source), format, want.Format)
	} else if want.Size > 0 && want.Size < holds && !want.Seed {
		return machine.Argf(VolumeSize, "the disk in %s has %s, and would not fit in %s: ask for %d bytes or more, or leave the size out",
			image.Redact(want.Source), holds, want.Size, int64(holds))
	}
	return nil
}

func detailsOf(s VolumeSpec) *etree.Element {
	if root, err := xmldoc.Parse(s.Details); err == nil {
		return root
	}
	return element("volume")
}

// diffVolume asks for a replacement only where the volume itself differs from what is wanted.
func (c *conn) diffVolume(ctx context.Context, ch VolumeChange, probed PoolVolume) (plan VolumePlan, _ error) {
	was, want, have := ch.Was, ch.Want, probed.As(ch.Was.Format)
	replace := func(arg string, differs bool) {
		if differs || ch.open(arg) {
			plan.Replace = append(plan.Replace, arg)
		}
	}
	replace(VolumeName, want.Name != have.Name)
	replace(VolumePool, want.Pool != have.Pool)
	replace(VolumeFormat, want.Format != "" && !have.block && !SameFormat(want.Format, have.Format))
	readOtherwise := want.BaseFormat != "" && want.BaseFormat != was.BaseFormat && have.BaseFormat != "" && !SameFormat(want.BaseFormat, have.BaseFormat)
	replace(VolumeBase, readOtherwise || want.Base != was.Base && !c.isBackedBy(ctx, have, want.Base))
	newSource := want.Source != "" && !image.SameSource(was.Source, want.Source)
	untold := ch.Imported && was.Source == ""
	if (want.Seed || ch.open(VolumeSource)) && (was.Seed || untold && c.couldBeSeed(ctx, have)) {
		plan.Rewrite = ch.open(VolumeSource) || newSource || want.Data != nil && (was.Data == nil || !bytes.Equal(was.Data, want.Data))
	} else if !untold {
		replace(VolumeSource, newSource)
	}
	actual, err := xmldoc.Parse(have.XML)
	if err != nil {
		return plan, err
	}
	unmet := func(at string) bool {
		wanted := detailsOf(want).FindElement(at)
		return !meets(detailsOf(was).FindElement(at), wanted) && !meets(actual.FindElement(at), wanted)
	}
	kind := detailsOf(want).SelectAttrValue("type", "")
	replace(VolumeDetails, slices.ContainsFunc(layoutPaths(), unmet) || kind != "" && kind != actual.SelectAttrValue("type", ""))
	switch {
	case len(plan.Replace) > 0:
		return plan, nil
	case unmet("target/permissions"):
		return plan, machine.Argf(VolumePermissions, "libvirt cannot change the permissions of a volume that exists: "+
			"set them on %s with chmod and chown on the host, and apply again", have.Path)
	case want.Size == 0 || have.Holds(want.Size) || want.Seed && (plan.Rewrite || want.Size < have.Size):
		return plan, nil
	case want.Size < have.Size:
		return plan, machine.Argf(VolumeSize, "the volume has %s, and shrinking it to %s would destroy data: ask for %d bytes or more", have.Size, want.Size, int64(have.Size))
	case !have.block && !SameFormat(have.Format, probed.Format):
		return plan, machine.Argf(VolumeSize, "it was made raw, and libvirt now takes what is in it for %s: grow %s with `qemu-img resize -f raw`", probed.Format, have.Path)
	}
	plan.Grow = true
	users, err := c.usersOf(ctx, have)
	if i := slices.IndexFunc(users, func(u VolumeUser) bool { return u.Domain == "" }); i >= 0 {
		return plan, machine.Argf(VolumeSize, "it is the backing file of %s, and must not change: grow that instead", users[i])
	}
	return plan, err
}

// couldBeSeed tells a volume that may be written over from a disk.
func (c *conn) couldBeSeed(ctx context.Context, v PoolVolume) bool {
	users, err := c.usersOf(ctx, v)
	return err == nil && v.Size <= size.MiB && SameFormat(v.Format, formatRaw) && !slices.ContainsFunc(users, func(u VolumeUser) bool { return u.Domain == "" })
}

func (c *conn) isBackedBy(ctx context.Context, v PoolVolume, id VolumeID) bool {
	if id == (VolumeID{}) || v.BasePath == id.Key && id.Key != "" {
		return v.BasePath == id.Key
	}
	base, err := c.findPoolVolume(ctx, id)
	return err == nil && base.Path == v.BasePath
}

var errNoBase = errors.New("no running pool has its base")

// backingOf returns the file that want is an overlay on, and the size of the disk in it if that can be told.
func (c *conn) backingOf(ctx context.Context, want VolumeSpec) (diskFile, size.Bytes, error) {
	base, err := c.findPoolVolume(ctx, want.Base)
	if errors.Is(err, machine.ErrNotFound) && path.IsAbs(want.Base.Key) && want.BaseFormat != "" {
		return diskFile{path: want.Base.Key, format: want.BaseFormat}, 0, nil
	} else if errors.Is(err, machine.ErrNotFound) {
		return diskFile{}, 0, machine.Argf(VolumeBase, "%w %s: name a volume that `virsh vol-list POOL` shows", errNoBase, cmp.Or(want.Base.Key, want.Base.Pool+"/"+want.Base.Name))
	} else if err != nil {
		return diskFile{}, 0, err
	}
	switch {
	case want.BaseFormat != "" && !SameFormat(want.BaseFormat, base.Format) && !base.block:
		err = machine.Argf(VolumeBase, "its base %s is %s, not %s, so the guest would read nonsense: set the base's format to %[2]q", base.ref(), base.Format, want.BaseFormat)
	case want.Size > 0 && want.Size < base.Size:
		err = machine.Argf(VolumeSize, "its base %s has %s, and an overlay of %s would cut the disk short: ask for %d bytes or more", base.ref(), base.Size, want.Size, int64(base.Size))
	default:
		err = c.checkWhole(ctx, base)
	}
	format := cmp.Or(want.BaseFormat, base.Format)
	if format == formatISO {
		format = formatRaw
	}
	return diskFile{path: base.Path, format: format}, base.Size, err
}
