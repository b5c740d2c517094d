package image

import (
	"fmt"
	"io"
	"os"
	"slices"
)

// Extent is a range of a file.
type Extent struct {
	Offset, Length int64
}

func (e Extent) end() int64 { return e.Offset + e.Length }

const (
	extentBlock = 64 * kib
	// minGap is the shortest run of zeros worth an extra upload call.
	minGap     = 4 * mib
	maxExtents = 1024
)

// DataExtents returns, in order, the parts of f's first size bytes that are
// worth uploading; everything else is zero. Gaps under 4 MiB are bridged, and
// longer ones too if there would be more than 1024 extents. The file's offset
// is the same afterwards.
func DataExtents(f *os.File, size int64) ([]Extent, error) {
	extents, err := scanExtents(f, size)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", f.Name(), err)
	}
	return limitExtents(extents, maxExtents), nil
}

func scanExtents(f *os.File, size int64) (extents []Extent, err error) {
	info, err := f.Stat()
	if err != nil {
		return nil, errUnreadable(err)
	}
	if info.Size() < size {
		return nil, errEndsEarly("the image", size, info.Size())
	}
	position, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, errUnreadable(err)
	}
	defer func() {
		if _, seekErr := f.Seek(position, io.SeekStart); err == nil && seekErr != nil {
			err = errUnreadable(seekErr)
		}
	}()

	buf := make([]byte, extentBlock)
	for offset := int64(0); offset < size; {
		start, end := nextData(f, offset, size)
		if start >= size {
			break
		}
		for offset = start - start%extentBlock; offset < end; offset += extentBlock {
			block := Extent{Offset: offset, Length: min(extentBlock, size-offset)}
			used, err := holdsData(f, buf[:block.Length], offset)
			if err != nil {
				return nil, err
			}
			if used {
				extents = appendExtent(extents, block, minGap)
			}
		}
	}
	return extents, nil
}

// holdsData reads a little first, which settles most blocks that hold data.
func holdsData(f *os.File, buf []byte, offset int64) (bool, error) {
	for _, part := range [][]byte{buf[:min(len(buf), sectorSize)], buf} {
		if err := readAt(f, part, offset); err != nil || !allZero(part) {
			return true, err
		}
	}
	return false, nil
}

// appendExtent joins next to the last extent if less than gap lies between.
func appendExtent(extents []Extent, next Extent, gap int64) []Extent {
	if n := len(extents); n > 0 && next.Offset-extents[n-1].end() < gap {
		extents[n-1].Length = next.end() - extents[n-1].Offset
		return extents
	}
	return append(extents, next)
}

// limitExtents bridges the shortest gaps until limit extents are left.
func limitExtents(extents []Extent, limit int) []Extent {
	excess := len(extents) - limit
	if excess <= 0 {
		return extents
	}
	gaps := make([]int64, len(extents)-1)
	for i := range gaps {
		gaps[i] = extents[i+1].Offset - extents[i].end()
	}
	slices.Sort(gaps)
	longest := gaps[excess-1]
	ties := excess - slices.Index(gaps, longest)

	var fewer []Extent
	for i, e := range extents {
		gap := longest
		if i > 0 && ties > 0 && e.Offset-extents[i-1].end() == longest {
			gap++
			ties--
		}
		fewer = appendExtent(fewer, e, gap)
	}
	return fewer
}
