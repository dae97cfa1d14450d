//go:build unix

package sandbox

import "syscall"

// inGroup puts a child in the process group id, or in a new one if id is 0.
func inGroup(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: id}
}
