//go:build unix

package pgtest

import (
	"errors"
	"os"
	"syscall"
)

const nobody = 65534

// detached puts a child out of the reach of Ctrl-C.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// unprivileged returns how to run PostgreSQL, which refuses root, and gives paths to that user.
func unprivileged(paths ...string) (attr *syscall.SysProcAttr, err error) {
	attr = detached()
	if os.Geteuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		for _, path := range paths {
			err = errors.Join(err, os.Chown(path, nobody, nobody))
		}
	}
	return attr, err
}
