package cloudinit

import (
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"encoding/base64"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/crypto/ssh"
)

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t failer, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t failer, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Fatalf("%q lacks %q", text, want)
	}
}

func failsWith(t failer, err error, want string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", want)
	}
	mentions(t, err.Error(), want)
}

func missing(t *testing.T, debianPackage string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("install the package %s", debianPackage)
	}
	t.Skipf("needs the package %s", debianPackage)
}

func needTool(t *testing.T, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		missing(t, debianPackage)
	}
	return path
}

// testKey returns a public key that depends on n alone.
func testKey(n byte) string {
	return publicLine(must(ssh.NewPublicKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{n}, ed25519.SeedSize)).Public())))
}

func testSeed(userData, vendorData string) Seed {
	return Seed{
		InstanceID: "id-1",
		Hostname:   "web",
		Inputs:     Inputs{User: "alice", SSHKeys: []string{testKey(1)}, UserData: userData, VendorData: vendorData},
		NICs:       []NIC{{MAC: "52:54:00:12:34:56"}},
		HostKey:    HostKey{Private: "private\nhalf\n", Public: testKey(9)},
	}
}

func base64Gzip(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write([]byte(text)))
	must(0, w.Close())
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}
