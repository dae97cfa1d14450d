package console_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func inMemory(t *testing.T, test func(*testing.T, *service, site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tr := newMemory(t)
		test(t, newService(t, tr), newSite(t, tr.Peer(), changes))
	})
}

func TestDeadLettersHaveFiltersAndPages(t *testing.T) {
	inMemory(t, func(_ *testing.T, s *service, a site) {
		s.bury(100)
		time.Sleep(2 * time.Hour)
		s.bury(20)
		all := s.dead()
		first := a.get(mail).is(http.StatusOK, "120 dead letters", "1 to 50 of 120", all[119])
		a.get(a.get(first.link("Next")).link("Next")).is(http.StatusOK, "101 to 120 of 120", all[0]+" ")
		a.get(mail+"&page=9").is(http.StatusOK, "101 to 120 of 120", all[0]+" ")
		a.get(first.link("no account")).is(http.StatusOK, "24 dead letters of this cause")
		for filter, want := range map[string]string{
			"q=+ORDER-11+": "11 dead letters found", "within=7d": "120 dead letters found", "within=1h": "20 dead letters found", "topic=order.*": "120 dead letters found",
			"topic=user.%23": "No dead letter matches", "q=" + iban: "No dead letter matches", "q=" + secret: "No dead letter matches", "cause=0123456789": "No dead letter matches",
		} {
			a.get(mail+"&"+filter).is(http.StatusOK, want)
		}
	})
}

func TestAChangeTouchesOnlyWhatWasShownHoweverOftenItIsSent(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service, a site) {
		s.bury(10)
		confirm := a.get(a.get(a.get(mail).link("no account")).link("Purge all 2")).is(http.StatusOK, "Purge 2 dead letters of mail?", "order-5", "order-10", "deleted permanently")
		time.Sleep(time.Second)
		s.bury(5)
		a.await(a.submit(confirm), "2 of 2 dead letters purged", "Finished")
		a.submit(confirm)
		check.Equal(t, "the purges in the log", a.log.Count("change=purge"), 1)
		check.Contains(t, a.log.String(), "result=finished done=2")

		// A console that has been restarted knows nothing of the first time.
		a.await(a.submit(confirm, "run", strings.Repeat("B", 26)), "0 of 2", "had gone")
		left := s.dead()
		check.Equal(t, "the dead letters left", len(left), 13)

		ticks := regexp.MustCompile(`name="letter" value="(\w+)"`).FindAllStringSubmatch(a.await(mail, "13 dead letters").Body.String(), 2)
		s.fixed.Store(true)
		confirm = a.get("confirm?do=replay&ticked=1&group=mail&letter="+ticks[0][1]+"&letter="+ticks[1][1]).is(http.StatusOK, "Replay 2 dead letters")
		a.await(a.submit(confirm, "rate", "5"), "Finished")
		check.List(t, "the events handled", s.handled.All(), left[11:]...)
		a.await("letter?group=mail&letter="+ticks[0][1], "is gone").is(http.StatusNotFound)
	})
}

func TestASecondRunOfAGroupIsRefusedWithALinkToTheFirst(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service, a site) {
		s.bury(5).fixed.Store(true)
		purge := a.get("confirm?do=purge&group=mail").is(http.StatusOK, "Their main causes * timed out after * 4 no account [redacted] for * 1")
		run := a.submit(a.get("confirm?do=replay&group=mail"), "rate", "0.1")
		check.Equal(t, "the link", a.post(purge).is(http.StatusConflict, "under way").link("Show it"), run)
		a.get("confirm?do=purge&group=mail").is(http.StatusOK, "Nothing to confirm", "one replay or purge at a time")
	})
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service, a site) {
		s.bury(3)
		for page, want := range map[string]string{
			mail + "&page=x": "The page", mail + "&within=week": "length of time", mail + "&topic=a..b": "The topic", mail + "&since=today": `"since"`,
			mail + "&q=" + strings.Repeat("x", 3000): "the limit is 2048", mail + "&q=%zz": "cannot be read", "dead?group=a+b": "has a space",
			"letter?group=mail": "no letter", "letter?group=mail&letter=abc": "cut short", "replay?run=x": "does not name a replay",
			"confirm?do=purge": "no group", "confirm?do=burn&group=mail": "no change", "confirm?do=purge&group=mail&ticked=1": "No dead letter is selected",
			"confirm?do=retry&row=1": "no outbox",
		} {
			a.get(page).is(http.StatusBadRequest, want)
		}
		a.get("dead?group=absent").is(http.StatusNotFound, `no group "absent"`)
		a.get("replay?run="+strings.Repeat("A", 26)).is(http.StatusNotFound, "No running console knows")
		confirm := a.get("confirm?do=replay&group=mail")
		for _, rate := range []string{"", "1,5", "0", "NaN", "1e9"} {
			a.post(confirm, "rate", rate).is(http.StatusBadRequest, "rate is")
		}
		a.post(confirm, "rate", "5", "filler", strings.Repeat("x", 100<<10)).is(http.StatusBadRequest, "too large")
		a.send(http.MethodPost, "change?do=purge&group=mail&count=3&shown="+now()+"&run="+strings.Repeat("A", 26), nil).is(http.StatusBadRequest, "no through")
		purge := a.get("confirm?do=purge&group=mail").is(http.StatusOK, "Purge 3")
		time.Sleep(16 * time.Minute)
		a.post(purge).is(http.StatusConflict, "out of date")
		time.Sleep(time.Minute)
		check.Equal(t, "the dead letters", len(s.dead()), 3)
	})
}

