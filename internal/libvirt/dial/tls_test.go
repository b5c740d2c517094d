package dial

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"strings"
	"testing"
	"time"
)

func TestVerifyServer(t *testing.T) {
	tomorrow, yesterday := time.Now().Add(24*time.Hour), time.Now().Add(-24*time.Hour)
	for name, c := range map[string]struct {
		commonName string
		dnsNames   []string
		expires    time.Time
		valid      bool
	}{
		"alternative name":               {"other", []string{"host"}, tomorrow, true},
		"common name alone":              {"host", nil, tomorrow, true},
		"wrong common name":              {"other", nil, tomorrow, false},
		"common name beside other names": {"host", []string{"other"}, tomorrow, false},
		"expired":                        {"host", nil, yesterday, false},
	} {
		t.Run(name, func(t *testing.T) {
			public, private, err := ed25519.GenerateKey(nil)
			must(t, err)
			template := &x509.Certificate{Subject: pkix.Name{CommonName: c.commonName}, DNSNames: c.dnsNames, NotAfter: c.expires}
			der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
			must(t, err)
			cert, err := x509.ParseCertificate(der)
			must(t, err)

			roots := x509.NewCertPool()
			if verifyServer([]*x509.Certificate{cert}, roots, "host") == nil {
				t.Error("accepted with no authority behind it")
			}
			roots.AddCert(cert)
			if err := verifyServer([]*x509.Certificate{cert}, roots, "host"); (err == nil) != c.valid {
				t.Errorf("got %v, want valid = %t", err, c.valid)
			}
		})
	}
}

func TestPEMFilesMayHaveABOMAndCRLF(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{"host"}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	files := pkiIn(t.TempDir())
	for path, block := range map[string]*pem.Block{
		files.ca: {Type: "CERTIFICATE", Bytes: cert}, files.cert: {Type: "CERTIFICATE", Bytes: cert}, files.key: {Type: "PRIVATE KEY", Bytes: key},
	} {
		must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(pem.EncodeToMemory(block)), "\n", "\r\n")), 0o600))
	}
	_, err = Target{host: "host"}.tlsConfig(files)
	must(t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
