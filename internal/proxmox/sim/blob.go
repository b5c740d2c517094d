package sim

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"io"
	"strings"
)

// keepLimit is how much of a file is kept in memory.
const keepLimit = 8 * mib

// blob is the content of a file. It never changes, so copies share it.
type blob struct {
	// head is all of it, or the first keepLimit bytes of what came over HTTP.
	head []byte
	// padding counts the zeros at the end of head that are left out, as most of a seed is.
	padding int
	size    int64
	// virtual is the size of the disk in a qcow2 file, and 0 for any other.
	virtual int64
	// sums holds the checksum that was computed on arrival, by algorithm.
	sums map[string]string
	// invented content has any checksum that is asked for.
	invented bool
}

func newHash(algorithm string) hash.Hash {
	switch algorithm {
	case "md5":
		return md5.New()
	case "sha1":
		return sha1.New()
	case "sha224":
		return sha256.New224()
	case "sha384":
		return sha512.New384()
	case "sha512":
		return sha512.New()
	}
	return sha256.New()
}

func readBlob(from io.Reader, algorithm string) (*blob, error) {
	sum := newHash(algorithm)
	head, err := io.ReadAll(io.TeeReader(io.LimitReader(from, keepLimit), sum))
	if err != nil {
		return nil, err
	}
	rest, err := io.Copy(sum, from)
	if err != nil {
		return nil, err
	}
	kept := bytes.Clone(bytes.TrimRight(head, "\x00"))
	return &blob{
		head: kept, padding: len(head) - len(kept), size: int64(len(head)) + rest, virtual: qcow2Size(head),
		sums: map[string]string{algorithm: hex.EncodeToString(sum.Sum(nil))},
	}, nil
}

// start returns a copy of head, with its padding.
func (b *blob) start() []byte { return append(bytes.Clone(b.head), make([]byte, b.padding)...) }

func blobOf(data []byte) *blob {
	return &blob{head: bytes.Clone(data), size: int64(len(data)), virtual: qcow2Size(data)}
}

func qcow2Size(head []byte) int64 {
	if len(head) < 32 || !bytes.HasPrefix(head, []byte("QFI\xfb")) {
		return 0
	}
	return int64(binary.BigEndian.Uint64(head[24:]) & (1<<62 - 1))
}

func inventBlob() *blob { return &blob{size: 300 * mib, virtual: 2 * gib, invented: true} }

// verify compares the content with a checksum, if one is given.
func (b *blob) verify(algorithm, want string) error {
	if want == "" || b.invented {
		return nil
	}
	got, known := b.sums[algorithm]
	if !known {
		sum := newHash(algorithm)
		sum.Write(b.start())
		got = hex.EncodeToString(sum.Sum(nil))
	}
	if !strings.EqualFold(got, want) {
		return die("checksum mismatch: got '%s' != expect '%s'", got, want)
	}
	return nil
}
