package mysqltest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

// Server is one MariaDB or MySQL server. Only one goroutine at a time may kill or restart it.
type Server struct {
	program, password string
	mariaDB           bool
	port              int
	box               *sandbox.Box
	process           *sandbox.Process
	databases         atomic.Int64
}

func newServer(program string) (*Server, error) {
	port, err := faultnet.FreePort()
	if err != nil {
		return nil, err
	}
	version, err := exec.Command(program, "--version").Output()
	if err != nil {
		return nil, err
	}
	box, err := sandbox.New("mysql")
	if err != nil {
		return nil, err
	}
	s := &Server{program: program, password: rand.Text(), mariaDB: bytes.Contains(version, []byte("MariaDB")), port: port, box: box}
	// The box's first process must outlast the server's restarts.
	if _, err = box.Start(exec.Command("sleep", "86400"), "leader.log"); err == nil {
		err = s.initialize()
	}
	if err == nil {
		err = s.boot()
	}
	if err != nil {
		return nil, errors.Join(err, box.Close())
	}
	return s, nil
}

// Addr returns the server's host:port, which never changes.
func (s *Server) Addr() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

func (s *Server) dsn(database string) string {
	return fmt.Sprintf("holdfast:%s@tcp(%s)/%s", s.password, s.Addr(), database)
}

func (s *Server) base() string { return filepath.Dir(filepath.Dir(s.program)) }

// command runs the server with a log that is written at each commit but not flushed. Commits then outlive a crash of the
// server, though not one of the machine.
func (s *Server) command(args ...string) *exec.Cmd {
	all := []string{
		"--no-defaults", "--basedir=" + s.base(), "--datadir=" + s.box.Path("data"), "--tmpdir=" + s.box.Dir(), "--performance-schema=OFF",
		"--skip-log-bin", "--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0", "--innodb-use-native-aio=0",
		"--loose-innodb-flush-method=" + map[bool]string{false: "nosync", true: "fsync"}[s.mariaDB],
	}
	if os.Geteuid() == 0 {
		all = append(all, "--user=root")
	}
	cmd := exec.Command(s.program, append(all, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.box.Dir()}
	return cmd
}

func (s *Server) initialize() error {
	cmd := s.command("--initialize-insecure")
	if s.mariaDB { // its own script for this needs the client's package too
		scripts, _ := filepath.Glob(filepath.Join(s.base(), "share", "m*", "m*_system_tables.sql"))
		if len(scripts) == 0 {
			return fmt.Errorf("found no script for MariaDB's system tables under %s", s.base())
		}
		script, err := os.ReadFile(scripts[0])
		if err := errors.Join(err, os.Mkdir(s.box.Path("data"), 0o700)); err != nil {
			return err
		}
		cmd = s.command("--bootstrap")
		cmd.Stdin = bytes.NewReader(append([]byte("CREATE DATABASE mysql;\nUSE mysql;\n"), script...))
	}
	s.box.Enclose(cmd)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initialize: %w\n%s", err, out)
	}
	account := fmt.Sprintf("DROP USER IF EXISTS root@localhost;\nCREATE USER IF NOT EXISTS holdfast@'127.0.0.1' IDENTIFIED BY '%s';\n"+
		"GRANT ALL ON `test%%`.* TO holdfast@'127.0.0.1';\n", s.password)
	return os.WriteFile(s.box.Path("account.sql"), []byte(account), 0o600)
}

// boot gives the server a time zone other than UTC, which nothing may depend on.
func (s *Server) boot() (err error) {
	args := []string{
		"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(s.port), "--socket=" + s.box.Path("socket"), "--skip-name-resolve",
		"--init-file=" + s.box.Path("account.sql"), "--max-connections=300", "--default-time-zone=+09:00", "--secure-file-priv=" + s.box.Dir(),
	}
	if !s.mariaDB {
		args = append(args, "--mysqlx=OFF")
	}
	if s.process, err = s.box.Start(s.command(args...), "server.log"); err != nil {
		return err
	}
	return s.process.Await(func() error { return s.exec("SELECT 1") })
}

func (s *Server) exec(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), sandbox.Patience)
	defer cancel()
	db, err := open(s.dsn(""))
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, statement)
	return errors.Join(err, db.Close())
}
