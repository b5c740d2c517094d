package libvirt08

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
)

// The serial numbers that tell the seeds from the disks.
const (
	cloudInitSerial = "cloudinit"
	ignitionSerial  = "ignition"
)

// site is the host as one operation on a domain sees it.
type site struct {
	driver *libvirt.Driver
	// attached are the drives that the domain has now.
	attached []drive
	// foreign names those of them that are not among its disks.
	foreign []string
	// asAttached has each disk rendered as the domain has it, in whatever order.
	asAttached bool
	volumes    map[string]libvirt.Attachable
	networks   map[string]libvirt.DefinedNetwork
}

// drive is a <disk> of a definition.
type drive struct {
	// source is a path or a URL, or "" for an empty drive.
	source                         string
	kind, device, dev, bus, format string
	serial, wwn                    string
}

func newSite(driver *libvirt.Driver) *site {
	return &site{driver: driver, volumes: map[string]libvirt.Attachable{}, networks: map[string]libvirt.DefinedNetwork{}}
}

// volume finds a volume by its key. One that is not there has no pool, and its key for a path.
func (s *site) volume(ctx context.Context, key string) (libvirt.Attachable, error) {
	v, known := s.volumes[key]
	if !known && key != "" {
		var err error
		if v, err = s.driver.Attachable(ctx, key); errors.Is(err, machine.ErrNotFound) {
			v.Path = key
		} else if err != nil {
			return v, err
		}
		s.volumes[key] = v
	}
	return v, nil
}

// sourceOf returns a disk's path or URL.
func (s *site) sourceOf(ctx context.Context, k disk) (string, error) {
	if u, err := url.Parse(k.URL); err == nil && k.VolumeID == "" && k.URL != "" {
		return networkSource(u.Scheme, u.Hostname(), u.Port(), u.Path), nil
	}
	v, err := s.volume(ctx, k.VolumeID)
	return cmp.Or(v.Path, k.File, k.BlockDevice), err
}

// networkSource leaves out the port that libvirt fills in.
func networkSource(protocol, host, port, name string) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if port != "" && port != map[string]string{"http": "80", "https": "443", "ftp": "21", "ftps": "990", "tftp": "69", "nbd": "10809", "iscsi": "3260"}[protocol] {
		host += ":" + port
	}
	return protocol + "://" + host + "/" + strings.TrimPrefix(name, "/")
}

func driveName(prefix string, index int) string {
	if index >= 26 {
		prefix = driveName(prefix, index/26-1)
	}
	return prefix + string(rune('a'+index%26))
}

// indexOfDrive undoes driveName.
func indexOfDrive(dev string) int {
	index := 0
	for _, letter := range dev[min(2, len(dev)):] {
		index = index*26 + int(letter-'a') + 1
	}
	return index - 1
}

func fileSource(path string) *libvirtxml.DomainDiskSource {
	return &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}}
}

func newDrive(device, dev, bus string, source *libvirtxml.DomainDiskSource) libvirtxml.DomainDisk {
	return libvirtxml.DomainDisk{
		Device: device, Source: source, Target: &libvirtxml.DomainDiskTarget{Dev: dev, Bus: bus}, Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: "raw"},
	}
}

// drives returns the disks, and then the seeds.
func (s *site) drives(ctx context.Context, d domain, arch string) ([]libvirtxml.DomainDisk, error) {
	drives, sources := make([]libvirtxml.DomainDisk, len(d.Disks)), make([]string, len(d.Disks))
	var scsi, discs int
	for i, k := range d.Disks {
		var err error
		if drives[i], err = s.drive(ctx, k); err != nil {
			return nil, &machine.ArgError{Arg: fmt.Sprint("disk.", i), Err: err}
		} else if sources[i], err = s.sourceOf(ctx, k); err != nil {
			return nil, err
		}
		switch target := drives[i].Target; {
		case drives[i].Device == "cdrom":
			target.Dev, target.Bus = driveName("hd", discs), "ide"
			discs++
		case k.SCSI:
			target.Dev, target.Bus, drives[i].WWN = driveName("sd", scsi), "scsi", k.WWN
			scsi++
		default:
			target.Dev = driveName("vd", i)
		}
	}
	if d.Ignition != "" && !hasFirmwareConfig(arch) {
		seed := newDrive("disk", driveName("vd", max(1, len(drives))), "virtio", fileSource(seedKey(d.Ignition)))
		seed.Serial, seed.ReadOnly = ignitionSerial, &libvirtxml.DomainDiskReadOnly{}
		drives, sources = append(drives, seed), append(sources, seedKey(d.Ignition))
	}
	s.keepFormats(drives, sources)
	// A stylesheet may pick a disk by the name that its place gives it.
	if only(d.XML).XSLT == "" {
		s.keepTargets(drives, sources)
	}
	if d.CloudInit != "" {
		v, err := s.volume(ctx, seedKey(d.CloudInit))
		if err != nil {
			return nil, err
		}
		seed := newDrive("cdrom", "hdd", "ide", fileSource(v.Path))
		seed.Serial = cloudInitSerial
		if i := slices.IndexFunc(s.attached, func(a drive) bool { return a.serial == cloudInitSerial }); i >= 0 && only(d.XML).XSLT == "" && s.attached[i].bus == "sata" {
			seed.Target.Dev, seed.Target.Bus = s.attached[i].dev, "sata"
		}
		drives = append(drives, seed)
	}
	return drives, nil
}

