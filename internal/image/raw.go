package image

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
)

const (
	vhdMagic = "conectix"
	gptMagic = "EFI PART"

	mbrTableOffset   = 446
	mbrEntrySize     = 16
	mbrTypeProtected = 0xee
)

// checkRaw compares a raw disk's length with its partition table. A disk
// without one, blank or a bare file system, need only be whole sectors long.
func checkRaw(r io.ReaderAt, size int64, head []byte) error {
	if size >= sectorSize {
		// A fixed-size VHD is a raw disk with a footer.
		footer := make([]byte, len(vhdMagic))
		if err := readAt(r, footer, size-sectorSize); err != nil {
			return err
		}
		if string(footer) == vhdMagic {
			return errConvert("VHD", "vpc")
		}
	}
	if err := checkPartitions(head, size); err != nil {
		return err
	}
	if size%sectorSize != 0 {
		return fmt.Errorf("it is not qcow2, and its %d bytes are not the whole 512-byte sectors of a raw disk, "+
			"so it is truncated or not a disk image; check the source and fetch it again", size)
	}
	return nil
}

func checkPartitions(head []byte, size int64) error {
	if !hasAt(head, sectorSize-2, "\x55\xaa") {
		return nil
	}
	var end int64
	var protective bool
	for i := range 4 {
		entry := head[mbrTableOffset+i*mbrEntrySize:]
		switch status, kind := entry[0], entry[4]; {
		case status&0x7f != 0:
			return nil // a file system's boot code, not a partition table
		case kind == mbrTypeProtected:
			protective = true
		case kind != 0:
			first, count := binary.LittleEndian.Uint32(entry[8:]), binary.LittleEndian.Uint32(entry[12:])
			end = max(end, (int64(first)+int64(count))*sectorSize)
		}
	}
	if end > size {
		return errEndsEarly("its last partition", end, size)
	}
	if protective {
		return checkGPT(head, size)
	}
	return nil
}

// checkGPT relies on the backup header, which follows every partition.
func checkGPT(head []byte, size int64) error {
	const backupField = 32
	for _, sector := range []int{sectorSize, 4 * kib} {
		if !hasAt(head, sector, gptMagic) || len(head) < sector+backupField+8 {
			continue
		}
		backup := binary.LittleEndian.Uint64(head[sector+backupField:])
		if backup >= math.MaxInt64/uint64(sector) {
			return errDamaged("its GPT header describes an impossibly large disk")
		}
		if end := int64(backup+1) * int64(sector); end > size {
			return errEndsEarly("the disk that its GPT describes", end, size)
		}
		return nil
	}
	if size < headSize {
		return errTruncated("it ends before its GPT header")
	}
	return errDamaged("its first sector announces a GPT that is not there")
}
