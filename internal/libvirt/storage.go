package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

const (
	formatQCOW2 = "qcow2"
	formatRaw   = "raw"
	formatDir   = "dir"
	formatTar   = "tar"
	privateMode = "0600"
)

// volumeRef names a volume.
type volumeRef struct {
	Pool string `json:"pool"`
	Name string `json:"name"`
}

func (r volumeRef) String() string { return r.Pool + "/" + r.Name }

func (r volumeRef) isZero() bool { return r == volumeRef{} }

func parseVolumeID(id string) (volumeRef, error) {
	poolName, name, _ := strings.Cut(id, "/")
	if poolName == "" || name == "" {
		return volumeRef{}, fmt.Errorf(`%q is not a volume's id: use the id of a guestform_volume, or "POOL/NAME"`, id)
	}
	return volumeRef{Pool: poolName, Name: name}, nil
}

// volume is a volume as libvirt last probed it.
type volume struct {
	handle   virt.StorageVol
	file     diskFile
	capacity size.Bytes
}

func (v volume) ref() volumeRef { return volumeRef{Pool: v.handle.Pool, Name: v.handle.Name} }

// refresh has libvirt look at a pool's directory again. It cannot while a
// volume is being made there.
func (c *conn) refresh(ctx context.Context, p pool) error {
	var failure error
	ok, err := poll(ctx, 10*time.Minute, func() (bool, error) {
		failure = c.rpc.StoragePoolRefresh(p.handle, 0)
		if failure != nil && strings.Contains(failure.Error(), "asynchronous jobs") {
			return false, nil
		}
		return failure == nil, failure
	})
	if !ok && err == nil {
		return fmt.Errorf("cannot refresh storage pool %q while volumes are being made there; try again once they are: %w", p.name, failure)
	} else if !ok {
		return fmt.Errorf("cannot refresh storage pool %q: %w", p.name, err)
	}
	return nil
}

// listed returns the volume if the pool's last refresh saw it.
func (c *conn) listed(p pool, name string) (virt.StorageVol, bool, error) {
	handle, err := c.rpc.StorageVolLookupByName(p.handle, name)
	if isCode(err, virt.ErrNoStorageVol) {
		return handle, false, nil
	}
	return handle, err == nil, err
}

// lookupVolume gives machine.ErrNotFound only when the pool has just been
// searched. A volume in a stopped or undefined pool cannot be seen, which is not
// the same.
func (c *conn) lookupVolume(ctx context.Context, ref volumeRef) (virt.StorageVol, error) {
	p, err := c.lookupPool(ref.Pool)
	if errors.Is(err, machine.ErrNotFound) {
		err = fmt.Errorf("volume %s cannot be seen because %s has no pool %q: define that again with `virsh pool-define-as`; "+
			"or, if its files are gone for good, let go of what uses them with `guestform state rm ADDRESS`", ref, c.URL(), ref.Pool)
	}
	if err != nil {
		return virt.StorageVol{}, err
	}
	if !p.active {
		return virt.StorageVol{}, fmt.Errorf("volume %s cannot be seen because its pool is stopped: run `virsh pool-start %s`", ref, ref.Pool)
	}
	handle, found, err := c.listed(p, ref.Name)
	if found {
		// The list also outlives a file that was deleted behind libvirt's back.
		if _, _, _, err = c.rpc.StorageVolGetInfo(handle); err == nil {
			return handle, nil
		}
	} else if err != nil {
		return handle, fmt.Errorf("cannot look up volume %s: %w", ref, err)
	}
	if err := c.refresh(ctx, p); err != nil {
		return handle, err
	}
	if handle, found, err = c.listed(p, ref.Name); err == nil && !found {
		err = machine.ErrNotFound
	}
	if err != nil {
		return handle, fmt.Errorf("volume %s: %w", ref, err)
	}
	return handle, nil
}

func (c *conn) openVolume(ctx context.Context, ref volumeRef) (volume, error) {
	handle, err := c.lookupVolume(ctx, ref)
	if err != nil {
		return volume{}, err
	}
	return c.describeVolume(handle)
}

// volumeAt returns the volume with this path, if a running pool has it.
func (c *conn) volumeAt(file string) (volume, bool) {
	handle, err := c.rpc.StorageVolLookupByPath(file)
	if err != nil {
		// The pool may not have looked since the file was made.
		pools, _ := c.listPools()
		if p := poolAt(pools, "", path.Dir(file)); p.active && c.rpc.StoragePoolRefresh(p.handle, 0) == nil {
			handle, err = c.rpc.StorageVolLookupByPath(file)
		}
	}
	if err != nil {
		return volume{}, false
	}
	v, err := c.describeVolume(handle)
	return v, err == nil
}

func (c *conn) describeVolume(handle virt.StorageVol) (volume, error) {
	text, err := c.rpc.StorageVolGetXMLDesc(handle, 0)
	var def libvirtxml.StorageVolume
	if err == nil {
		err = def.Unmarshal(text)
	}
	if err != nil {
		return volume{}, fmt.Errorf("cannot read volume %s/%s: %w", handle.Pool, handle.Name, err)
	}
	v := volume{handle: handle, file: diskFile{format: formatRaw, block: def.Type == "block"}}
	if def.Capacity != nil {
		v.capacity = size.Bytes(def.Capacity.Value)
	}
	if def.Target != nil {
		v.file.path = def.Target.Path
		if f := def.Target.Format; f != nil && f.Type != "iso" && !v.file.block {
			v.file.format = f.Type
		}
	}
	if b := def.BackingStore; b != nil && b.Path != "" {
		v.file.backing = &diskFile{path: b.Path, format: formatRaw}
		if b.Format != nil {
			v.file.backing.format = b.Format.Type
		}
	}
	return v, nil
}

