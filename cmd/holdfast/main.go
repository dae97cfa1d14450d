// Holdfast publishes, watches and repairs events from a shell. Run "holdfast --help" for its commands, or see
// docs/reference/command.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/transport"
)

func main() {
	signal.Ignore(syscall.SIGPIPE) // a closed pipe becomes a write error, so that clean-up still runs
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, process{
		args: os.Args[1:], lookupEnv: os.LookupEnv,
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr,
		newTransport: openBroker,
	}))
}

// process is all that the command takes from outside.
type process struct {
	args           []string
	lookupEnv      func(name string) (value string, set bool)
	stdin          io.Reader
	stdout, stderr io.Writer
	newTransport   func(brokerFlags) (transport.Transport, error)
}

func (p process) getenv(name string) string {
	value, _ := p.lookupEnv(name)
	return value
}

// app is what the subcommands share. They write data to stdout, and all else to console.
type app struct {
	process
	console *console

	// These are from the flags that several subcommands have.
	broker  brokerFlags
	timeout time.Duration
}

// run returns the exit status. ctx ends at the first signal.
func run(ctx context.Context, p process) int {
	secrets := findSecrets(slices.Concat(splitURLs(p.getenv(urlVariable)), []string{p.getenv(dbVariable), p.getenv(inboxVariable), p.getenv(managementVariable), p.getenv(storeVariable)}, p.args))
	a := &app{process: p, console: &console{out: secrets.hideIn(p.stderr)}}

	root := &cobra.Command{
		Use:               "holdfast",
		Short:             "Publish, watch and repair the events of a Holdfast bus",
		Version:           ownVersion(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetArgs(p.args)
	root.SetOut(secrets.hideIn(p.stdout))
	root.SetErr(a.console.out)
	root.SetFlagErrorFunc(usageError)
	a.addBrokerFlags(root)
	root.AddCommand(a.publishCommand(), a.tailCommand(), a.spoolCommand(), a.statusCommand(), a.groupCommand(), a.deadCommand(), a.eventsCommand(), a.outboxCommand(), a.sagaCommand(),
		a.payloadCommand(), a.doctorCommand(), a.consoleCommand())

	if err := root.ExecuteContext(ctx); err != nil && !errors.Is(err, errReaderLeft) {
		a.console.say("%v", err)
		return 1
	}
	return 0
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
}

// family returns a command that only holds others.
func family(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New(name+" needs a subcommand"))
		},
	}
	cmd.AddCommand(members...)
	return cmd
}

// oneArgument accepts exactly one argument, which errors call name.
func oneArgument(name string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		for _, arg := range args {
			if err := refuseURL(name, arg); err != nil {
				return err
			}
		}
		if len(args) != 1 {
			return usageError(cmd, fmt.Errorf("%s takes one %s, and got %d arguments", cmd.Name(), name, len(args)))
		}
		return nil
	}
}
