package s3test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

// Server is one SeaweedFS process, with all four of its parts. Its methods are safe for concurrent use.
type Server struct {
	addr        string
	admin, user login
	box         *sandbox.Box
	process     *sandbox.Process
}

type login struct {
	AccessKey string `json:"accessKey"`
	SecretKey string `json:"secretKey"`
}

func newLogin() login { return login{rand.Text(), rand.Text()} }

func newServer(program string) (*Server, error) {
	box, err := sandbox.New("s3")
	if err != nil {
		return nil, err
	}
	s := &Server{box: box, admin: newLogin(), user: newLogin()}
	if err := s.boot(program); err != nil {
		return nil, errors.Join(err, box.Close())
	}
	return s, nil
}

func (s *Server) boot(program string) (err error) {
	if err := s.writeLogins(); err != nil {
		return err
	}
	args := []string{
		"server", "-filer", "-s3", "-dir=" + s.box.Dir(), "-s3.config=logins.json",
		"-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.peers=none", "-master.telemetry=false",
		"-s3.port.iceberg=0", "-s3.iam=false", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
		"-volume.max=32", "-volume.minFreeSpace=100MiB", "-master.volumeSizeLimitMB=1024",
	}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		http, httpErr := faultnet.FreePort()
		grpc, grpcErr := faultnet.FreePort()
		if err := errors.Join(httpErr, grpcErr); err != nil {
			return err
		}
		args = append(args, fmt.Sprintf("-%s.port=%d", part, http), fmt.Sprintf("-%s.port.grpc=%d", part, grpc))
		if part == "s3" {
			s.addr = fmt.Sprintf("127.0.0.1:%d", http)
		}
	}
	cmd := exec.Command(program, args...)
	cmd.Env = []string{ // and none of ours, since it takes settings and logins from variables
		"HOME=" + s.box.Dir(), "TMPDIR=" + s.box.Dir(),
		"WEED_MASTER_VOLUME_GROWTH_COPY_1=1", // a new master may wait for seconds before it makes a second volume
	}
	if s.process, err = s.box.Start(cmd, "weed.log"); err != nil {
		return err
	}
	return s.awaitWrites()
}

// writeLogins gives tests a user who is no admin, since SeaweedFS makes any bucket that an admin writes to.
func (s *Server) writeLogins() error {
	type identity struct {
		Name        string   `json:"name"`
		Credentials []login  `json:"credentials"`
		Actions     []string `json:"actions"`
	}
	text, err := json.Marshal(map[string][]identity{"identities": {
		{"admin", []login{s.admin}, []string{"Admin"}},
		{"user", []login{s.user}, []string{"Read", "Write", "List"}},
	}})
	if err != nil {
		return err
	}
	return os.WriteFile(s.box.Path("logins.json"), text, 0o600)
}

// awaitWrites makes the bucket and writes to it, because the API answers before there is a volume to write to.
func (s *Server) awaitWrites() error {
	ctx, cancel := context.WithTimeout(context.Background(), sandbox.Patience)
	defer cancel()
	admin := newClient(s.addr, s.admin)
	if err := s.process.Await(func() error {
		_, err := admin.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: new(Bucket)})
		return err
	}); err != nil {
		return err
	}
	return s.process.Await(func() error {
		_, err := admin.PutObject(ctx, &s3.PutObjectInput{Bucket: new(Bucket), Key: new("s3test/ready"), Body: strings.NewReader("ready")})
		return err
	})
}
