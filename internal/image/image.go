// Package image turns the name of a disk image into a verified file on this
// machine. It knows the catalogue, downloads, checksums, decompression and the
// cache, and nothing about hypervisors.
package image

import (
	"fmt"
	"time"
)

// Format is the layout of a disk image, as read from its bytes.
type Format string

// The formats a machine can boot from.
const (
	QCOW2 Format = "qcow2"
	Raw   Format = "raw"
	// Tar is a container's root file system.
	Tar Format = "tar"
)

// Request names an image.
type Request struct {
	// Source is a catalogue name, an http, https or file URL, a local path, or
	// "sha256:" and the Digest of an image the cache already knows.
	Source string
	// Checksum is optional: "sha256:hex", "sha512:hex", bare hex, or the URL of
	// a checksum file. It covers the bytes as published, before decompression.
	Checksum string
	// Arch is "amd64" or "arm64". Empty means this machine's.
	Arch string
	// Root asks for a container's root archive in place of a disk.
	Root bool
}

// Image is a complete, uncompressed disk image on this machine.
type Image struct {
	// Digest is the lower-case hex SHA-256 of the file at Path.
	Digest string
	Format Format
	// Path must not be written to.
	Path string
	// FileSize is the length of the file, VirtualSize that of the disk in it.
	FileSize, VirtualSize int64
	// Source is the canonical spelling of the source, safe to print.
	Source  string
	Arch    string
	Fetched time.Time

	// InPlace says that Path is the user's own file, not a copy in the cache.
	InPlace bool
	// Superseded says that no source leads to this image any more. Only List
	// and Prune set it.
	Superseded bool
	// Warning says why Fetch settled for a cached image that may be out of date.
	Warning string
}

// The stages that Progress reports. A Fetch skips those it does not need.
const (
	StageDownloading = "downloading"
	StageVerifying   = "verifying"
	StageUnpacking   = "unpacking"
)

// Progress counts the bytes one stage has read. Total is 0 when unknown. Done
// starts again from 0 when a server cannot resume a download.
type Progress struct {
	Stage       string
	Done, Total int64
}

// disk is what an image's bytes say about it.
type disk struct {
	Digest      string `json:"digest"`
	Format      Format `json:"format"`
	FileSize    int64  `json:"file_size"`
	VirtualSize int64  `json:"virtual_size"`
}

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	sectorSize = 512
)

func formatSize(n int64) string {
	switch {
	case n >= gib:
		return fmt.Sprintf("%.5g GiB", float64(n)/gib)
	case n >= mib:
		return fmt.Sprintf("%.5g MiB", float64(n)/mib)
	}
	return fmt.Sprintf("%d bytes", n)
}

func errTooLarge(limit int64) error {
	return fmt.Errorf("it is larger than the limit of %s; convert it to qcow2, which leaves out empty space, or raise %s",
		formatSize(limit), envMaxSize)
}

func errTruncated(evidence string) error {
	return fmt.Errorf("the file is truncated: %s; download or copy it again from a complete original", evidence)
}

func errEndsEarly(part string, end, size int64) error {
	return errTruncated(fmt.Sprintf("%s ends at byte %d, but the file has only %d", part, end, size))
}

func errDamaged(evidence string) error {
	return fmt.Errorf("the file is damaged: %s; download or copy it again from a good original", evidence)
}