func TestALinkFromAnotherReplicaIsLookedForOnceBeforeItsLetterIsCalledGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newMemory(t)
		s, stale := newService(t, tr).bury(1), newSite(t, tr.Peer(), changes)
		old := stale.get(mail).link("order-1")
		time.Sleep(time.Second)
		_, err := s.Group("mail").Replay(t.Context(), eventbus.DeadFilter{All: true}) // which leaves the count as it was
		check.OK(t, err)
		synctest.Wait()
		fresh := newSite(t, tr.Peer(), changes).get(mail).link("order-1")
		stale.get(fresh).is(http.StatusOK)
		stale.await(fresh, "kettle")
		stale.await(old, "is gone")
	})
}

func fail(t *testing.T, bus *eventbus.Bus, cause string, msgs ...*eventbus.Message) {
	_, err := bus.Subscribe(t.Context(), eventbus.Subscription{Group: "other", Topics: []string{"t"}}, func(context.Context, *eventbus.Message) error { return errors.New(cause) })
	check.OK(t, errors.Join(err, bus.Publish(t.Context(), msgs...)))
	synctest.Wait()
}

func TestControlCharactersAreShownAndAnUnreadableBodyIsWithheld(t *testing.T) {
	inMemory(t, func(_ *testing.T, s *service, a site) {
		fail(a.t, s.Bus, "paid \u202e001 \x1b[31m", &eventbus.Message{ID: "odd", Topic: "t", Key: "k\xff", Body: []byte("my " + secret)})
		a.get(a.get("dead?group=other").link("odd")).is(http.StatusOK, `paid \u202e001 \x1b[31m`, `k\xff`, "It is withheld")
	})
}

func TestABodyThatASnapshotHadNoRoomForIsFetched(t *testing.T) {
	inMemory(t, func(_ *testing.T, s *service, a site) {
		var large []*eventbus.Message
		for n := range 110 {
			noise := make([]byte, 130<<10)
			rand.Read(noise)
			large = append(large, &eventbus.Message{ID: fmt.Sprint("large-", n), Topic: "t", Body: fmt.Appendf(nil, `{"n":%d,"noise":"%x"}`, n, noise)})
		}
		large = append(large, &eventbus.Message{ID: "last", Topic: "t", Body: []byte(`{"item":"toaster"}`)})
		fail(a.t, s.Bus, "too large", large...)
		letter := a.await("dead?group=other&q=last", "1 dead letter found").link("last")
		a.get(letter).is(http.StatusOK, "had no room")
		a.await(letter, "toaster")
		a.get(a.get("dead?group=other&q=large-0").link("large-0")).is(http.StatusOK, "its first 256 KiB")
	})
}

func TestTheMapHasThePublishersOfContracts(t *testing.T) {
	placed, unheard := eventbus.NewTopic[string]("order.placed"), eventbus.NewTopic[string]("order.lost")
	document, err := contract.New("shop", "1").Publishes(placed, unheard).Subscribes(eventbus.Subscription{Group: "planned"}, placed.Route(nil)).AsyncAPI()
	check.OK(t, err)
	tr := newMemory(t)
	newService(t, tr)
	newSite(t, tr.Peer(), console.Config{}).await("map", "order.placed not known mail", "does not know who publishes")
	newSite(t, tr.Peer(), console.Config{Contracts: [][]byte{append([]byte("\uFEFF"), document...)}}).
		await("map", "order.placed shop mail , planned", "order.lost: No group handles it", "planned: The broker does not list it")
}

// plain is a transport of somebody else's, with no more than the first release asked for.
type plain struct{ transport.Transport }

func (p plain) Capabilities() transport.Capabilities {
	can := p.Transport.Capabilities()
	can.Admin, can.Registry, can.Coordinator = struct{ transport.Admin }{can.Admin}, nil, nil
	return can
}

func TestATransportThatCannotListItsGroupsStillHasItsDeadLettersRepaired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newMemory(t)
		s, a := newService(t, tr).bury(3), newSite(t, plain{tr.Peer()}, changes)
		s.fixed.Store(true)
		page := a.get(a.get("?q=mail").is(http.StatusOK, "cannot list its groups").link("by its name")).is(http.StatusOK, "3 dead letters")
		check.Equal(t, "whether it offers a pause", strings.Contains(page.text(), "Pause"), false)
		a.await(a.submit(a.get(page.link("Replay all")), "rate", "5"), "Finished", "3 of 3", "knows only of its own")
	})
}
