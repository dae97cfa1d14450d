package main

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/holdfast/holdfast/eventbus/outbox"
)

// Database has the shop's own tables, on any of the databases that Holdfast supports.
type Database struct {
	*sql.DB
	Dialect outbox.Dialect
}

// openDatabase picks a driver. A service of your own has one database, and needs one line of this.
func openDatabase(where string) (*Database, error) {
	driver, dialect := "sqlite", outbox.SQLite
	switch scheme, dsn, isURL := strings.Cut(where, "://"); {
	case !isURL:
		where += "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_txlock=immediate"
	case scheme == "postgres" || scheme == "postgresql":
		driver, dialect = "pgx", outbox.PostgreSQL
	case scheme == "mysql":
		driver, dialect, where = "mysql", outbox.MySQL, dsn
	default:
		return nil, errors.New("the database must start with postgres:// or mysql://, or be the path of an SQLite file")
	}
	db, err := sql.Open(driver, where)
	return &Database{db, dialect}, err
}

// The last three tables have no unique key, so only Holdfast keeps an event from being written twice.
var tables = []string{
	`shop_stock (item varchar(64) PRIMARY KEY, available integer NOT NULL)`,
	`shop_accounts (customer varchar(64) PRIMARY KEY, balance integer NOT NULL)`,
	`shop_orders (id varchar(64) PRIMARY KEY, total integer NOT NULL)`,
	`shop_till (order_id varchar(64) NOT NULL, amount integer NOT NULL)`,
	`shop_parcels (order_id varchar(64) NOT NULL, item varchar(64) NOT NULL, quantity integer NOT NULL)`,
	`shop_outcomes (order_id varchar(64) NOT NULL, outcome varchar(64) NOT NULL)`,
}

// Migrate creates the tables that are missing.
func (db *Database) Migrate(ctx context.Context) error {
	for _, table := range tables {
		if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS `+table); err != nil {
			return err
		}
	}
	return nil
}

// Write runs a statement, and reports whether it changed a row.
func (db *Database) Write(ctx context.Context, tx outbox.Tx, statement string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, db.bind(statement), args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// Number returns the result of a query for one.
func (db *Database) Number(ctx context.Context, query string, args ...any) (n int, err error) {
	err = db.QueryRowContext(ctx, db.bind(query), args...).Scan(&n)
	return n, err
}

// bind numbers the parameters for PostgreSQL.
func (db *Database) bind(statement string) string {
	for n := 1; db.Dialect == outbox.PostgreSQL && strings.Contains(statement, "?"); n++ {
		statement = strings.Replace(statement, "?", "$"+strconv.Itoa(n), 1)
	}
	return statement
}
