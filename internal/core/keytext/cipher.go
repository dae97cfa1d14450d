package keytext

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
)

// Cipher returns AES-256-GCM with random nonces, under the key that HKDF-SHA256 derives from a secret for one salt and
// purpose. Stored formats depend on it.
func Cipher(secret, salt []byte, purpose string) (cipher.AEAD, error) {
	derived, err := hkdf.Key(sha256.New, secret, salt, purpose, SecretBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
