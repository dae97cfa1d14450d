// Package spill keeps bytes in temporary files, for a reader that was sent more than it may hold in memory.
//
// Nothing outlasts the process: a file loses its name as soon as it is made, and the keys that encrypt it are only
// ever in memory.
package spill

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"os"
	"sync"
)

// A file takes no more once it has this many bytes, so that it is soon empty and its space is given back.
const fileSize = 32 << 20

// Store is a set of temporary files. Its zero value is ready, and it needs no closing: a file goes with its last
// item. It is safe for concurrent use.
type Store struct {
	mu     sync.Mutex
	newest *file
}

type file struct {
	*os.File
	named bool // the system does not remove a file that is open
	size  int64
	items int
}

// Item is bytes in a store. Its owner calls either Take or Discard, once.
type Item struct {
	store  *Store
	file   *file
	offset int64
	size   int
	key    [32]byte
}

// Put stores data, and overwrites it. After an error, data is as it was.
func (s *Store) Put(data []byte) (*Item, error) {
	item, err := s.reserve(len(data))
	if err != nil {
		return nil, err
	}
	_, _ = rand.Read(item.key[:]) // it never fails
	item.crypt(data)
	if _, err := item.file.WriteAt(data, item.offset); err != nil {
		item.crypt(data)
		item.Discard()
		return nil, err
	}
	return item, nil
}

func (s *Store) reserve(size int) (*Item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.newest
	if f == nil || f.items == 0 || f.size >= fileSize {
		created, err := os.CreateTemp("", "holdfast-")
		if err != nil {
			return nil, err
		}
		f = &file{File: created, named: os.Remove(created.Name()) != nil}
		s.newest = f
	}
	item := &Item{store: s, file: f, offset: f.size, size: size}
	f.size += int64(size)
	f.items++
	return item, nil
}

// Take returns the bytes, and removes them from the store.
func (i *Item) Take() ([]byte, error) {
	defer i.Discard()
	data := make([]byte, i.size)
	if _, err := i.file.ReadAt(data, i.offset); err != nil {
		return nil, err
	}
	i.crypt(data)
	return data, nil
}

// Discard removes the bytes from the store.
func (i *Item) Discard() {
	i.store.mu.Lock()
	defer i.store.mu.Unlock()
	f := i.file
	if f.items--; f.items > 0 {
		return
	}
	_ = f.Close() // nothing in it is wanted
	if f.named {
		_ = os.Remove(f.Name())
	}
}

// crypt encrypts or decrypts in place. Each key is used for one item, so the counter can start at zero.
func (i *Item) crypt(data []byte) {
	block, _ := aes.NewCipher(i.key[:]) // the key's size is right
	cipher.NewCTR(block, make([]byte, aes.BlockSize)).XORKeyStream(data, data)
}
