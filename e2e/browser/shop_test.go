package browser

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// The shop needs nothing installed. Its subtests share one, and a tab.
func TestTheShopsFailuresCanBeLookedAtAndRepaired(t *testing.T) {
	t.Parallel()
	first := newTab(t)
	first.open(start(t, install(t, "./examples/shop"), "--console", "127.0.0.1:0").String())
	home := first.address()
	if strings.Contains(home, "token") {
		t.Errorf("the address %s still has the token", home)
	}
	page := func(name string, test func(*testing.T, *tab)) {
		t.Run(name, func(t *testing.T) {
			b := &tab{t, first.ctx}
			b.open(home)
			b.follow("nav", name)
			test(t, b)
		})
	}

	page("Overview", func(_ *testing.T, b *tab) {
		b.sees("tbody tr:first-child", "mail", "Failing") // which it learns by refreshing
		b.sees("#group-reports", "No members", "shipping.shipped")
		b.examine("overview")
		b.search("payment.re")
		b.await(`document.querySelectorAll("tbody tr").length === 1`)
		b.sees("tbody", "payments")
	})

	page("Dead letters", func(t *testing.T, b *tab) {
		b.follow("tbody", "mail")
		b.sees("#causes", "send to *: smtp 421 service not available at * 45")
		b.examine("dead")
		b.follow("#letters", "Next")
		b.sees(".pager", "51 to")
		b.follow("#causes", "no template")
		b.search("-0008")
		b.sees("#letters", "1 dead letter of this cause")
		b.follow("#letters tbody", "-")
		b.sees("#body", `"Language": "cy"`, `"Token": "[redacted]"`)
		b.examine("letter")
		letter := b.address()
		b.follow("#title", "Purge")
		b.follow("#ask", "Purge")
		b.sees("#run", "1 of 1 dead letter purged", "Finished")
		b.open(letter)
		b.sees("main", "This dead letter is gone")

		b.follow("#title", "mail")
		b.follow("#causes", "smtp")
		b.follow("#actions", "Replay all 45")
		b.follow("#ask", "Start the replay")
		b.sees("#run", "45 of 45", "Finished")
		b.follow("#title", "Show its dead letters")
		b.sees("#causes tbody tr:only-child", "no template")
		check.Equal(t, "the address", b.address(), home+"dead?group=mail")
	})

	page("Map", func(_ *testing.T, b *tab) {
		b.await(`["shop", "order.placed", "saga.checkout", "reports"].every(name => [...document.querySelectorAll("#picture text")].some(e => e.textContent === name))`)
		b.examine("map")
		b.follow("#picture", "shipping.shipped")
		b.await(`document.querySelectorAll("#picture path").length === 3`) // from the shop, to the saga and the reports
		b.follow("#picture", "reports")
		b.sees("#counts", "No members")
	})

	page("Events", func(_ *testing.T, b *tab) {
		b.examine("events")
		b.tick("[name=failures]")
		b.follow("#search", "Search")
		b.sees("tbody", "mail.send", "dead-lettered")
		b.follow("nav", "Sagas")
		b.follow("#counts", "checkout: shipped")
		b.follow("#instances tbody", "-")
		order := strings.TrimPrefix(b.text("h1"), "checkout ")
		b.follow("nav", "Events")
		b.search(order)
		b.sees("tbody", "order.placed", "shipping.shipped")
		b.leave(func() {
			b.await(`([...document.querySelectorAll("tbody tr")].find(r => r.innerText.includes("order.placed")).querySelector("a").click(), true)`)
		})
		b.sees(".tree > li > ul > li", "stock.reserve")
		b.sees("#body", order)
		b.examine("event")
	})

	page("Outbox", func(_ *testing.T, b *tab) {
		b.sees("#failures", "invoice.issued", "parked", "may not publish")
		b.sees("#delayed", "saga.", "in 2")
		b.examine("outbox")
		b.tick("#failures [data-all]")
		b.follow("#actions", "Discard selected")
		b.sees("main", "Discard 1 row?", "never be sent")
		b.follow("#ask", "Cancel")
		b.follow("#actions", "Retry all")
		b.follow("#ask", "Retry")
		b.sees("#failures", "No row has failed")
	})

	page("Sagas", func(_ *testing.T, b *tab) {
		b.sees("#counts", "checkout: awaiting payment", "checkout: shipped", "checkout: declined")
		b.examine("sagas")
		b.follow("#counts", "awaiting payment")
		b.follow("#instances tbody", "-0007")
		b.sees("#timers", "unpaid", "in 2")
		b.sees("#history", "order.placed", "stock.reserved")
		b.sees("#state", `"Total": 20`)
		b.examine("instance")
	})
}
