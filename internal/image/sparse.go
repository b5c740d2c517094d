package image

import (
	"bytes"
	"os"
)

// holeSize is the smallest hole that common file systems keep.
const holeSize = 4 * kib

func allZero(p []byte) bool {
	return len(p) == 0 || p[0] == 0 && bytes.Equal(p[1:], p[:len(p)-1])
}

// sparseFile appends to a file in the cache, leaving holes for zeros.
type sparseFile struct {
	file   *os.File
	offset int64
}

func (s *sparseFile) Write(p []byte) (int, error) {
	written := 0 // p[:written] is in the file or is a hole
	writeUpTo := func(end int) error {
		if end == written {
			return nil
		}
		_, err := s.file.WriteAt(p[written:end], s.offset+int64(written))
		return errCacheWrite(err)
	}
	for start := 0; start < len(p); {
		end := min(len(p), start+holeSize-int((s.offset+int64(start))%holeSize))
		if allZero(p[start:end]) {
			if err := writeUpTo(start); err != nil {
				return 0, err
			}
			written = end
		}
		start = end
	}
	if err := writeUpTo(len(p)); err != nil {
		return 0, err
	}
	s.offset += int64(len(p))
	return len(p), nil
}

// flush makes the file end at offset, even in a hole.
func (s *sparseFile) flush() error {
	return errCacheWrite(s.file.Truncate(s.offset))
}
