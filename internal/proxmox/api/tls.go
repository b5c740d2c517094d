package api

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// TLS returns the settings that trust what cfg says to.
func (cfg Config) TLS() (*tls.Config, error) {
	trust := &tls.Config{MinVersion: max(tls.VersionTLS12, cfg.MinTLS), ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	switch {
	case cfg.Insecure && (cfg.CAFile != "" || cfg.Fingerprint != ""), cfg.CAFile != "" && cfg.Fingerprint != "":
		return nil, errors.New("ca_file, fingerprint and insecure exclude each other: set only one, counting their GUESTFORM_ variables")
	case cfg.Insecure:
		trust.InsecureSkipVerify = true
	case cfg.CAFile != "":
		pem, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read ca_file: %w", err)
		}
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(bytes.ReplaceAll(pem, []byte(byteOrderMark), nil)) {
			return nil, fmt.Errorf("ca_file %s holds no PEM certificate: use a copy of a node's /etc/pve/pve-root-ca.pem", cfg.CAFile)
		}
	case cfg.Fingerprint != "":
		pins, err := parsePins(cfg.Fingerprint)
		if err != nil {
			return nil, err
		}
		// The pin takes the place of the chain and the name.
		trust.InsecureSkipVerify = true
		trust.VerifyConnection = func(state tls.ConnectionState) error {
			if shown := Fingerprint(state.PeerCertificates[0]); !slices.Contains(pins, shown) {
				return &pinError{shown: shown}
			}
			return nil
		}
	}
	return trust, nil
}

// Fingerprint returns a certificate's SHA-256 fingerprint as Proxmox shows it.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return colonHex(sum[:])
}

func colonHex(sum []byte) string { return strings.ReplaceAll(fmt.Sprintf("% X", sum), " ", ":") }

func parsePins(list string) ([]string, error) {
	var pins []string
	for text := range strings.SplitSeq(strings.ToLower(list), ",") {
		sum, err := hex.DecodeString(strings.ReplaceAll(strings.TrimPrefix(trimSetting(text), "sha256:"), ":", ""))
		if err != nil || len(sum) != sha256.Size {
			return nil, errors.New("fingerprint is not a SHA-256 fingerprint: copy the 32 pairs of digits from the node's System > Certificates page")
		}
		pins = append(pins, colonHex(sum))
	}
	return pins, nil
}

type pinError struct{ shown string }

func (e *pinError) Error() string {
	return fmt.Sprintf("shows a certificate with the fingerprint %s, which is not the pinned one. "+
		"If the node's System > Certificates page agrees with it, update fingerprint or GUESTFORM_FINGERPRINT", e.shown)
}

func explainDistrust(endpoint string, e *tls.CertificateVerificationError) string {
	return fmt.Sprintf("the certificate of %s is not trusted (%v). If the node's System > Certificates page shows the fingerprint %s, "+
		"set fingerprint or GUESTFORM_FINGERPRINT to that; or set ca_file to a copy of its /etc/pve/pve-root-ca.pem",
		endpoint, e.Err, Fingerprint(e.UnverifiedCertificates[0]))
}
