package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/database"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/transport"
)

const inboxVariable = "HOLDFAST_INBOX_DB"

// renaming is the flags of group rename.
type renaming struct{ to, db, table string }

func (a *app) renameCommand() *cobra.Command {
	var r renaming
	cmd := &cobra.Command{
		Use:     "rename --group NAME --to NAME",
		Short:   "Give a stopped group another name, with its events, dead letters and inbox records",
		Example: "  holdfast group rename --group mail --to notify",
	}
	a.changeCommand(cmd, r.prepare)
	cmd.Flags().Var((*nameFlag)(&r.to), "to", "the group's new `name`")
	cmd.Flags().Var((*nameFlag)(&r.db), "inbox-db", "the `database` of the group's inbox, if it has one: a postgres:// or mysql:// URL, or an SQLite file (or set "+inboxVariable+")")
	cmd.Flags().Var((*nameFlag)(&r.table), "inbox-table", "the inbox's `table`, if it is not holdfast_inbox")
	return cmd
}

func (r *renaming) prepare(ctx context.Context, c *groupChange, g remoteGroup) (plan, error) {
	switch r.db = cmp.Or(r.db, c.app.getenv(inboxVariable)); {
	case r.to == "":
		return plan{}, errors.New("no new name: give --to")
	case r.db == "" && r.table != "":
		return plan{}, errors.New("--inbox-table needs --inbox-db or " + inboxVariable)
	}
	checkInbox := func(in *outbox.Inbox) error { return in.Check(ctx) }
	if err := cmp.Or(refuseURL("--to", r.to), transport.GroupChange{Group: g.name, NewName: r.to}.Validate(), r.withInbox(checkInbox)); err != nil {
		return plan{}, err
	}
	renameInbox := func(ctx context.Context) error {
		return r.withInbox(func(in *outbox.Inbox) error { return in.Rename(ctx, g.name, r.to) })
	}
	p := plan{done: fmt.Sprintf("renamed group %q to %q", g.name, r.to)}

	info, err := c.describe(ctx, g)
	if errors.Is(err, transport.ErrNoGroup) && r.db != "" { // an earlier run may have got as far as the inbox
		if _, missing := g.bus.Group(r.to).Status(ctx); missing == nil {
			p.what, p.do = fmt.Sprintf("move the inbox records of %q, which the broker no longer has, to group %q", g.name, r.to), renameInbox
			return p, nil
		}
	}
	inbox := "with its inbox records"
	if r.db == "" {
		inbox = "without inbox records, which take --inbox-db"
	}
	p.what, p.refusal = fmt.Sprintf("rename group %q to %q, %s; it has %s", g.name, r.to, inbox, contents(info)), mustBeStopped(info)
	p.do = func(ctx context.Context) error {
		if err := g.Rename(ctx, r.to); err != nil {
			return err
		}
		return renameInbox(ctx)
	}
	return p, err
}

// withInbox does nothing if there is no inbox.
func (r *renaming) withInbox(use func(*outbox.Inbox) error) error {
	if r.db == "" {
		return nil
	}
	db, dialect, err := database.Open(r.db, database.ReadWrite)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	in, err := outbox.NewInbox(db, outbox.InboxConfig{Dialect: dialect, Table: r.table})
	if err != nil {
		return err
	}
	return use(in)
}
