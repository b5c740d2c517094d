package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/klauspost/compress/flate"

	bytesize "github.com/guestform/guestform/internal/size"
)

const qcow2Magic = "QFI\xfb"

// Incompatible feature bits.
const (
	qcow2Dirty = 1 << iota
	qcow2Corrupt
	qcow2ExternalData
	qcow2Zstd
	qcow2ExtendedL2
	qcow2KnownFeatures = 1<<iota - 1
)

const (
	qcow2V2HeaderSize = 72
	qcow2V3HeaderSize = 104

	qcow2OffsetMask = 0x00ff_ffff_ffff_fe00
	qcow2Compressed = 1 << 62
	qcow2ReadsZero  = 1

	// QEMU opens no image with larger tables.
	qcow2MaxL1Size       = 32 * mib
	qcow2MaxRefcountSize = 8 * mib
	// qcow2MaxDiskSize is the largest disk that a machine can be given.
	qcow2MaxDiskSize = uint64(bytesize.Max)
)

// qcow2Header is the header as stored, through the first field of version 3.
type qcow2Header struct {
	Magic, Version   uint32
	BackingOffset    uint64
	BackingSize      uint32
	ClusterBits      uint32
	Size             uint64
	Encryption       uint32
	L1Entries        uint32
	L1Offset         uint64
	RefcountOffset   uint64
	RefcountClusters uint32
	Snapshots        uint32
	SnapshotsOffset  uint64
	Features         uint64
}

func parseQCOW2Header(head []byte) (qcow2Header, error) {
	var h qcow2Header
	padded := make([]byte, qcow2V3HeaderSize)
	copy(padded, head)
	if _, err := binary.Decode(padded, binary.BigEndian, &h); err != nil {
		return h, err
	}
	if h.Version == 2 {
		h.Features = 0
	}
	const flatten = "`qemu-img convert -O qcow2 FILE image.qcow2`"
	switch {
	case len(head) < qcow2V2HeaderSize, h.Version == 3 && len(head) < qcow2V3HeaderSize:
		return h, errTruncated("it ends inside its qcow2 header")
	case h.Version != 2 && h.Version != 3:
		return h, errDamaged(fmt.Sprintf("it claims qcow2 version %d", h.Version))
	case h.BackingOffset != 0:
		return h, errors.New("it is a qcow2 overlay that depends on a backing file; merge the two with " + flatten)
	case h.Features&qcow2ExternalData != 0:
		return h, errors.New("it is a qcow2 image that keeps its data in an external data file; merge the two with " + flatten)
	case h.Encryption != 0:
		return h, errors.New("it is an encrypted qcow2 image; decrypt it with `qemu-img convert --object secret,id=key,file=KEYFILE " +
			"--image-opts driver=qcow2,file.filename=FILE,encrypt.key-secret=key -O qcow2 image.qcow2`")
	case h.Features&qcow2Corrupt != 0:
		return h, errors.New("QEMU has marked this qcow2 image as corrupt; repair it with `qemu-img check -r all FILE`")
	case h.Features&^qcow2KnownFeatures != 0:
		return h, errors.New("it uses qcow2 features that guestform does not know; rewrite it with " + flatten)
	case h.ClusterBits < 9 || h.ClusterBits > 21:
		return h, errDamaged("its qcow2 cluster size is impossible")
	case h.Size == 0:
		return h, errors.New("it is a qcow2 image of size 0; build it again with a size")
	case uint64(h.L1Entries)*8 > qcow2MaxL1Size, uint64(h.RefcountClusters)<<h.ClusterBits > qcow2MaxRefcountSize:
		return h, errDamaged(fmt.Sprintf("its qcow2 tables are larger than QEMU allows (%s for L1, %s for refcounts)",
			formatSize(qcow2MaxL1Size), formatSize(qcow2MaxRefcountSize)))
	case h.Size > uint64(h.L1Entries)*h.l2Span():
		return h, errDamaged("its qcow2 L1 table is too small for the disk")
	case h.Size > qcow2MaxDiskSize:
		return h, fmt.Errorf("the disk in it is larger than the limit of %s; build it again with a smaller size", bytesize.Max)
	}
	return h, nil
}

func (h qcow2Header) clusterSize() uint64 { return 1 << h.ClusterBits }

func (h qcow2Header) l2EntrySize() uint64 {
	if h.Features&qcow2ExtendedL2 != 0 {
		return 16
	}
	return 8
}

// l2Span is how much of the disk one L2 table maps.
func (h qcow2Header) l2Span() uint64 {
	return h.clusterSize() / h.l2EntrySize() * h.clusterSize()
}

// qcow2Walk checks that everything the tables point at lies inside the file.
type qcow2Walk struct {
	qcow2Header
	r        io.ReaderAt
	fileSize uint64
	// lastCompressed is the offset of the last compressed cluster whose stated
	// length, which is rounded up to sectors, overruns the file.
	lastCompressed uint64
}

