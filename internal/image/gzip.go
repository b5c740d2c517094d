package image

import (
	"context"
	"io"
	"math/bits"
)

// Deflate's limits: one bit of length and one of distance give at most 258 bytes.
const (
	deflateMaxRatio = 258 * 4
	deflateMaxCode  = 15
)

// measureGzip returns how many bytes a gzip file unpacks to, stopping once that
// exceeds limit. The format states its size only modulo 4 GiB, so this adds up
// the lengths in the deflate stream, which for a run of zeros is many times
// faster than producing it. At damage it stops: the decoder reports that.
func measureGzip(ctx context.Context, r io.Reader, limit int64) int64 {
	w := &deflateWalk{ctx: ctx, r: r, buf: make([]byte, 64*kib), limit: limit}
	for w.gzipHeader() {
		for last := false; !last && w.going(); {
			last = w.take(1) == 1
			w.block()
		}
		w.take(w.held % 8)
		w.skip(8)
	}
	return w.size
}

// deflateWalk reads a stream bit by bit. Once it has stopped, it yields zeros.
type deflateWalk struct {
	ctx         context.Context
	r           io.Reader
	buf, unread []byte
	// word has the next held bits, lowest first.
	word uint64
	held uint

	size, limit        int64
	stopped            bool
	lengths, distances huffman
}

func (w *deflateWalk) going() bool { return !w.stopped && w.size <= w.limit }

func (w *deflateWalk) fill() {
	for ; w.held <= 56; w.held += 8 {
		if len(w.unread) == 0 {
			n, _ := io.ReadFull(w.r, w.buf) // a short read ends the walk
			if w.unread = w.buf[:n]; n == 0 || w.ctx.Err() != nil {
				w.unread = nil
				return
			}
		}
		w.word |= uint64(w.unread[0]) << w.held
		w.unread = w.unread[1:]
	}
}

func (w *deflateWalk) take(n uint) int {
	if w.held < n {
		w.fill()
	}
	if w.stopped = w.stopped || w.held < n; w.stopped {
		return 0
	}
	value := w.word & (1<<n - 1)
	w.word, w.held = w.word>>n, w.held-n
	return int(value)
}

func (w *deflateWalk) skip(bytes int) {
	for ; bytes > 0 && !w.stopped; bytes-- {
		w.take(8)
	}
}

func (w *deflateWalk) gzipHeader() bool {
	const hasCRC, hasExtra, hasName, hasComment = 2, 4, 8, 16
	if w.take(24) != 0x088b1f {
		return false
	}
	flags := w.take(8)
	w.skip(6)
	if flags&hasExtra != 0 {
		w.skip(w.take(16))
	}
	for _, text := range []int{hasName, hasComment} {
		for more := flags&text != 0; more; {
			more = w.take(8) != 0
		}
	}
	if flags&hasCRC != 0 {
		w.skip(2)
	}
	return w.going()
}

func (w *deflateWalk) block() {
	switch w.take(2) {
	case 0: // stored
		w.take(w.held % 8)
		n := w.take(16)
		w.skip(2 + n)
		w.size += int64(n)
	case 1:
		w.useFixedCodes()
		w.symbols()
	case 2:
		w.readCodes()
		w.symbols()
	default:
		w.stopped = true
	}
}

func (w *deflateWalk) useFixedCodes() {
	var widths []uint8
	for _, run := range [][2]uint8{{144, 8}, {112, 9}, {24, 7}, {8, 8}, {32, 5}} {
		for range run[0] {
			widths = append(widths, run[1])
		}
	}
	w.lengths.build(widths[:288])
	w.distances.build(widths[288:])
}

func (w *deflateWalk) readCodes() {
	lengths, distances, given := w.take(5)+257, w.take(5)+1, w.take(4)+4
	widths := make([]uint8, 19)
	for _, symbol := range []int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}[:given] {
		widths[symbol] = uint8(w.take(3))
	}
	w.lengths.build(widths)
	for widths = widths[:0]; len(widths) < lengths+distances; {
		width, times := uint8(0), 1
		switch symbol := w.symbol(&w.lengths); {
		case symbol == 16 && len(widths) > 0:
			width, times = widths[len(widths)-1], 3+w.take(2)
		case symbol == 17:
			times = 3 + w.take(3)
		case symbol == 18:
			times = 11 + w.take(7)
		case symbol < 16:
			width = uint8(symbol)
		default:
			w.stopped = true
		}
		for range times {
			widths = append(widths, width)
		}
	}
	w.lengths.build(widths[:lengths])
	w.distances.build(widths[lengths:])
}

// symbols adds up a block's literals and matches.
func (w *deflateWalk) symbols() {
	const endOfBlock, firstLength, longest = 256, 257, 285
	for w.going() {
		switch symbol := w.symbol(&w.lengths); {
		case w.stopped, symbol == endOfBlock:
			return
		case symbol < endOfBlock:
			w.size++
			continue
		case symbol == longest:
			w.size += 258
		case symbol < firstLength+8:
			w.size += int64(symbol - firstLength + 3)
		default:
			extra := uint(symbol-firstLength)/4 - 1
			w.size += int64(3 + (4+(symbol-firstLength)%4)<<extra + w.take(extra))
		}
		if distance := w.symbol(&w.distances); distance >= 4 {
			w.take(uint(distance)/2 - 1)
		}
	}
}

func (w *deflateWalk) symbol(h *huffman) int {
	if w.held < deflateMaxCode {
		w.fill()
	}
	entry := (*h)[int(w.word)&(len(*h)-1)]
	width := uint(entry & 15)
	if width == 0 || width > w.held {
		w.stopped = true
		return 0
	}
	w.word, w.held = w.word>>width, w.held-width
	return int(entry >> 4)
}

// huffman maps the next bits of a stream to a symbol, shifted left by four, and
// the width of its code.
type huffman []uint16

func (h *huffman) build(widths []uint8) {
	var count, next [deflateMaxCode + 1]int
	var widest uint8
	for _, width := range widths {
		count[width]++
		widest = max(widest, width)
	}
	for width := 2; width <= deflateMaxCode; width++ {
		next[width] = (next[width-1] + count[width-1]) << 1
	}
	*h = append((*h)[:0], make(huffman, 1<<widest)...)
	for symbol, width := range widths {
		if width == 0 {
			continue
		}
		for i := int(bits.Reverse16(uint16(next[width])) >> (16 - width)); i < len(*h); i += 1 << width {
			(*h)[i] = uint16(symbol)<<4 | uint16(width)
		}
		next[width]++
	}
}
