package ops

import "time"

// forgetOldest makes room in a bounded map. since gives an entry's time, and whether it may go. It reports whether one went.
func forgetOldest[K comparable, V any](m map[K]V, since func(V) (at time.Time, spare bool)) (forgot bool) {
	var key K
	var oldest time.Time
	for k, v := range m {
		if at, spare := since(v); spare && (!forgot || at.Before(oldest)) {
			key, oldest, forgot = k, at, true
		}
	}
	if forgot {
		delete(m, key)
	}
	return forgot
}
