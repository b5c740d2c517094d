package image

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"testing"
)

// FuzzMeasureGzip holds that the walk agrees with the standard decoder: on the
// input as a gzip file, and on the input packed at each level.
func FuzzMeasureGzip(f *testing.F) {
	f.Add([]byte("abcabcabcabc"), uint8(3))
	for level := range uint8(12) {
		f.Add(slices.Concat(noise(1, 300), make([]byte, 700), bytes.Repeat(noise(2, 40), 3), []byte("one two one two three two one")), level)
	}
	f.Add(compress("gzip", bytes.Repeat([]byte("abcd"), 4*kib)), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, level uint8) {
		var packed bytes.Buffer
		w := must(gzip.NewWriterLevel(&packed, int(level%12)+gzip.HuffmanOnly))
		w.Name, w.Comment, w.Extra = "disk.raw", "why", []byte("more")
		must(w.Write(data))
		check(t, w.Close())
		for _, file := range [][]byte{data, slices.Concat(packed.Bytes(), packed.Bytes())} {
			got := measureGzip(t.Context(), bytes.NewReader(file), gib)
			r, err := gzip.NewReader(bytes.NewReader(file))
			if err != nil {
				continue
			}
			if want, err := io.Copy(io.Discard, r); err == nil && got != want {
				t.Fatalf("measured %d bytes of %d", got, want)
			}
		}
	})
}
