package image

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func inspectBytes(data []byte) (disk, error) {
	return inspect(bytes.NewReader(data), int64(len(data)))
}

// qemuImage runs qemu-img with OUT standing for the file that it returns.
func qemuImage(t testing.TB, command string, inputs ...string) []byte {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out")
	args := strings.Fields(command)
	at := slices.Index(args, "OUT")
	run(t, "qemu-img", slices.Concat(args[:at], inputs, []string{out}, args[at+1:])...)
	return must(os.ReadFile(out))
}

func TestQCOW2IsAcceptedOnlyWhole(t *testing.T) {
	// Text compresses, noise does not, and the size is no multiple of a cluster.
	content := slices.Concat(noise(1, 200*kib), make([]byte, mib), []byte(strings.Repeat(sha512Hex(nil)+"text", 1024)), make([]byte, 512))
	copy(content[len(content)-64:], noise(2, 64))
	raw := writeFile(t, content)
	for _, options := range []string{
		"", "-o compat=0.10", "-o cluster_size=512", "-o cluster_size=2M", "-o extended_l2=on", "-o lazy_refcounts=on",
		"-c", "-c -o compression_type=zstd", "-c -o cluster_size=4096",
	} {
		t.Run(options, func(t *testing.T) {
			data := qemuImage(t, "convert -f raw -O qcow2 "+options+" OUT", raw)
			got, err := inspectBytes(data)
			if want := (disk{Format: QCOW2, FileSize: int64(len(data)), VirtualSize: int64(len(content))}); err != nil || got != want {
				t.Fatalf("got %+v, %v; want %+v", got, err, want)
			}
			// Only the zeros that pad the last cluster may be missing unnoticed.
			needed := len(bytes.TrimRight(data, "\x00"))
			cuts := []int{4, 71, 100, needed - 8}
			for cut := 511; cut < needed-8; cut += needed / 97 {
				cuts = append(cuts, cut)
			}
			for _, cut := range cuts {
				_, err := inspectBytes(data[:cut])
				wantError(t, err, "truncated")
			}
		})
	}
}

func TestBlankDisksAreAccepted(t *testing.T) {
	for command, size := range map[string]int64{
		"create -f qcow2 OUT 10G":                          10 * gib,
		"create -f qcow2 OUT 64T":                          64 * kib * gib,
		"create -f qcow2 -o preallocation=metadata OUT 9M": 9 * mib,
		"create -f raw OUT 512":                            512,
		"create -f raw OUT 1M":                             mib,
	} {
		if got, err := inspectBytes(qemuImage(t, command)); err != nil || got.VirtualSize != size {
			t.Errorf("%s: %+v, %v", command, got, err)
		}
	}
}

func TestUsedQCOW2IsAccepted(t *testing.T) {
	for _, options := range []string{"extended_l2=off", "extended_l2=on"} {
		path := writeFile(t, qemuImage(t, "create -f qcow2 -o "+options+" OUT 2G"))
		run(t, "qemu-io", "-c", "write 0 4k", "-c", "write -z 1M 1M", "-c", "write 1G 512", path)
		run(t, "qemu-img", "snapshot", "-c", "before", path)
		run(t, "qemu-img", "resize", path, "3G")
		run(t, "qemu-io", "-c", "write -c 4M 64k", "-c", "write 2G 512", "-c", "write -c 8M 64k", path)
		if got, err := inspectBytes(must(os.ReadFile(path))); err != nil || got.VirtualSize != 3*gib {
			t.Errorf("%s: %+v, %v", options, got, err)
		}
	}
}

func TestUnusableQEMUImagesAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	for command, want := range map[string]string{
		"create -f vmdk OUT 1M":                             "qemu-img convert -f vmdk",
		"create -f vmdk -o subformat=monolithicFlat OUT 1M": "qemu-img convert -f vmdk",
		"create -f vpc OUT 1M":                              "qemu-img convert -f vpc",
		"create -f vpc -o subformat=fixed OUT 1M":           "qemu-img convert -f vpc",
		"create -f vhdx OUT 1M":                             "qemu-img convert -f vhdx",
		"create -f vdi OUT 1M":                              "qemu-img convert -f vdi",
		"create -f qed OUT 1M":                              "qemu-img convert -f qed",
		"create -f qcow OUT 1M":                             "qemu-img convert -f qcow ",
		"create -f qcow2 -u -b base -F raw OUT 1M":          "backing file",
		"create -f qcow2 -o data_file=data OUT 1M":          "external data file",
		"create -f qcow2 OUT 0":                             "size 0",
		"create -f qcow2 --object secret,id=k,data=x -o encrypt.format=aes,encrypt.key-secret=k OUT 1M": "encrypted",
	} {
		_, err := inspectBytes(qemuImage(t, command))
		wantError(t, err, want)
	}
}

