package main

import (
	"context"
	"encoding/json"
	"os"
	"testing"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestDoctorPassesOnACleanBroker(t *testing.T) {
	t.Parallel()
	c := spawn(t, nil, "doctor", "--json", "--url", natstest.Start(t).URL(), "--namespace", "shop", "--timeout", "2m").ends(0)
	var report doctor.Report
	check(t, json.Unmarshal([]byte(c.stdout.String()), &report))
	c.prints(`"system":"nats","namespace":"shop"`, `{"check":"order","status":"ok"`, `{"check":"delay","status":"ok"`)
}

// patient is a memory transport that can be examined, and has RabbitMQ's name.
type patient struct {
	*memory.Transport
	review func(ctx context.Context, managementURL string) []exam.Finding
}

func (p patient) Capabilities() transport.Capabilities {
	return transport.Capabilities{System: "rabbitmq", Admin: struct {
		transport.Admin
		exam.Examiner
	}{Examiner: p}}
}

func (p patient) Examine(managementURL string) (*exam.Exam, error) {
	return &exam.Exam{
		Scratch: p.Transport, Login: p.Connect, Explain: func(*exam.Finding, error) {},
		Review: func(ctx context.Context) []exam.Finding { return p.review(ctx, managementURL) },
		Remove: func(context.Context) ([]string, error) { return nil, nil },
	}, nil
}

func startDoctor(t *testing.T, env map[string]string, review func(context.Context, string) []exam.Finding, flags ...string) *command {
	mem, err := memory.New(memory.Config{})
	check(t, err)
	return startIn(t, env, func() transport.Transport { return patient{mem, review} }, nil, append([]string{"doctor"}, flags...)...)
}

func TestDoctorShowsAFailureAsTextAndExitsWith1(t *testing.T) {
	t.Parallel()
	review := func(context.Context, string) []exam.Finding {
		return []exam.Finding{{Check: "scratch", Status: exam.Failed, Detail: "policy \x1b[2J\nok", Setting: "max-length\u202e", Fix: "Remove it.\r"}}
	}
	startDoctor(t, nil, review).ends(1, "found 1 failure").omits("\x1b", "\u202e", "\r").
		prints("ok           login", `FAILED       scratch      policy \x1b[2J\nok`, "setting: max-length", "fix: Remove it.")
	startDoctor(t, nil, review, "--json").ends(1).omits("\x1b", "\u202e").prints(`"status":"failed"`, `"setting":"max-length\u202e"`)
}

func TestDoctorTakesTheManagementURLFromAFlagOrAVariable(t *testing.T) {
	t.Parallel()
	const fromVariable, fromFlag = "http://ada:hunter2@127.0.0.1", "http://bob:hunter2@127.0.0.1"
	env := map[string]string{managementVariable: fromVariable}
	wants := func(want string) func(context.Context, string) []exam.Finding {
		return func(_ context.Context, got string) []exam.Finding {
			if got != want {
				t.Errorf("the management URL is %q; want %q", got, want)
			}
			return []exam.Finding{{Check: "scratch", Status: exam.Unchecked}}
		}
	}
	startDoctor(t, env, wants(fromVariable)).ends(0).omits("hunter2")
	startDoctor(t, env, wants(fromFlag), "--management-url", fromFlag).ends(0).omits("hunter2")
	startDoctor(t, env, nil, "--help").ends(0).omits("hunter2")
	startDoctor(t, env, nil, "--management-url", fromFlag, "--management-url", fromFlag).ends(1, "twice").omits("hunter2")
	startDoctor(t, env, nil, fromFlag).ends(1).omits("hunter2")
}

func TestDoctorCleansUpAfterASignal(t *testing.T) {
	t.Parallel()
	reviewing, signalled := make(chan struct{}), make(chan struct{})
	c := startDoctor(t, nil, func(context.Context, string) []exam.Finding { close(reviewing); <-signalled; return nil })
	<-reviewing
	c.signal(os.Interrupt)
	close(signalled)
	c.ends(1, "interrupted").prints("ok           clean-up")
}

func TestDoctorRefusesFlagsThatDoNotFit(t *testing.T) {
	t.Parallel()
	for mention, args := range map[string][]string{
		"--timeout":     {"--url", "amqp://127.0.0.1", "--timeout", "0"},
		"QueueType":     {"--url", "amqp://127.0.0.1", "--queue-type", "stream"},
		"amqp:// URLs":  {"--url", "nats://127.0.0.1", "--queue-type", "classic"},
		"kafka:// URLs": {"--url", "kafka://127.0.0.1", "--ack-timeout", "1m"},
		"RabbitMQ only": {"--url", "kafka://127.0.0.1", "--management-url", "http://ada:hunter2@127.0.0.1"},
	} {
		spawn(t, nil, append([]string{"doctor"}, args...)...).ends(1, mention).omits("hunter2")
	}
}
