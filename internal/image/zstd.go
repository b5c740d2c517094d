package image

import (
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	zstdMagic    = "\x28\xb5\x2f\xfd"
	zstdMaxBlock = 128 * kib
	// zstdDenseBlock is the packed size up to which a block is taken to be full.
	// Encoders cut a block short only where the data varies, which packs larger.
	zstdDenseBlock = kib
)

// isZstdSkippable recognises the metadata frames that pzstd starts with.
func isZstdSkippable(b []byte) bool {
	return len(b) >= 4 && b[0]&0xf0 == 0x50 && string(b[1:4]) == "\x2a\x4d\x18"
}

func openZstd(r io.Reader) (io.ReadCloser, error) {
	// Concurrency 1 keeps reads, and so progress reports, on the caller's goroutine.
	content, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return content.IOReadCloser(), nil
}

// scanZstd walks every frame to its last block. Where a frame declares no size,
// it is estimated from the blocks.
func scanZstd(c *cursor, maxSize int64) error {
	room := uint64(maxSize)
	for c.more() {
		switch magic := c.take(4); {
		case isZstdSkippable(magic):
			c.skip(int64(c.little(4)))
		case string(magic) == zstdMagic:
			size := scanZstdFrame(c, room)
			if size > room {
				return errTooLarge(maxSize)
			}
			room -= size
		default:
			c.fail(errDamaged("other data follows its zstd stream"))
		}
	}
	return c.err
}

// scanZstdFrame returns a frame's size, stopping once that exceeds limit.
func scanZstdFrame(c *cursor, limit uint64) uint64 {
	descriptor := c.byte()
	singleSegment, hasChecksum := descriptor&0x20 != 0, descriptor&0x04 != 0
	sizeLength := [...]int{0, 2, 4, 8}[descriptor>>6]
	var window uint64
	if singleSegment {
		sizeLength = max(sizeLength, 1)
	} else {
		b := c.byte()
		window = uint64(8+b&7) << (b>>3 + 7)
	}
	c.skip([...]int64{0, 1, 2, 4}[descriptor&3]) // dictionary id
	declared := c.little(sizeLength)
	if sizeLength == 2 {
		declared += 256
	}
	if singleSegment {
		window = declared
	}
	if window > maxWindow {
		c.fail(errWindow("zstd", window))
	}

	var counted uint64
	for last := false; !last && c.err == nil && max(declared, counted) <= limit; {
		header := c.little(3)
		size := header >> 3
		last = header&1 != 0
		switch header >> 1 & 3 {
		case 0: // stored
			counted += size
			c.skip(int64(size))
		case 1: // one byte, repeated
			counted += size
			c.skip(1)
		case 2: // compressed
			if sizeLength == 0 && !last && size <= zstdDenseBlock {
				counted += min(window, zstdMaxBlock)
			}
			c.skip(int64(size))
		default:
			c.fail(errDamaged("a zstd block has a malformed header"))
		}
	}
	if hasChecksum {
		c.skip(4)
	}
	return max(declared, counted)
}
