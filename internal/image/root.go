package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

// purpose is what a file is wanted as.
type purpose bool

const (
	asDisk purpose = false
	asRoot purpose = true
)

const rootExamples = "a Proxmox container template, Ubuntu's -root.tar.xz or a rootfs.tar.xz of linuxcontainers.org"

func isTar(head []byte) bool { return hasAt(head, 257, "ustar") }

func errNoRoot() error {
	return errors.New("it is not a tar archive of a root file system, which a container needs; use one such as " + rootExamples + `, or kind = "vm"`)
}

// refuse recognises, by its first bytes, an uncompressed file that will not do.
func (p purpose) refuse(head []byte) error {
	switch {
	case p == asDisk, len(head) == 0, isWebPage(head):
		return refuseForeign(head)
	case !isTar(head):
		return errNoRoot()
	}
	return nil
}

// inspect identifies an uncompressed file and checks that it is whole.
func (p purpose) inspect(r io.ReaderAt, size int64) (disk, error) {
	if p == asDisk {
		return inspect(r, size)
	}
	head, err := readHead(r, size)
	if err == nil {
		err = p.refuse(head)
	}
	if err == nil {
		_, err = scanRoot(r, size)
	}
	return disk{Format: Tar, FileSize: size, VirtualSize: size}, err
}

// Suits refuses an image of this format for what req asks.
func (req Request) Suits(format Format) error { return about(req, purpose(req.Root).suits(format)) }

func (p purpose) suits(format Format) error {
	switch {
	case p == asRoot && format != Tar:
		return errNoRoot()
	case p == asDisk && format == Tar:
		return errors.New(`it is a container's root archive, not a disk; set kind = "container", or use a cloud image`)
	}
	return nil
}

// Root is what a container's root archive has.
type Root struct {
	CloudInit, SSHServer bool
	// Networking says that it has systemd-networkd, ifupdown or NetworkManager.
	Networking bool
}

// Root lists an image of format Tar.
func (s *Store) Root(img Image) (Root, error) {
	return s.roots.of(img.Path, asRoot, func(f *os.File, size int64) (Root, error) { return scanRoot(f, size) })
}

func scanRoot(r io.ReaderAt, size int64) (Root, error) {
	programs := map[string]bool{}
	content := io.NewSectionReader(r, 0, size)
	for entries := tar.NewReader(content); ; {
		entry, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return judgeRoot(content, programs)
		case errors.Is(err, io.ErrUnexpectedEOF):
			return Root{}, errTruncated("its tar archive stops inside a file")
		case err != nil:
			return Root{}, errDamaged(fmt.Sprintf("its tar archive cannot be read (%v)", err))
		case strings.Contains("/"+entry.Name+"/", "/../"):
			return Root{}, fmt.Errorf("its entry %q leads out of the root; use an archive from a source that you trust", entry.Name)
		}
		switch dir, name := path.Split(strings.TrimPrefix(path.Clean("/"+entry.Name), "/usr")); dir {
		case "/bin/", "/sbin/", "/lib/systemd/":
			programs[name] = true
		}
	}
}

func judgeRoot(content *io.SectionReader, programs map[string]bool) (Root, error) {
	// An archive that was cut between two files lacks only its closing blocks.
	end, _ := content.Seek(0, io.SeekCurrent)
	last := make([]byte, 2*sectorSize)
	if _, err := content.ReadAt(last, end-int64(len(last))); err != nil || len(bytes.Trim(last, "\x00")) > 0 {
		return Root{}, errTruncated("its tar archive has no end")
	}
	if !programs["init"] || !programs["sh"] {
		return Root{}, errors.New("the archive lacks /sbin/init or /bin/sh, so it is no whole system (a Docker image is none); use one such as " + rootExamples)
	}
	return Root{
		CloudInit: programs["cloud-init"], SSHServer: programs["sshd"] || programs["dropbear"],
		Networking: programs["systemd-networkd"] || programs["ifup"] || programs["NetworkManager"],
	}, nil
}
