package image

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

const (
	xzMagic       = "\xfd7zXZ\x00"
	xzFooterMagic = "YZ"
	xzFilterLZMA2 = 0x21

	// The decoder clears a new dictionary for each block, even an empty one. Together
	// they may take xzDictionaryBase, and xzDictionaryRatio times the unpacked size.
	xzDictionaryBase  = 8 * gib
	xzDictionaryRatio = 128
)

func openXZ(r io.Reader) (io.ReadCloser, error) {
	// The decoder grows the dictionary to what each block declares.
	content, err := xz.ReaderConfig{DictCap: lzma.MinDictCap}.NewReader(r)
	return io.NopCloser(content), err
}

// scanXZ walks every stream to its footer. The decoder alone would allocate any
// dictionary asked for, and takes a file cut between two blocks for a whole one.
func scanXZ(c *cursor, maxSize int64) error {
	var unpacked, dictionaries int64
	for c.more() {
		start := string(c.take(4))
		if start == "\x00\x00\x00\x00" {
			continue // padding between streams
		}
		header := c.take(8)
		if start+string(header[:2]) != xzMagic {
			c.fail(errDamaged("other data follows its xz stream"))
		}
		var checkSize int64
		if check := header[3] & 0x0f; check > 0 {
			checkSize = 4 << ((check - 1) / 3)
		}
		// A zero where a block's header size belongs starts the index.
		for headerSize := c.byte(); headerSize != 0; headerSize = c.byte() {
			dictionaries += scanXZBlockHeader(c, c.take(4*int(headerSize)+3))
			if unpacked += scanLZMA2(c, maxSize-unpacked); unpacked > maxSize {
				return errTooLarge(maxSize)
			}
			if (dictionaries-xzDictionaryBase)/xzDictionaryRatio > unpacked {
				c.fail(fmt.Errorf("its xz blocks are so small that their dictionaries pass the limit of %s and %d times the data; "+
					"decompress it with xz and use the result", formatSize(xzDictionaryBase), xzDictionaryRatio))
			}
			c.skip(-c.pos&3 + checkSize)
		}
		for records := xzNumber(c); records > 0 && c.err == nil; records-- {
			xzNumber(c)
			xzNumber(c)
		}
		c.skip(-c.pos&3 + 4)
		if footer := c.take(12); string(footer[10:]) != xzFooterMagic {
			c.fail(errDamaged("its xz stream has no footer"))
		}
	}
	return c.err
}

// scanXZBlockHeader takes the header without its first byte, the size. It returns
// the size of the block's dictionary.
func scanXZBlockHeader(c *cursor, header []byte) int64 {
	flags, rest := header[0], header[1:]
	for _, present := range []byte{flags & 0x40, flags & 0x80} {
		if present != 0 {
			_, n := binary.Uvarint(rest)
			rest = rest[max(n, 0):]
		}
	}
	switch {
	case flags&0x03 != 0:
		c.fail(errors.New("it is compressed with an xz filter other than LZMA2; decompress it with xz and use the result"))
	case len(rest) < 3 || rest[0] != xzFilterLZMA2 || rest[2] > 40:
		c.fail(errDamaged("an xz block has a malformed header"))
	default:
		dictionary := uint64(2|rest[2]&1) << (rest[2]/2 + 11)
		if dictionary > maxWindow {
			c.fail(errWindow("xz", dictionary))
		}
		return int64(dictionary)
	}
	return 0
}

// scanLZMA2 adds up a block's chunks, stopping once they exceed limit.
func scanLZMA2(c *cursor, limit int64) (unpacked int64) {
	length := func() int64 { return int64(binary.BigEndian.Uint16(c.take(2))) + 1 }
	for unpacked <= limit {
		switch control := c.byte(); {
		case control == 0:
			return unpacked
		case control <= 2: // stored
			n := length()
			unpacked += n
			c.skip(n)
		case control >= 0x80:
			unpacked += int64(control&0x1f)<<16 + length()
			packed := length()
			if control >= 0xc0 {
				packed++ // new properties
			}
			c.skip(packed)
		default:
			c.fail(errDamaged("an xz block has a malformed chunk"))
		}
	}
	return unpacked
}

func xzNumber(c *cursor) (n uint64) {
	for shift := 0; shift < 63; shift += 7 {
		b := c.byte()
		n |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
	c.fail(errDamaged("its xz index is malformed"))
	return 0
}
