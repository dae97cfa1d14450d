package amqp

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// tlsConfig returns the settings for one connection, or nil if it is plain. The URL's files are read each time, so
// that they can be replaced while the program runs.
func (n node) tlsConfig() (*tls.Config, error) {
	if n.uri.Scheme != "amqps" {
		return nil, nil //nolint:nilnil // as crypto/tls's users have it
	}
	config := cmp.Or(n.tls.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	config.ServerName = cmp.Or(config.ServerName, n.uri.ServerName, n.uri.Host)
	if file := n.uri.CACertFile; file != "" {
		authorities, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read cacertfile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("the cacertfile %s holds no PEM certificate", file)
		}
	}
	if n.uri.CertFile != "" && n.uri.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(n.uri.CertFile, n.uri.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("read certfile and keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
