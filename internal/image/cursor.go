package image

import (
	"encoding/binary"
	"io"
)

// cursor steps through the headers of a compressed file. After a failure it
// keeps the error and yields zeros, so callers check err only where they loop.
type cursor struct {
	r         io.ReaderAt
	pos, size int64
	format    string
	err       error

	// window holds the bytes from windowAt, to save a read for each header.
	window   []byte
	windowAt int64
}

const cursorWindow = 4 * kib

func newCursor(r io.ReaderAt, size int64, format string) *cursor {
	return &cursor{r: r, size: size, format: format, window: make([]byte, 0, cursorWindow)}
}

func (c *cursor) more() bool { return c.err == nil && c.pos < c.size }

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *cursor) skip(n int64) {
	if n > c.size-c.pos {
		c.fail(errStreamEnds(c.format))
		return
	}
	c.pos += n
}

// take returns the next n bytes, at most cursorWindow, valid until the next call.
func (c *cursor) take(n int) []byte {
	start := c.pos
	c.skip(int64(n))
	if c.err == nil && c.pos > c.windowAt+int64(len(c.window)) {
		c.window, c.windowAt = c.window[:min(cursorWindow, c.size-start)], start
		c.err = readAt(c.r, c.window, start)
	}
	if c.err != nil {
		return make([]byte, n)
	}
	return c.window[start-c.windowAt:][:n]
}

func (c *cursor) byte() byte { return c.take(1)[0] }

// little reads a little-endian integer of n bytes, at most 8.
func (c *cursor) little(n int) uint64 {
	var b [8]byte
	copy(b[:], c.take(n))
	return binary.LittleEndian.Uint64(b[:])
}