// checkQCOW2 returns the size of the disk in a whole, self-contained image.
func checkQCOW2(r io.ReaderAt, size int64, head []byte) (int64, error) {
	header, err := parseQCOW2Header(head)
	if err != nil {
		return 0, err
	}
	w := qcow2Walk{qcow2Header: header, r: r, fileSize: uint64(size)}
	for _, check := range []func() error{w.checkRefcounts, w.checkSnapshots, w.checkL1, w.checkLastCompressed} {
		if err := check(); err != nil {
			return 0, err
		}
	}
	return int64(header.Size), nil
}

func (w *qcow2Walk) require(part string, offset, length uint64) error {
	if offset > qcow2OffsetMask {
		return errDamaged(part + " lies at an impossible offset")
	}
	if offset+length > w.fileSize {
		return errEndsEarly(part, int64(offset+length), int64(w.fileSize))
	}
	return nil
}

// eachEntry visits the entries of a table of 64-bit words that are not zero.
func (w *qcow2Walk) eachEntry(part string, offset, length uint64, visit func(index, entry uint64) error) error {
	if err := w.require(part, offset, length); err != nil {
		return err
	}
	buf := make([]byte, min(length, 64*kib))
	for done := uint64(0); done < length; done += uint64(len(buf)) {
		chunk := buf[:min(uint64(len(buf)), length-done)]
		if err := readAt(w.r, chunk, int64(offset+done)); err != nil {
			return err
		}
		for i := 0; i < len(chunk); i += 8 {
			if entry := binary.BigEndian.Uint64(chunk[i:]); entry != 0 {
				if err := visit((done+uint64(i))/8, entry); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (w *qcow2Walk) checkRefcounts() error {
	length := uint64(w.RefcountClusters) * w.clusterSize()
	return w.eachEntry("its qcow2 refcount table", w.RefcountOffset, length, func(_, entry uint64) error {
		return w.require("a qcow2 refcount block", entry&^(sectorSize-1), w.clusterSize())
	})
}

func (w *qcow2Walk) checkSnapshots() error {
	const leastEntrySize = 40
	if w.Snapshots == 0 {
		return nil
	}
	return w.require("its qcow2 snapshot table", w.SnapshotsOffset, uint64(w.Snapshots)*leastEntrySize)
}

func (w *qcow2Walk) checkL1() error {
	table := make([]byte, w.clusterSize())
	var tables uint64
	return w.eachEntry("its qcow2 L1 table", w.L1Offset, uint64(w.L1Entries)*8, func(index, entry uint64) error {
		offset := entry & qcow2OffsetMask
		if offset == 0 {
			return nil
		}
		if err := w.require("a qcow2 L2 table", offset, w.clusterSize()); err != nil {
			return err
		}
		// This also keeps the walk from reading more than the file's length.
		if tables++; tables > w.fileSize/w.clusterSize() {
			return errDamaged("its qcow2 L2 tables overlap")
		}
		if err := readAt(w.r, table, int64(offset)); err != nil {
			return err
		}
		return w.checkL2(table, index*w.l2Span())
	})
}

// checkL2 checks the clusters that hold the disk from position on.
func (w *qcow2Walk) checkL2(table []byte, position uint64) error {
	for ; len(table) > 0 && position < w.Size; table, position = table[w.l2EntrySize():], position+w.clusterSize() {
		entry := binary.BigEndian.Uint64(table)
		if entry&qcow2Compressed != 0 {
			if err := w.checkCompressed(entry); err != nil {
				return err
			}
			continue
		}
		used := w.clusterSize()
		if w.Features&qcow2ExtendedL2 != 0 {
			allocated := binary.BigEndian.Uint32(table[12:])
			used = used / 32 * uint64(bits.Len32(allocated))
		} else if entry&qcow2ReadsZero != 0 {
			used = 0
		}
		if offset := entry & qcow2OffsetMask; offset != 0 && used != 0 {
			if err := w.require("a qcow2 data cluster", offset, min(used, w.Size-position)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *qcow2Walk) checkCompressed(entry uint64) error {
	offsetBits := 62 - (w.ClusterBits - 8)
	offset := entry & (1<<offsetBits - 1)
	moreSectors := entry & (qcow2Compressed - 1) >> offsetBits
	if end := offset&^(sectorSize-1) + (moreSectors+1)*sectorSize; end > w.fileSize {
		w.lastCompressed = max(w.lastCompressed, offset)
	}
	return w.require("a compressed qcow2 cluster", offset, 1)
}

// checkLastCompressed decompresses the one cluster whose true end the tables
// leave in doubt.
func (w *qcow2Walk) checkLastCompressed() error {
	if w.lastCompressed == 0 {
		return nil
	}
	packed := make([]byte, w.fileSize-w.lastCompressed)
	if err := readAt(w.r, packed, int64(w.lastCompressed)); err != nil {
		return err
	}
	open := func(r io.Reader) (io.ReadCloser, error) { return flate.NewReader(r), nil }
	if w.Features&qcow2Zstd != 0 {
		open = openZstd
	}
	content, err := open(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	defer content.Close()
	if _, err := io.CopyN(io.Discard, content, int64(w.clusterSize())); err != nil {
		return errTruncated("it ends inside a compressed qcow2 cluster")
	}
	return nil
}
