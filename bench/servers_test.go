package bench

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// serveVariable makes this binary a NATS server, so that the server shares no heap with the contenders.
const serveVariable = "HOLDFAST_BENCH_SERVE"

// startNATS returns the address of a new NATS server, which ends with b.
func startNATS(b *testing.B) string {
	cmd := exec.Command(os.Args[0], b.TempDir())
	cmd.Env, cmd.Stderr = append(os.Environ(), serveVariable+"=1"), os.Stderr
	alive, _ := cmd.StdinPipe() // these two fail only if the stream is taken
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = alive.Close(); _ = cmd.Wait() })
	addr, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		b.Fatalf("the NATS server did not start: %v", err)
	}
	return strings.TrimSpace(addr)
}

// serveNATS prints its address, and runs until its input ends.
func serveNATS(dir string) {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, MaxPayload: largestBody, NoSigs: true})
	if err != nil {
		log.Fatal(err)
	}
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		log.Fatal("nats-server is not ready")
	}
	fmt.Println(s.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}
