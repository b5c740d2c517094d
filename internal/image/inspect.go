package image

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// headSize covers every signature looked for; an ISO's lies past 32 KiB.
const headSize = 64 * kib

// inspect identifies an uncompressed image and checks that it is whole. It
// leaves the digest empty.
func inspect(r io.ReaderAt, size int64) (disk, error) {
	head, err := readHead(r, size)
	if err != nil {
		return disk{}, err
	}
	if err := refuseForeign(head); err != nil {
		return disk{}, err
	}
	if bytes.HasPrefix(head, []byte(qcow2Magic)) {
		virtualSize, err := checkQCOW2(r, size, head)
		return disk{Format: QCOW2, FileSize: size, VirtualSize: virtualSize}, err
	}
	return disk{Format: Raw, FileSize: size, VirtualSize: size}, checkRaw(r, size, head)
}

func readHead(r io.ReaderAt, size int64) ([]byte, error) {
	head := make([]byte, min(size, headSize))
	return head, readAt(r, head, 0)
}

func readAt(r io.ReaderAt, p []byte, offset int64) error {
	if n, err := r.ReadAt(p, offset); n < len(p) {
		return errUnreadable(err)
	}
	return nil
}

func hasAt(b []byte, offset int, signature string) bool {
	return len(b) >= offset && bytes.HasPrefix(b[offset:], []byte(signature))
}

// refuseForeign recognises, by their first bytes, the files that are most often
// mistaken for a bootable disk.
func refuseForeign(head []byte) error {
	switch {
	case len(head) == 0:
		return errors.New("the file is empty; download or build it again")
	case hasAt(head, 0, qcow2Magic+"\x00\x00\x00\x01"):
		return errConvert("qcow version 1", "qcow")
	case hasAt(head, 0, qcow2Magic):
		return nil // what follows is guest data, which may look like anything
	case hasAt(head, 0, "KDMV"), hasAt(head, 0, "COWD"), hasAt(head, 0, "# Disk DescriptorFile"):
		return errConvert("VMDK", "vmdk")
	case hasAt(head, 0, "vhdxfile"):
		return errConvert("VHDX", "vhdx")
	case hasAt(head, 0, vhdMagic):
		return errConvert("VHD", "vpc")
	case hasAt(head, 64, "\x7f\x10\xda\xbe"):
		return errConvert("VDI", "vdi")
	case hasAt(head, 0, "QED\x00"):
		return errConvert("QED", "qed")
	case isTar(head):
		return fmt.Errorf(`%w; or, for a root file system, set kind = "container"`, errExtract("a tar archive (or an OVA or a Vagrant box)", "tar -xf"))
	case hasAt(head, 0, "PK\x03\x04"):
		return errExtract("a zip archive", "unzip")
	case hasAt(head, 0, "7z\xbc\xaf\x27\x1c"):
		return errExtract("a 7z archive", "7z x")
	case hasAt(head, 0, "BZh") && hasAt(head, 4, "1AY&SY"):
		return errExtract("compressed with bzip2", "bunzip2")
	case hasAt(head, 0, "\x04\x22\x4d\x18"):
		return errExtract("compressed with lz4", "unlz4")
	case hasAt(head, 0x8001, "CD001"), hasAt(head, 0x8001, "BEA01"):
		return errors.New("it is an ISO image, such as an installer, not an installed disk; use the distribution's cloud image (.qcow2 or .img)")
	case hasAt(head, 0, "version https://git-lfs"):
		return errors.New("it is a Git LFS pointer, not the image; run `git lfs pull`")
	case isWebPage(head):
		return errors.New("it is a web page (HTML or XML), probably an error or login page, not a disk image; use the direct download link")
	}
	return nil
}

func isWebPage(head []byte) bool {
	text := bytes.TrimLeft(head, "\ufeff \t\r\n")
	text = bytes.ToLower(text[:min(len(text), 16)])
	for _, start := range []string{"<!doctype", "<html", "<head", "<body", "<?xml", "<!--"} {
		if hasAt(text, 0, start) {
			return true
		}
	}
	return false
}

func errConvert(name, qemuFormat string) error {
	return fmt.Errorf("it is a %s disk, not qcow2 or raw; convert it with `qemu-img convert -f %s -O qcow2 FILE image.qcow2`", name, qemuFormat)
}

func errExtract(what, command string) error {
	return fmt.Errorf("it is %s; extract the disk with `%s FILE` and use that", what, command)
}
