package socket

// Unsent counts the bytes that have been written, and are not yet [Metered.Sent].
func (m *Metered) Unsent() int {
	sent := m.Sent()
	return int(m.offered.Load() - sent)
}
