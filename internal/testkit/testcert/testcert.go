// Package testcert makes throwaway certificates for TLS tests on loopback.
package testcert

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"path/filepath"
	"time"
)

// Set is a CA, a server certificate for 127.0.0.1 and localhost, and a client
// certificate. The fields are paths of PEM files. No set trusts another.
type Set struct {
	CAFile                        string
	ServerCertFile, ServerKeyFile string
	ClientCertFile, ClientKeyFile string

	ca             tls.Certificate
	roots          *x509.CertPool
	server, client tls.Certificate
}

// New writes a new set into the existing directory dir. The client
// certificate's common name is clientName.
func New(dir, clientName string) (*Set, error) {
	s := &Set{
		CAFile:         filepath.Join(dir, "ca.pem"),
		ServerCertFile: filepath.Join(dir, "server.pem"),
		ServerKeyFile:  filepath.Join(dir, "server-key.pem"),
		ClientCertFile: filepath.Join(dir, "client.pem"),
		ClientKeyFile:  filepath.Join(dir, "client-key.pem"),
		roots:          x509.NewCertPool(),
	}

	ca, err := issue(nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Holdfast test CA"},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, s.CAFile, filepath.Join(dir, "ca-key.pem"))
	if err != nil {
		return nil, fmt.Errorf("testcert: CA: %w", err)
	}
	s.ca = ca
	s.roots.AddCert(ca.Leaf)

	s.server, err = issue(&ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, s.ServerCertFile, s.ServerKeyFile)
	if err != nil {
		return nil, fmt.Errorf("testcert: server: %w", err)
	}

	s.client, err = issue(&ca, clientTemplate(clientName), s.ClientCertFile, s.ClientKeyFile)
	if err != nil {
		return nil, fmt.Errorf("testcert: client: %w", err)
	}
	return s, nil
}

// IssueClient writes one more client certificate and its key. It expires after life, which may be as low as
// minus an hour.
func (s *Set) IssueClient(name string, life time.Duration, certFile, keyFile string) error {
	template := clientTemplate(name)
	template.NotAfter = time.Now().Add(life)
	_, err := issue(&s.ca, template, certFile, keyFile)
	return err
}

func clientTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// CA returns the CA's certificate.
func (s *Set) CA() *x509.Certificate { return s.ca.Leaf }

// ServerConfig returns a new configuration for a server that verifies a
// client's certificate if one is given.
func (s *Set) ServerConfig() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{s.server},
		ClientCAs:    s.roots.Clone(),
		ClientAuth:   tls.VerifyClientCertIfGiven,
	}
}

// ClientConfig returns a new configuration for a client that trusts the CA and
// has no certificate of its own.
func (s *Set) ClientConfig() *tls.Config {
	return &tls.Config{RootCAs: s.roots.Clone()}
}

// MutualConfig is ClientConfig with the client certificate.
func (s *Set) MutualConfig() *tls.Config {
	config := s.ClientConfig()
	config.Certificates = []tls.Certificate{s.client}
	return config
}
