package bench

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// serveVariable makes this binary a NATS server, so that the server shares no heap with the contenders.
const serveVariable = "HOLDFAST_BENCH_SERVE"

// startNATS returns the address of a new NATS server, or of one in a new cluster, which ends with b.
func startNATS(b *testing.B, nodes int) string {
	cmd := exec.Command(os.Args[0], b.TempDir(), strconv.Itoa(nodes))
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

// serveNATS prints the first server's address, and runs until its input ends.
func serveNATS(dir, count string) {
	nodes, _ := strconv.Atoi(count)
	var routes []*url.URL
	ports := make([]int, nodes)
	for i := range ports {
		var err error
		if ports[i], err = faultnet.FreePort(); err != nil {
			log.Fatal(err)
		}
		routes = append(routes, &url.URL{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", ports[i])})
	}
	var servers []*server.Server
	for i, port := range ports {
		name := fmt.Sprint("n", i)
		o := &server.Options{
			ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: filepath.Join(dir, name), MaxPayload: largestBody, NoSigs: true,
		}
		if nodes > 1 {
			o.Cluster, o.Routes = server.ClusterOpts{Name: "bench", Host: "127.0.0.1", Port: port}, routes
		}
		s, err := server.NewServer(o)
		if err != nil {
			log.Fatal(err)
		}
		if s.Start(); !s.ReadyForConnections(time.Minute) {
			log.Fatal("nats-server is not ready")
		}
		servers = append(servers, s)
	}
	whole := func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == nodes }
	for giveUp := time.Now().Add(time.Minute); nodes > 1 && !slices.ContainsFunc(servers, whole); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			log.Fatal("the NATS cluster has not formed")
		}
	}
	fmt.Println(servers[0].Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}
