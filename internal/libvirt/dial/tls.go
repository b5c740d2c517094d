package dial

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/home"
)

type pkiFiles struct{ ca, cert, key string }

func pkiIn(dir string) pkiFiles {
	return pkiFiles{filepath.Join(dir, "cacert.pem"), filepath.Join(dir, "clientcert.pem"), filepath.Join(dir, "clientkey.pem")}
}

// pki looks where libvirt does: in pkipath alone, or else in the user's directory and then the
// system's. The client's certificate and key come from one place.
func (t Target) pki() pkiFiles {
	if t.params.pkiPath != "" {
		return pkiIn(home.Expand(t.params.pkiPath))
	}
	files := pkiFiles{"/etc/pki/CA/cacert.pem", "/etc/pki/libvirt/clientcert.pem", "/etc/pki/libvirt/private/clientkey.pem"}
	own := pkiIn(home.Expand("~/.pki/libvirt"))
	if _, err := os.Stat(own.ca); err == nil {
		files.ca = own.ca
	}
	if _, err := os.Stat(own.cert); err == nil {
		files.cert, files.key = own.cert, own.key
	}
	return files
}

// readPEM drops byte order marks, which would hide the block after them.
func readPEM(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return bytes.ReplaceAll(data, []byte("\ufeff"), nil), err
}

func loadKeyPair(files pkiFiles) (tls.Certificate, error) {
	cert, err := readPEM(files.cert)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM(files.key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

func (t Target) tlsConfig(files pkiFiles) (*tls.Config, error) {
	const fix = "Put cacert.pem, clientcert.pem and clientkey.pem in ~/.pki/libvirt, or in a directory named by ?pkipath="
	client, err := loadKeyPair(files)
	if err != nil {
		return nil, fmt.Errorf("cannot load the client certificate %s: %w. %s", files.cert, err, fix)
	}
	config := &tls.Config{
		ServerName:           t.host,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &client, nil },
		InsecureSkipVerify:   true, // VerifyConnection does it.
	}
	if t.params.noVerify != "" {
		return config, nil
	}

	authority, err := readPEM(files.ca)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA certificate: %w. %s", err, fix)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("%s holds no PEM certificate. Replace it with the host's CA certificate", files.ca)
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return verifyServer(state.PeerCertificates, roots, t.host)
	}
	return config, nil
}

// verifyServer differs from Go's own check in one way, as libvirt does: a certificate with no
// alternative names, which libvirt's older guides produce, is judged by its common name.
func verifyServer(chain []*x509.Certificate, roots *x509.CertPool, host string) error {
	leaf := chain[0]
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), DNSName: host}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	if len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 && strings.EqualFold(leaf.Subject.CommonName, host) {
		options.DNSName = ""
	}
	_, err := leaf.Verify(options)
	return err
}

func (t Target) connectTLS(ctx context.Context) (*libvirt.Libvirt, error) {
	files := t.pki()
	config, err := t.tlsConfig(files)
	if err != nil {
		return nil, err
	}
	plain, err := t.dialHost(ctx, "16514")
	if err != nil {
		return nil, err
	}
	conn := tls.Client(plain, config)
	stop := context.AfterFunc(ctx, func() { _ = plain.Close() })
	err = t.handshake(conn, files)
	stop()
	if err != nil {
		_ = plain.Close()
		return nil, err
	}
	return t.open(ctx, conn)
}

func (t Target) handshake(conn *tls.Conn, files pkiFiles) error {
	var (
		wrongName x509.HostnameError
		wrongCA   x509.UnknownAuthorityError
		invalid   x509.CertificateInvalidError
	)
	switch err := conn.Handshake(); {
	case errors.As(err, &wrongName):
		return fmt.Errorf("the server's certificate is for %s, not %s. Use that name in the URL, or issue a certificate for this one", certificateNames(wrongName.Certificate), t.host)
	case errors.As(err, &wrongCA):
		return fmt.Errorf("the server's certificate was issued by %q, which %s does not vouch for. Replace that file with the host's CA certificate", wrongCA.Cert.Issuer, files.ca)
	case errors.As(err, &invalid):
		return fmt.Errorf("the server's certificate is not valid (%w). Issue a new one, and check both clocks", err)
	case err != nil:
		return fmt.Errorf("the TLS handshake failed (%w). Check that the port is libvirt's TLS port, and that the host's CA issued %s", err, files.cert)
	}

	// The daemon checks the client after the handshake, and sends a 1 if it is satisfied.
	var verdict [1]byte
	if _, err := io.ReadFull(conn, verdict[:]); err != nil || verdict[0] != 1 {
		return fmt.Errorf("the server rejected the client certificate %s. Use one that the host's CA issued, that has not expired and that tls_allowed_dn_list admits", files.cert)
	}
	return nil
}

func certificateNames(cert *x509.Certificate) string {
	names := append([]string(nil), cert.DNSNames...)
	for _, address := range cert.IPAddresses {
		names = append(names, address.String())
	}
	if len(names) == 0 {
		return cert.Subject.CommonName
	}
	return strings.Join(names, ", ")
}
