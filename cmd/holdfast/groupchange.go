package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// groupChange is one run of a command that changes a group.
type groupChange struct {
	app          *app
	screen       *screen
	consent      consent
	verb         string
	group, queue string
	force        bool
}

// plan is what a command is about to do.
type plan struct {
	what    string // it follows "this will"
	refusal error  // why it is not to be done
	do      func(context.Context) error
	done    string
}

// changeCommand completes cmd, so that it says what prepare has planned, asks, and does it.
func (a *app) changeCommand(cmd *cobra.Command, prepare func(context.Context, *groupChange, remoteGroup) (plan, error)) *groupChange {
	c := &groupChange{app: a, screen: a.newScreen(), verb: cmd.Name()}
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a.useManagement()
		if err := a.useQueue(c.group, c.queue); err != nil {
			return err
		}
		return c.screen.finish(a.withGroup(c.group, func(g remoteGroup) error {
			if c.force {
				g.Group = g.Forced()
			}
			var p plan
			if err := a.work(cmd.Context(), "asking the broker", func(ctx context.Context, _ *progress) (err error) {
				p, err = prepare(ctx, c, g)
				return err
			}); err != nil {
				return err
			}
			return c.carryOut(cmd.Context(), p)
		}))
	}
	addGroupFlag(cmd, &c.group)
	addQueueFlag(cmd, &c.queue)
	c.consent.addFlags(cmd)
	c.screen.addJSONFlag(cmd)
	a.addManagementFlag(cmd)
	a.addTimeoutFlag(cmd)
	return c
}

func (c *groupChange) carryOut(ctx context.Context, p plan) error {
	a := c.app
	switch {
	case c.consent.dryRun:
		a.console.say("dry run: this would %s", p.what)
		return p.refusal
	case p.refusal != nil:
		return fmt.Errorf("%w; nothing was changed", p.refusal)
	}
	a.console.say("this will %s", p.what)
	if err := a.confirm(ctx, c.consent); err != nil {
		return err
	}
	switch err := a.work(ctx, "changing the group", func(ctx context.Context, _ *progress) error { return p.do(ctx) }); {
	case errors.Is(err, transport.ErrPermanent), errors.Is(err, transport.ErrUnsupported):
		return err
	case err != nil:
		return fmt.Errorf("%w; run the same command again to finish", err)
	}
	if a.console.say("%s", p.done); !c.screen.json {
		return nil
	}
	return c.screen.object(struct {
		Action string `json:"action"`
		Group  string `json:"group"`
	}{c.verb, c.group})
}

func (c *groupChange) describe(ctx context.Context, g remoteGroup) (eventbus.GroupInfo, error) {
	info, err := g.Describe(ctx)
	c.app.sayCaveat(info)
	return info, err
}

func contents(g eventbus.GroupInfo) string {
	return fmt.Sprintf("%s, %s waiting and %s", counted(g.Members, "member"), counted(int(g.Backlog), "event"), counted(int(g.Dead), "dead letter"))
}

func (a *app) unbindCommand() *cobra.Command {
	var topic string
	cmd := &cobra.Command{
		Use:     "unbind --group NAME --topic TOPIC",
		Short:   "Stop a group from getting a topic that its service has dropped",
		Example: "  holdfast group unbind --group mail --topic user.deleted",
	}
	c := a.changeCommand(cmd, func(ctx context.Context, c *groupChange, g remoteGroup) (plan, error) {
		if topic == "" {
			return plan{}, errors.New("no topic: give --topic")
		}
		if err := cmp.Or(refuseURL("--topic", topic), transport.ValidatePattern(topic)); err != nil {
			return plan{}, err
		}
		info, err := c.describe(ctx, g)
		p := plan{
			what: fmt.Sprintf("unbind %q from group %q, which has %s; its members will discard the waiting events of that topic", topic, g.name, contents(info)),
			do:   func(ctx context.Context) error { return g.Unbind(ctx, topic) }, done: fmt.Sprintf("unbound %q", topic),
		}
		switch {
		case slices.Contains(info.Served, topic) && !c.force:
			p.refusal = fmt.Errorf("a member of group %q still subscribes to %q; deploy without it first, or give --force", g.name, topic)
		case !slices.Contains(info.Topics, topic) && info.Caveat == "" && c.consent.dryRun:
			p.refusal = fmt.Errorf("group %q is not bound to %q, but to %q", g.name, topic, info.Topics)
		}
		return p, err
	})
	cmd.Flags().Var((*nameFlag)(&topic), "topic", "the topic or `pattern`, exactly as it was subscribed")
	cmd.Flags().BoolVar(&c.force, "force", false, "continue even if a member still subscribes to it")
	return cmd
}

func (a *app) deleteGroupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete --group NAME",
		Short:   "Delete a group permanently, with all its objects",
		Example: "  holdfast group delete --group mail --dry-run",
	}
	c := a.changeCommand(cmd, func(ctx context.Context, c *groupChange, g remoteGroup) (plan, error) {
		info, err := c.describe(ctx, g)
		what := fmt.Sprintf("delete group %q for good, which has %s", g.name, contents(info))
		p := plan{what: strings.Join(append([]string{what}, info.Objects...), "\n  "), do: g.Delete, done: fmt.Sprintf("deleted group %q", g.name)}
		if !c.force && (info.Members > 0 || info.Backlog > 0 || info.Dead > 0) {
			p.refusal = fmt.Errorf("group %q has %s; give --force to delete it anyway", g.name, contents(info))
		}
		return p, err
	})
	cmd.Flags().BoolVar(&c.force, "force", false, "continue even if it has members, events or dead letters")
	return cmd
}

func (a *app) orderCommand() *cobra.Command {
	var partitions limitFlag
	cmd := &cobra.Command{
		Use:     "order --group NAME [--partitions N]",
		Short:   "Make a stopped group ordered, or change its partitions",
		Example: "  holdfast group order --group search --partitions 16",
	}
	a.changeCommand(cmd, func(ctx context.Context, c *groupChange, g remoteGroup) (plan, error) {
		if err := (transport.GroupChange{Group: g.name, Ordered: true, Partitions: int(partitions)}).Validate(); err != nil {
			return plan{}, err
		}
		info, err := c.describe(ctx, g)
		what, settings := fmt.Sprintf("make group %q ordered", g.name), "Ordered set"
		if partitions > 0 {
			what += ", with " + counted(int(partitions), "partition")
			settings += fmt.Sprintf(" and Partitions of %d", partitions)
		}
		return plan{
			what: what + "; it has " + contents(info), refusal: mustBeStopped(info),
			do:   func(ctx context.Context) error { return g.SetOrdered(ctx, int(partitions)) },
			done: fmt.Sprintf("group %q is ordered; start its members with %s", g.name, settings),
		}, err
	})
	cmd.Flags().Var(&partitions, "partitions", "how many partitions it has afterwards, up to 64; unset keeps them, or takes the default")
	return cmd
}

func mustBeStopped(g eventbus.GroupInfo) error {
	if g.Members > 0 {
		return fmt.Errorf("group %q has %s; stop the service first", g.Name, counted(g.Members, "member"))
	}
	return nil
}
