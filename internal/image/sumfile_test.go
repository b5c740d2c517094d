package image

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

func TestFindChecksum(t *testing.T) {
	good, other, long := sha256Hex([]byte("a")), sha256Hex([]byte("b")), sha512Hex(nil)
	expand := strings.NewReplacer("GOOD", good, "UPPER", strings.ToUpper(good), "OTHER", other, "LONG", long).Replace
	for _, c := range []struct{ name, text, want, wantErr string }{
		{name: "GNU", text: "OTHER  my-disk.img\nGOOD  disk.img\nOTHER  disk.img.xz\n", want: good},
		{name: "binary mode, BOM and CRLF", text: "\ufeffUPPER *./disk.img\r\nOTHER *b\r\n", want: good},
		{name: "BSD", text: "# disk.img: 5 bytes\nSHA256 (b) = OTHER\nSHA3-256 (disk.img) = OTHER\nSHA512 (disk.img) = LONG\n", want: long},
		{name: "OpenSSL", text: "SHA2-256(disk.img)= GOOD\nSHA2-256(b)= OTHER\n", want: good},
		{name: "bare", text: "LONG", want: long},
		{name: "repeated under another name", text: "GOOD  disk-1.2.img\nGOOD  disk-1.2.img\n", want: good},
		{name: "both algorithms", text: "LONG  disk.img\nGOOD  disk.img\n", want: good},
		{name: "directories", text: "OTHER  arm64/disk.img\nGOOD  amd64/disk.img\n", want: good},
		{name: "build directory", text: "GOOD  /build/disk.img\nOTHER  /build/b\n", want: good},
		{name: "clearsigned", want: good, text: "OTHER  disk.img\n-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n" +
			"- SHA256 (disk.img) = GOOD\n-----BEGIN PGP SIGNATURE-----\n\nOTHER\n-----END PGP SIGNATURE-----\nOTHER  disk.img\n"},
		{name: "absent", text: "GOOD  a\nOTHER  b\n", wantErr: "no entry for disk.img"},
		{name: "conflict", text: "GOOD  disk.img\nOTHER  disk.img\n", wantErr: "conflicting"},
		{name: "MD5", text: "d41d8cd98f00b204e9800998ecf8427e  disk.img\n", wantErr: "no SHA-256 or SHA-512"},
	} {
		t.Run(c.name, func(t *testing.T) {
			sum, err := findChecksum(expand(c.text), "/pub/amd64/disk.img")
			if c.wantErr != "" {
				wantError(t, err, c.wantErr)
			} else if err != nil || sum.hex() != c.want {
				t.Errorf("got %s, %v; want %s", sum, err, c.want)
			}
		})
	}
}

func FuzzFindChecksum(f *testing.F) {
	f.Add(sha256Hex(nil)+" *a\nSHA512 (b) = "+sha512Hex(nil), "b")
	f.Add("-----BEGIN PGP SIGNED MESSAGE-----\n- "+sha256Hex(nil), "a")
	f.Fuzz(func(t *testing.T, text, name string) {
		sum, err := findChecksum(text, name)
		if err != nil {
			return
		}
		if again, err := parseChecksum(string(sum)); err != nil || again != sum || !strings.Contains(strings.ToLower(strings.ReplaceAll(text, "\ufeff", "")), sum.hex()) {
			t.Fatalf("found %q, which is not a checksum in the file", sum)
		}
		if !utf8.ValidString(text) {
			return
		}
		saved := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		wide := must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(saved))))
		for _, spelling := range []string{saved, string(wide), strings.ReplaceAll(text, "\n", "\r")} {
			if again, err := findChecksum(must(readText(strings.NewReader(spelling))), name); again != sum {
				t.Fatalf("%q gives %q, but %q gives %q, %v", text, sum, spelling, again, err)
			}
		}
	})
}