// tinyQCOW2 has five 512-byte clusters: header, refcount table, L1, L2, data.
func tinyQCOW2(change func(*qcow2Header)) []byte {
	h := qcow2Header{
		Magic: binary.BigEndian.Uint32([]byte(qcow2Magic)), Version: 3, ClusterBits: 9, Size: 4 * kib,
		RefcountOffset: 512, RefcountClusters: 1, L1Offset: 1024, L1Entries: 64,
	}
	change(&h)
	data := make([]byte, 5*512)
	must(binary.Encode(data, binary.BigEndian, h))
	binary.BigEndian.PutUint64(data[1024:], 1536)
	binary.BigEndian.PutUint64(data[1536:], 2048)
	return data
}

func TestDamagedQCOW2IsRefused(t *testing.T) {
	for want, change := range map[string]func(*qcow2Header){
		"version 4":               func(h *qcow2Header) { h.Version = 4 },
		"cluster size":            func(h *qcow2Header) { h.ClusterBits = 60 },
		"larger than QEMU allows": func(h *qcow2Header) { h.L1Entries = 1 << 31 },
		"too small for the disk":  func(h *qcow2Header) { h.Size = 1 << 63 },
		"impossible offset":       func(h *qcow2Header) { h.L1Offset = 1<<64 - 8 },
		"qemu-img check":          func(h *qcow2Header) { h.Features = qcow2Corrupt },
		"does not know":           func(h *qcow2Header) { h.Features = 1 << 5 },
		"snapshot table":          func(h *qcow2Header) { h.Snapshots, h.SnapshotsOffset = 1, mib },
	} {
		_, err := inspectBytes(tinyQCOW2(change))
		wantError(t, err, want)
	}
	data := tinyQCOW2(func(h *qcow2Header) { h.Features = qcow2Dirty })
	_, err := inspectBytes(data)
	check(t, err)
	copy(data[1024:], bytes.Repeat(data[1024:1032], 64))
	_, err = inspectBytes(data)
	wantError(t, err, "overlap")
}

func withAt(data []byte, offset int, text string) []byte {
	copy(data[offset:], text)
	return data
}

func TestOtherFilesAreRefused(t *testing.T) {
	blank := func() []byte { return make([]byte, 64*kib) }
	for want, data := range map[string][]byte{
		"is empty":         nil,
		"web page":         withAt(blank(), 0, "\ufeff\n<!DOCTYPE html>"),
		"direct download":  []byte(`<?xml version="1.0"?><Error>AccessDenied</Error>`),
		"cloud image":      withAt(blank(), 0x8001, "CD001"),
		"tar -xf":          withAt(blank(), 257, "ustar"),
		"unzip":            withAt(blank(), 0, "PK\x03\x04"),
		"bunzip2":          withAt(blank(), 0, "BZh91AY&SY"),
		"git lfs pull":     []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a disk image": []byte("Not Found\n"),
	} {
		_, err := inspectBytes(data)
		wantError(t, err, want)
	}
}

// partitioned returns a disk of size bytes with one MBR entry that fills it.
func partitioned(size int, kind byte) []byte {
	data := withAt(make([]byte, size), 510, "\x55\xaa")
	data[mbrTableOffset+4] = kind
	binary.LittleEndian.PutUint32(data[mbrTableOffset+8:], 1)
	binary.LittleEndian.PutUint32(data[mbrTableOffset+12:], uint32(size/512-1))
	return data
}

func withGPT(size, sector int) []byte {
	data := withAt(partitioned(size, mbrTypeProtected), sector, gptMagic)
	binary.LittleEndian.PutUint64(data[sector+32:], uint64(size/sector-1))
	return data
}

func TestRawDiskIsAcceptedOnlyWhole(t *testing.T) {
	for name, build := range map[string]func(*testing.T) []byte{
		"MBR":                 func(*testing.T) []byte { return partitioned(mib, 0x83) },
		"GPT of 4096 sectors": func(*testing.T) []byte { return withGPT(mib, 4096) },
		"GPT by sgdisk": func(t *testing.T) []byte {
			path := writeFile(t, make([]byte, 4*mib))
			run(t, "sgdisk", "--new=1:0:+1M", path)
			return must(os.ReadFile(path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			data := build(t)
			for _, whole := range [][]byte{data, slices.Concat(data, make([]byte, mib))} {
				if got, err := inspectBytes(whole); err != nil || got.Format != Raw {
					t.Errorf("%d bytes: %+v, %v", len(whole), got, err)
				}
			}
			for _, cut := range []int{512, len(data) / 2, len(data) - 512, len(data) - 1} {
				_, err := inspectBytes(data[:cut])
				wantError(t, err, "truncated")
			}
		})
	}
}

func FuzzInspect(f *testing.F) {
	f.Add(tinyQCOW2(func(*qcow2Header) {}))
	f.Add(tinyQCOW2(func(h *qcow2Header) { h.Features = qcow2ExtendedL2 }))
	f.Add(withAt(tinyQCOW2(func(*qcow2Header) {}), 1536, "\x60"))
	f.Add(partitioned(2*kib, 0x83))
	f.Add(withGPT(2*kib, 512))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := inspectBytes(data)
		if err != nil && strings.Contains(err.Error(), "cannot read") {
			t.Fatalf("read outside the file: %v", err)
		}
		if err == nil && (got.VirtualSize <= 0 || got.FileSize != int64(len(data))) {
			t.Fatalf("accepted %+v", got)
		}
	})
}
