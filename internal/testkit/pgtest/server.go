package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// patience bounds every wait. It allows for a machine that is busy with other tests.
const patience = 2 * time.Minute

// janitorScript waits for the end of its input, which also comes when the test binary dies. Then it stops
// the server in $1 and removes that directory. PostgreSQL's processes leave their group, so only their
// parent can end them all; it removes its pid file last.
const janitorScript = `
read -r _
if { read -r pid <"$1/data/postmaster.pid" && kill -s QUIT "${pid#-}"; } 2>/dev/null; then
	for _ in 1 2 3 4 5 6 7 8 9 10; do [ -e "$1/data/postmaster.pid" ] && sleep 1; done
fi
for _ in 1 2 3 4 5; do rm -rf "$1" 2>/dev/null && exit; sleep 1; done
rm -rf "$1"
`

// Server is one PostgreSQL server. Its methods are safe for concurrent use.
type Server struct {
	bin, dir, password string
	port               int
	owner              *syscall.SysProcAttr
	janitor            *exec.Cmd
	lifeline           io.Closer // the janitor's input
	databases          atomic.Int64

	mu      sync.Mutex
	process *os.Process // nil while it is killed
	exited  chan struct{}
	durable bool
}

func newServer(bin string) (*Server, error) {
	port, err := faultnet.FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "holdfast-postgres-")
	if err != nil {
		return nil, err
	}
	s := &Server{bin: bin, dir: dir, port: port, password: rand.Text()}
	s.janitor = exec.Command("sh", "-c", janitorScript, "janitor", dir)
	s.janitor.SysProcAttr = detached()
	s.janitor.Stderr = os.Stderr // go test waits until this is closed
	if s.lifeline, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	if err = s.initialize(); err == nil {
		err = s.boot()
	}
	if err != nil {
		return nil, errors.Join(err, s.remove())
	}
	return s, nil
}

// Addr returns the server's host:port, which never changes.
func (s *Server) Addr() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://holdfast:%s@%s/%s?sslmode=disable", s.password, s.Addr(), database)
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", filepath.Join(s.dir, "data")}, args...)...)
	cmd.Dir, cmd.SysProcAttr, cmd.Env = s.dir, s.owner, []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	return cmd
}

func (s *Server) initialize() (err error) {
	secret := filepath.Join(s.dir, "password")
	if err := os.WriteFile(secret, []byte(s.password), 0o600); err != nil {
		return err
	}
	if s.owner, err = unprivileged(s.dir, secret); err != nil {
		return err
	}
	out, err := s.command("initdb", "-U", "holdfast", "-A", "password", "--pwfile", secret, "-E", "UTF8", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

func (s *Server) boot() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	// Without fsync, commits still outlive a crash of the server, though not one of the machine.
	cmd := s.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-k", "", "-c", "fsync="+strconv.FormatBool(s.durable),
		"-c", "shared_buffers="+map[bool]string{false: "32MB", true: "128MB"}[s.durable], "-c", "max_connections=200", "-c", "dynamic_shared_memory_type=mmap")
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() { _ = cmd.Wait(); close(exited) }()

	for timeout := time.After(patience); ; {
		if err = s.exec("SELECT 1"); err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("postgres did not start: %w; its log:\n%s", err, text)
	}
}

func (s *Server) exec(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}

// kill uses SIGQUIT, which skips the checkpoint as SIGKILL would, but leaves no child or shared memory.
func (s *Server) kill() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return nil
	}
	_ = s.process.Signal(syscall.SIGQUIT)
	select {
	case <-s.exited:
		s.process = nil
		return nil
	case <-time.After(patience):
		return errors.Join(errors.New("postgres ignored SIGQUIT"), s.process.Kill())
	}
}

func (s *Server) remove() error {
	return errors.Join(s.kill(), s.lifeline.Close(), s.janitor.Wait())
}
