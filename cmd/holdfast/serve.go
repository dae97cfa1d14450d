package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/database"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/serve"
	pages "github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

const tokenVariable = "HOLDFAST_CONSOLE_TOKEN"

// serving is one run of the console command.
type serving struct {
	app    *app
	screen *screen // for its policy
	cfg    pages.Config

	listen, tokenFile                   string
	contracts                           []string
	db                                  tableFlags
	eventsTable, outboxTable, sagaTable string
}

func (a *app) consoleCommand() *cobra.Command {
	s := &serving{app: a, screen: a.newScreen()}
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve web pages that show what is stuck, and repair it",
		Long: `Serve web pages that show what is stuck and why, and repair it.

It prints the address to open. It is read-only without --allow-changes, and it
always asks for a token, which it makes if none is given. With --db it also
shows the event log, the outbox and the sagas that the database has.`,
		Example: "  holdfast console --namespace shop --allow-changes",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8642", "the `address` to listen on; a port alone is on loopback, and 0.0.0.0:PORT is on every interface")
	flags.BoolVar(&s.cfg.AllowChanges, "allow-changes", false, "let visitors pause groups, replay and purge dead letters, and repair the outbox")
	flags.Var((*nameFlag)(&s.tokenFile), "token-file", "the `file` with the token that visitors need (or set "+tokenVariable+" to the token)")
	flags.StringSliceVar(&s.cfg.Hosts, "host", nil, "a host `name` by which it is reached, besides localhost and IP addresses; repeat it for more")
	flags.StringVar(&s.cfg.Title, "title", "", "the `text` that names the system on each page, if not the namespace")
	flags.StringArrayVar(&s.contracts, "contract", nil, "a service's AsyncAPI `file`, for the map; repeat it for more")
	flags.Var((*nameFlag)(&s.db.db), "db", "the `database`: a postgres:// or mysql:// URL, or an SQLite file (or set "+dbVariable+")")
	flags.Var((*nameFlag)(&s.eventsTable), "events-table", "the event log's `table`, if it is not holdfast_events")
	flags.Var((*nameFlag)(&s.outboxTable), "outbox-table", "the outbox's `table`, if it is not holdfast_outbox")
	flags.Var((*nameFlag)(&s.sagaTable), "saga-table", "the sagas' `table`, if it is not holdfast_saga")
	s.screen.addRedactFlag(cmd)
	a.addManagementFlag(cmd)
	return cmd
}

func (s *serving) run(ctx context.Context) error {
	a := s.app
	if a.getenv("GOGC") == "" { // most of the heap is snapshots, which cost the collector nothing
		defer debug.SetGCPercent(debug.SetGCPercent(40))
	}
	made, err := s.readToken()
	if err = errors.Join(err, s.readContracts()); err != nil {
		return err
	}
	if cmp.Or(s.db.db, a.getenv(dbVariable)) != "" {
		closeDB, err := s.openTables()
		if err != nil {
			return err
		}
		defer closeDB()
	}
	logger := slog.New(slog.NewTextHandler(a.console.out, nil))
	a.useManagement()
	a.broker.AdminOnly = true
	bus, _, err := a.newBus(eventbus.Config{Logger: logger, Redact: s.screen.policy})
	if err != nil {
		return err
	}
	defer disconnect(bus)

	listener, address, err := serve.Listen(ctx, s.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer func() { _ = listener.Close() }()
	s.cfg.Title, s.cfg.Hosts = cmp.Or(s.cfg.Title, a.broker.Namespace), append(s.cfg.Hosts, address.Host)
	site, err := pages.New(bus, s.cfg)
	if err != nil {
		return err
	}
	defer func() { _ = site.Close(context.WithoutCancel(ctx)) }() // it fails only if its context ends
	if made {
		address.RawQuery = url.Values{"token": {s.cfg.Token}}.Encode()
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		a.console.say("warning: this is plain HTTP, and not on loopback; put a proxy with TLS in front of it")
	}
	a.console.say("the console is at the address below; %s", map[bool]string{true: "it can make changes", false: "it is read-only without --allow-changes"}[s.cfg.AllowChanges])
	if _, err := fmt.Fprintln(a.stdout, address); err != nil {
		return writeError(err)
	}
	return serve.Until(ctx, listener, site, logger)
}

// readToken takes none from an argument, which the process list would show.
func (s *serving) readToken() (made bool, err error) {
	source := tokenVariable
	text, set := s.app.lookupEnv(source)
	if s.tokenFile != "" {
		content, err := readKeyFile(s.tokenFile)
		if err != nil {
			return false, fmt.Errorf("--token-file takes the path of a file with the token: %w", err)
		}
		source, text, set = s.tokenFile, strings.TrimPrefix(string(content), byteOrderMark), true
	}
	switch s.cfg.Token = strings.TrimSpace(text); {
	case !set:
		s.cfg.Token = rand.Text()
	case s.cfg.Token == "":
		return false, fmt.Errorf("%s is empty; give it the token, or leave it out to have one made", source)
	case ops.Escape(s.cfg.Token) != s.cfg.Token:
		return false, fmt.Errorf("%s must have the token alone, as one line of UTF-8", source)
	}
	return !set, nil
}

func (s *serving) readContracts() error {
	for _, path := range s.contracts {
		document, err := readFile(path, ops.MaxContract)
		if err == nil {
			_, err = ops.ReadContract(document)
		}
		if err != nil {
			return fmt.Errorf("--contract %s: %w", strconv.Quote(path), err)
		}
		s.cfg.Contracts = append(s.cfg.Contracts, document)
	}
	return nil
}

// openTables does not connect, so that the console starts while the database is down. Each page says if its tables are missing.
func (s *serving) openTables() (closeDB func(), err error) {
	mode := database.ReadOnly
	if s.cfg.AllowChanges {
		mode = database.ReadWrite
	}
	db, dialect, err := s.app.openTables(s.db, "database", mode)
	if err != nil {
		return nil, err
	}
	closeDB = func() { _ = db.Close() }
	store, err := eventlog.NewSQLStore(db, eventlog.SQLConfig{Dialect: dialect, Table: s.eventsTable})
	if err == nil {
		s.cfg.Events, err = eventlog.NewReader(store)
	}
	if err == nil {
		s.cfg.Outbox, err = outbox.New(db, outbox.Config{Dialect: dialect, Table: s.outboxTable})
	}
	if err == nil {
		s.cfg.Sagas, err = saga.NewStore(s.cfg.Outbox, saga.StoreConfig{Table: s.sagaTable})
	}
	if err != nil {
		closeDB()
	}
	return closeDB, err
}
