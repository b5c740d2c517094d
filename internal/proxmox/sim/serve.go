package sim

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"
)

type certificate struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

func newAuthority() (certificate, error) {
	return certificate{}.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Simulated Proxmox VE cluster CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

func (ca certificate) issue(nodeName string) (certificate, error) {
	return ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: nodeName}, DNSNames: []string{nodeName, "localhost"}, IPAddresses: []net.IP{{127, 0, 0, 1}, net.IPv6loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}

// sign makes a certificate with a new key. The zero ca signs it with that key.
func (ca certificate) sign(template *x509.Certificate) (certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return certificate{}, fmt.Errorf("making a TLS key: %w", err)
	}
	if ca.key == nil {
		ca = certificate{Certificate: template, key: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificate, key.Public(), ca.key)
	if err != nil {
		return certificate{}, fmt.Errorf("making a TLS certificate: %w", err)
	}
	parsed, err := x509.ParseCertificate(der)
	return certificate{Certificate: parsed, key: key}, err
}

func (ca certificate) fingerprint() string {
	return strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(ca.Raw)), " ", ":")
}

// CA returns, as PEM, the certificate that signed those of the nodes.
func (c *Cluster) CA() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.authority.Raw})
}

// NodeNames returns the names of the nodes, in the order of the options.
func (c *Cluster) NodeNames() []string {
	var names []string
	for _, n := range c.nodes {
		names = append(names, n.Name)
	}
	return names
}

// Listener is one node's API on the network.
type Listener struct {
	// URL has no path, as in https://127.0.0.1:8006.
	URL string
	// Fingerprint is the SHA-256 of the node's certificate, as Proxmox shows it.
	Fingerprint string
	server      *http.Server
}

// Listen serves a node's API over TLS at address, such as "127.0.0.1:0". As on
// a real cluster, each node has a certificate of its own.
func (c *Cluster) Listen(nodeName, address string) (*Listener, error) {
	n := c.findNode(nodeName)
	if n == nil {
		return nil, fmt.Errorf("there is no node %q", nodeName)
	}
	socket, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{n.cert.Raw}, PrivateKey: n.cert.key}},
		// A node that is down lets no client get as far as a request.
		GetConfigForClient: func(*tls.ClientHelloInfo) (_ *tls.Config, err error) {
			c.edit(func() {
				if n.state == Dead || n.state == ProxyDown {
					err = errDropped
				}
			})
			return nil, err
		},
	}
	server := &http.Server{Handler: c.Handler(nodeName), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(tls.NewListener(socket, config)) }() // it ends with Close
	return &Listener{URL: "https://" + socket.Addr().String(), Fingerprint: n.cert.fingerprint(), server: server}, nil
}

// Close stops listening and drops the connections.
func (l *Listener) Close() error { return l.server.Close() }
