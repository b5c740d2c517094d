package image

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestDataExtents(t *testing.T) {
	const size = 24*mib + 100
	f := must(os.Create(filepath.Join(t.TempDir(), "disk")))
	defer f.Close()
	check(t, f.Truncate(size))
	if got := must(DataExtents(f, size)); len(got) != 0 {
		t.Errorf("a blank file has extents %v", got)
	}
	must(f.WriteAt(make([]byte, 12*mib), 0)) // zeros that are not a hole
	for _, offset := range []int64{extentBlock - 1, 2 * mib, 10*mib + 600, size - 1} {
		must(f.WriteAt([]byte{1}, offset))
	}
	want := []Extent{{0, 2*mib + extentBlock}, {10 * mib, extentBlock}, {24 * mib, 100}}
	if got := must(DataExtents(f, size)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := must(DataExtents(f, 20*mib)); !slices.Equal(got, want[:2]) {
		t.Errorf("got %v, want %v", got, want[:2])
	}
	if offset := must(f.Seek(0, io.SeekCurrent)); offset != 0 {
		t.Errorf("the file's offset moved to %d", offset)
	}
	_, err := DataExtents(f, size+1)
	wantError(t, err, "truncated")
}

func TestLimitExtentsBridgesTheShortestGaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gaps := rapid.SliceOf(rapid.Int64Range(1, 5)).Draw(t, "gaps")
		limit := rapid.IntRange(1, 8).Draw(t, "limit")
		extents := []Extent{{0, 1}}
		for _, gap := range gaps {
			extents = append(extents, Extent{extents[len(extents)-1].end() + gap, 1})
		}
		want := int64(len(extents))
		for _, gap := range slices.Sorted(slices.Values(gaps))[:max(0, len(extents)-limit)] {
			want += gap
		}
		got := limitExtents(extents, limit)
		var covered int64
		for _, e := range got {
			covered += e.Length
		}
		if len(got) != min(limit, len(extents)) || covered != want {
			t.Fatalf("got %v, covering %d bytes; want %d", got, covered, want)
		}
	})
}

func TestSparseFileKeepsEveryByte(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	rapid.Check(t, func(t *rapid.T) {
		out := sparseFile{file: must(os.Create(path))}
		defer out.file.Close()
		var want []byte
		for _, length := range rapid.SliceOfN(rapid.IntRange(1, 5*holeSize), 0, 6).Draw(t, "writes") {
			p := make([]byte, length)
			for _, at := range rapid.SliceOfN(rapid.IntRange(0, length-1), 0, 3).Draw(t, "data") {
				p[at] = 1
			}
			must(out.Write(p))
			want = append(want, p...)
		}
		if err := out.flush(); err != nil || !bytes.Equal(must(os.ReadFile(path)), want) {
			t.Fatalf("the file differs from what was written (%v)", err)
		}
	})
}
