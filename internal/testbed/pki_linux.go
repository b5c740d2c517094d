package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"testing"
	"time"
)

type identity struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// writePKI gives a daemon a certificate for "localhost", and returns a client's directory.
func writePKI(t testing.TB, s slot) string {
	t.Helper()
	ca := issue(t, nil, &x509.Certificate{
		Subject:  pkix.Name{CommonName: fmt.Sprintf("test authority %d", s.n)},
		IsCA:     true,
		KeyUsage: x509.KeyUsageCertSign,
	})
	leaf := func(name string, usage x509.ExtKeyUsage) identity {
		return issue(t, &ca, &x509.Certificate{
			Subject:     pkix.Name{CommonName: name},
			DNSNames:    []string{name},
			KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
			ExtKeyUsage: []x509.ExtKeyUsage{usage},
		})
	}
	write := func(name, kind string, der []byte) {
		s.write(t, name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), 0o600)
	}
	save := func(dir, role string, id identity) {
		key, err := x509.MarshalPKCS8PrivateKey(id.key)
		must(t, err)
		write(dir+"/cacert.pem", "CERTIFICATE", ca.cert.Raw)
		write(dir+"/"+role+"cert.pem", "CERTIFICATE", id.cert.Raw)
		write(dir+"/"+role+"key.pem", "PRIVATE KEY", key)
	}
	save("etc/libvirt", "server", leaf("localhost", x509.ExtKeyUsageServerAuth))
	save("pki", "client", leaf("client", x509.ExtKeyUsageClientAuth))
	return s.path("pki")
}

// issue signs template with the authority's key, or with its own if there is no authority.
func issue(t testing.TB, authority *identity, template *x509.Certificate) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.BasicConstraintsValid = true
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if authority == nil {
		authority = &identity{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.cert, key.Public(), authority.key)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	return identity{cert, key}
}