// drive returns k's element, but for its name.
func (s *site) drive(ctx context.Context, k disk) (libvirtxml.DomainDisk, error) {
	e, name := newDrive("disk", "", "virtio", fileSource(k.File)), k.File
	switch {
	case k.VolumeID != "":
		v, err := s.volume(ctx, k.VolumeID)
		if e.Source, e.Driver.Type = fileSource(v.Path), cmp.Or(v.Format, "raw"); v.Pool != "" {
			e.Source = &libvirtxml.DomainDiskSource{Volume: &libvirtxml.DomainDiskSourceVolume{Pool: v.Pool, Volume: v.Name}}
		}
		return e, err
	case k.URL != "":
		u, err := url.Parse(k.URL)
		if err != nil || u.Hostname() == "" || u.User != nil || u.RawQuery != "" {
			return e, errors.New("a disk's url takes a protocol, a host and a path, and no login or query: write it like http://host/disk.iso")
		}
		name, e.Source = u.Path, &libvirtxml.DomainDiskSource{Network: &libvirtxml.DomainDiskSourceNetwork{
			Protocol: u.Scheme, Name: u.Path, Hosts: []libvirtxml.DomainDiskSourceHost{{Name: u.Hostname(), Port: u.Port()}},
		}}
	case k.File == "" && k.BlockDevice != "":
		e.Source = &libvirtxml.DomainDiskSource{Block: &libvirtxml.DomainDiskSourceBlock{Dev: k.BlockDevice}}
	}
	if strings.HasSuffix(name, ".iso") {
		e.Device = "cdrom"
	} else if strings.HasSuffix(name, ".qcow2") {
		e.Driver.Type = "qcow2"
	}
	return e, nil
}

func (s *site) holding(source string) (drive, bool) {
	if i := slices.IndexFunc(s.attached, func(a drive) bool { return a.source == source }); i >= 0 && source != "" {
		return s.attached[i], true
	}
	return drive{}, false
}

// keepFormats leaves a raw disk raw. libvirt guesses a volume's format from its first
// bytes, and a guest that wrote a qcow2 header there could name any of the host's files in it.
func (s *site) keepFormats(drives []libvirtxml.DomainDisk, sources []string) {
	for i, e := range drives {
		if now, found := s.holding(sources[i]); found && now.format != "" && (s.asAttached || now.format == "raw" || e.Source.Volume == nil) {
			e.Driver.Type = now.format
		}
	}
}

// keepTargets leaves each disk where it is, so that taking one out shifts no other. It
// does nothing if the disks would then not be in the order of their blocks.
func (s *site) keepTargets(drives []libvirtxml.DomainDisk, sources []string) {
	placed, last := slices.Clone(drives), map[string]int{}
	for i, e := range drives {
		target := *e.Target
		if now, found := s.holding(sources[i]); found && len(now.dev) > 2 && (now.bus == "scsi") == (target.Bus == "scsi") {
			target.Dev, target.Bus, placed[i].Device = now.dev, now.bus, now.device
		} else {
			prefix := target.Dev[:2]
			index := max(indexOfDrive(target.Dev), last[prefix])
			for slices.Contains(s.foreign, driveName(prefix, index)) {
				index++
			}
			target.Dev = driveName(prefix, index)
		}
		if indexOfDrive(target.Dev) < last[target.Dev[:2]] && !s.asAttached {
			return
		}
		placed[i].Target, last[target.Dev[:2]] = &target, indexOfDrive(target.Dev)+1
	}
	copy(drives, placed)
}
