package dial

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