// fileSize returns the length of a volume's file.
func (c *conn) fileSize(handle virt.StorageVol) (int64, error) {
	_, _, physical, err := c.rpc.StorageVolGetInfoFlags(handle, uint32(virt.StorageVolGetPhysical))
	return int64(physical), err
}

// volumeXML describes a sparse volume.
func volumeXML(name, format, mode string, capacity size.Bytes, backing *diskFile) string {
	def := element("volume")
	add(def, "name").SetText(name)
	add(def, "capacity").SetText(fmt.Sprint(int64(capacity)))
	add(def, "allocation").SetText("0")
	target := add(def, "target")
	add(target, "format", "type", format)
	add(add(target, "permissions"), "mode").SetText(mode)
	if format == formatQCOW2 {
		// Older libvirts default to a version of qcow2 that cannot discard.
		add(target, "compat").SetText("1.1")
	}
	if backing != nil {
		store := add(def, "backingStore")
		add(store, "path").SetText(backing.path)
		add(store, "format", "type", backing.format)
	}
	return render(def)
}

// createDisk makes an empty qcow2 disk, or an overlay on backing.
func (c *conn) createDisk(p pool, name string, capacity size.Bytes, backing *diskFile) error {
	if _, err := c.rpc.StorageVolCreateXML(p.handle, volumeXML(name, formatQCOW2, privateMode, capacity, backing), 0); err != nil {
		return fmt.Errorf("cannot create volume %s: %w", p.ref(name), err)
	}
	return nil
}

// copyDisk makes a qcow2 disk that has all of from's data and no backing file.
func (c *conn) copyDisk(ctx context.Context, p pool, name string, from volume) error {
	text := volumeXML(name, formatQCOW2, privateMode, from.capacity, nil)
	if _, err := c.rpc.StorageVolCreateXMLFrom(p.handle, text, from.handle, 0); err != nil {
		return fmt.Errorf("cannot copy %s to %s: %w", from.ref(), p.ref(name), err)
	}
	copied, err := c.openVolume(ctx, p.ref(name))
	if err == nil && copied.capacity < from.capacity {
		err = fmt.Errorf("the copy of %s holds %s, not %s", from.ref(), copied.capacity, from.capacity)
	}
	return err
}

// createFile makes a raw volume that holds data.
func (c *conn) createFile(ctx context.Context, p pool, name string, data []byte) error {
	return c.createFileFrom(ctx, p, name, bytes.NewReader(data), len(data))
}

func (c *conn) createFileFrom(ctx context.Context, p pool, name string, from io.Reader, length int) error {
	handle, err := c.rpc.StorageVolCreateXML(p.handle, volumeXML(name, formatRaw, privateMode, size.Bytes(length), nil), 0)
	if err == nil && length > 0 {
		err = c.streams.upload(ctx, handle, from, 0, int64(length))
	}
	if err != nil {
		return fmt.Errorf("cannot write volume %s: %w", p.ref(name), err)
	}
	return nil
}

// createFileBeside is createFile, and calls makeVolume as the upload ends. After each upload libvirt
// probes every volume of the pool, unless one is being made. A fleet would take quadratic time.
func (c *conn) createFileBeside(ctx context.Context, p pool, name string, data []byte, makeVolume func() error) error {
	sent, written := make(chan struct{}), make(chan error, 1)
	ending := atEnd(sync.OnceFunc(func() { close(sent) }))
	go func() {
		written <- c.createFileFrom(ctx, p, name, io.MultiReader(bytes.NewReader(data), ending), len(data))
	}()
	select {
	case <-sent:
		return cmp.Or(makeVolume(), <-written)
	case err := <-written:
		if err != nil {
			return err
		}
		return makeVolume()
	}
}

// atEnd is an empty reader that tells when it is read.
type atEnd func()

func (tell atEnd) Read([]byte) (int, error) {
	tell()
	return 0, io.EOF
}

// growVolume grows a volume that no running domain has open.
func (c *conn) growVolume(ctx context.Context, ref volumeRef, to size.Bytes) error {
	v, err := c.openVolume(ctx, ref)
	if err != nil || v.capacity >= to {
		return err
	}
	if err := c.rpc.StorageVolResize(v.handle, uint64(to), 0); err != nil {
		return fmt.Errorf("cannot grow volume %s to %s: %w", ref, to, err)
	}
	return nil
}

var stillWritten = regexp.MustCompile(`is still being allocated|is still in use`)

// deleteVolume succeeds if the volume is gone afterwards.
func (c *conn) deleteVolume(ctx context.Context, ref volumeRef) error {
	handle, err := c.lookupVolume(ctx, ref)
	if errors.Is(err, machine.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := c.emptyTree(ctx, handle); err != nil {
		return fmt.Errorf("cannot delete volume %s: %w", ref, err)
	}
	// The daemon finishes a copy even if whoever asked for it has died.
	var failure error
	_, err = poll(ctx, 24*time.Hour, func() (bool, error) {
		failure = c.rpc.StorageVolDelete(handle, 0)
		return failure == nil || !stillWritten.MatchString(failure.Error()), nil
	})
	if err = errors.Join(failure, err); err != nil && !isCode(err, virt.ErrNoStorageVol) {
		return fmt.Errorf("cannot delete volume %s: %w", ref, err)
	}
	return nil
}
