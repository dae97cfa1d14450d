package pgx

import "time"

// PingAfter sets how long a listener's connection may be quiet.
func PingAfter(d time.Duration) { quiet = d }
