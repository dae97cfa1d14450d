//go:build unix

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// With this variable set, the test binary is a replica.
const replicaVariable = "HOLDFAST_TEST_REPLICA"

func TestMain(m *testing.M) {
	if encoded := os.Getenv(replicaVariable); encoded != "" {
		fmt.Fprintln(os.Stderr, serveAsReplica(encoded))
		os.Exit(1)
	}
	os.Exit(rabbittest.Main(kafkatest.Around(sqltest.Tests{M: m})))
}

func TestEachCheckoutHasItsEndEachTimeThatTheShopRuns(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) (url, db string){
		"with nothing installed": func(t *testing.T) (string, string) { t.Parallel(); return "memory://", "" },
		"on NATS and MySQL": func(t *testing.T) (string, string) {
			db := sqltest.MySQL(t)
			return natstest.Start(t).URL(), "mysql://" + db.DSN
		},
	} {
		t.Run(name, func(t *testing.T) {
			url, db := open(t)
			for range 2 {
				var out strings.Builder
				check.OK(t, run(t.Context(), url, db, "", &out))
				check.Contains(t, out.String(), "published stock.reserve; set unpaid", "timer unpaid")
				// On a slow machine, the timer may pass the answer about the stock. The ends are the same.
				check.List(t, "the ends", slices.DeleteFunc(strings.Split(out.String(), "\n"), func(line string) bool { return line == "" || line[0] == ' ' }),
					"ada orders a kettle and pays: shipped, and charged 20",
					"ben pays before his order has reached the shop: shipped, and charged 20",
					"cy has paid for more kettles than there are: out of stock, and charged 0",
					"di has too little money: declined, and charged 0",
					"eve pays after her time has run out: not paid in time, and charged 0",
					"Kettles left: 1 of 3")
			}
		})
	}
}
