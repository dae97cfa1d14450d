package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus/doctor"
)

const managementVariable = "HOLDFAST_MANAGEMENT_URL"

func (a *app) doctorCommand() *cobra.Command {
	var (
		screen = a.newScreen()
		cfg    doctor.Config
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that a broker's settings support Holdfast's guarantees",
		Long: "Check the login, the rights and the broker's settings, and send test events down each path.\n" +
			"They go to a scratch namespace, which no real group reads and which is deleted afterwards.",
		Example: "  holdfast doctor --namespace shop",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context(), cfg, screen) },
	}
	flags := cmd.Flags()
	flags.Var((*nameFlag)(&cfg.ManagementURL), "management-url", "the `URL` of RabbitMQ's HTTP API, with its login, to read policies from (or set "+managementVariable+")")
	flags.Var((*nameFlag)(&a.broker.QueueType), "queue-type", "on RabbitMQ, the `type` of queue that the services use: quorum (the default) or classic")
	flags.DurationVar(&a.broker.AckTimeout, "ack-timeout", 0, "on RabbitMQ and NATS, the AckTimeout that the services use, if they set one")
	flags.DurationVar(&cfg.Timeout, "timeout", 20*time.Second, "fail a check after this long with no progress")
	flags.BoolVar(&screen.json, "json", false, "print the report as one JSON object")
	return cmd
}

func (a *app) doctor(ctx context.Context, cfg doctor.Config, s *screen) error {
	if cfg.Timeout <= 0 {
		return fmt.Errorf("--timeout is %v; it must be more than 0", cfg.Timeout)
	}
	if err := refuseURL("--queue-type", a.broker.QueueType); err != nil {
		return err
	}
	t, err := a.openTransport()
	if err != nil {
		return err
	}
	defer disconnect(t)
	if t.Capabilities().System == "rabbitmq" { // the variable may be meant for another broker
		cfg.ManagementURL = cmp.Or(cfg.ManagementURL, a.getenv(managementVariable))
	}
	defer context.AfterFunc(ctx, func() { a.console.say("deleting what the doctor made; a second signal would leave it behind") })()

	report, err := doctor.Run(ctx, t, cfg)
	if report.Findings == nil {
		return err
	}
	printed := s.finish(s.report(report))
	switch failures := len(report.Failures()); { // these count even if nobody reads the output
	case err != nil:
		return errors.New("the examination was interrupted")
	case failures > 0:
		return fmt.Errorf("found %s", counted(failures, "failure"))
	}
	return printed
}

func (s *screen) report(r doctor.Report) error {
	if s.json {
		return s.object(r)
	}
	var errs []error
	line := func(status doctor.Status, check, text string) {
		errs = append(errs, s.line(fmt.Sprintf("%-12s %-12s %s", status, check, text)))
	}
	if r.Namespace != "" {
		errs = append(errs, s.line(fmt.Sprintf("Namespace %s on %s, tested in %s", r.Namespace, r.System, r.ScratchNamespace)))
	}
	for _, f := range r.Findings {
		if f.Status == doctor.Failed {
			f.Status = "FAILED"
		}
		line(f.Status, f.Check, f.Detail)
		if f.Setting != "" {
			line("", "", "setting: "+f.Setting)
		}
		if f.Fix != "" {
			line("", "", "fix: "+f.Fix)
		}
	}
	return cmp.Or(errs...)
}
