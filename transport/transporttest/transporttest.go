// Package transporttest checks that a transport, including your own, meets the contract of package transport. Call
// [Run] from a test:
//
//	func TestConformance(t *testing.T) {
//		transporttest.Run(t, func(t *testing.T) transporttest.Broker { ... })
//	}
//
// Each subtest is named for the promise that it checks. A subtest is skipped only when the transport's
// [transport.Capabilities] say that it does not make that promise.
package transporttest

import (
	"testing"

	"github.com/holdfast/holdfast/transport"
)

// Broker is one test's own empty namespace on a real broker. If the broker needs a setting to order events across
// topics, turn that on for the topics that begin with "deploy.". Every field but DeadLetters and Objects is
// required.
type Broker struct {
	// Open returns a new transport to the namespace, as another process would have. The suite closes it.
	Open func() transport.Transport

	// DeadLetters returns a group's dead letters, and leaves them in place. It lets a plain client check what is
	// stored. If it is unset, the suite uses the transport's own [transport.Admin], so a transport with no Admin must
	// set it.
	DeadLetters func(group string) []transport.Dead

	// Objects names all that the broker has in the namespace, as its own tools list it: queues, bindings, consumers,
	// topics, stored keys and so on. With it the suite checks that no name mentions a group that was deleted or renamed.
	Objects func() []string

	// Cut closes the connections of this Broker's transports, and refuses new ones.
	Cut Fault

	// Silence drops all their bytes, and closes nothing. A broker with no network link may use its Cut here.
	Silence Fault

	// Restart kills the server; ending the fault starts it again on the same data. No other subtest runs meanwhile, so
	// they may all share one server.
	Restart Fault
}

// Fault begins an outage, and returns the function that ends it.
type Fault func() (end func())

// Run runs the suite. It calls newBroker once for each subtest; most of those run in parallel.
func Run(t *testing.T, newBroker func(t *testing.T) Broker) {
	// These publish as fast as they can, which on a small machine would starve the others.
	t.Run("PublisherRidesOutARestart", func(t *testing.T) { b := newBroker(t); RideOut(t, b, b.Restart) })
	t.Run("PublisherRidesOutACutLink", func(t *testing.T) { b := newBroker(t); RideOut(t, b, b.Cut) })
	t.Run("PublisherRidesOutASilentLink", func(t *testing.T) { b := newBroker(t); RideOut(t, b, b.Silence) })
	t.Run("APauseIsRefusedOrHoldsThroughARestart", func(t *testing.T) { aPauseHolds(&rig{T: t, Broker: newBroker(t)}) })
	for _, c := range []struct {
		promise string
		check   func(*rig)
	}{
		{"AWeekOfDeploysLosesNoEventAndLeavesNothing", aWeekOfDeploys},
		{"ANewTopicReachesTheMembersThatHandleIt", func(r *rig) { aNewTopicReachesItsMembers(r, false) }},
		{"ANewTopicKeepsItsPlaceInAnOrderedGroup", func(r *rig) { aNewTopicReachesItsMembers(r, true) }},
		{"ATopicThatNoMemberHandlesIsDeadLetteredInTheEnd", anOrphanedTopicIsDeadLettered},
		{"GroupsAreListedWithTheirTopics", groupsAreListed},
		{"AnUnboundTopicComesNoMore", anUnboundTopicComesNoMore},
		{"ARenamedGroupKeepsAllThatItHad", aRenamedGroupKeepsAll},
		{"AGroupThatIsOrderedLaterKeepsItsBacklogInOrder", aBacklogKeepsItsOrder},
		{"AChangeOfAGroupInUseOrUnknownIsRefused", aChangeIsRefused},
		{"ADeletedGroupLeavesNothingAndStartsAfresh", aDeletedGroupLeavesNothing},
		{"EveryFieldArrivesAsItWasSent", everyFieldArrives},
		{"MissingIDAndTimeAreFilledInOnACopy", missingIDAndTimeAreFilledIn},
		{"AFilledInTimeArrivesExactly", aFilledInTimeArrivesExactly},
		{"EventsOfAKeyArriveInOrder", eventsOfAKeyArriveInOrder},
		{"ABadEventFailsAlone", aBadEventFailsAlone},
		{"AnEventWithNoSubscriberIsNoError", noSubscriberIsNoError},
		{"PatternsMatchWholeWords", patternsMatchWholeWords},
		{"ABadSubscriptionIsRefusedByName", aBadSubscriptionIsRefused},
		{"EachGroupGetsEveryEventAndMembersShareThem", groupsGetAllAndMembersShare},
		{"NamesThatLookAlikeStayApart", namesThatLookAlikeStayApart},
		{"AGroupCollectsFromItsCreationEvenWithNoMember", aGroupCollectsFromItsCreation},
		{"AnEphemeralSubscriptionIsPrivateAndRetries", anEphemeralSubscriptionIsPrivate},
		{"SubscribingFromManyGoroutinesIsSafe", subscribingFromManyGoroutines},
		{"PrefetchBoundsUnsettledDeliveries", prefetchBoundsUnsettled},
		{"AnAckNeverCoversAnEarlierDelivery", anAckNeverCoversAnEarlierDelivery},
		{"AReleasedDeliveryComesAgainAtNoCost", aReleasedDeliveryComesAgain},
		{"ReturnsAreCounted", returnsAreCounted},
		{"ARetryIsNeverEarlyAndGoesToItsGroupOnly", aRetryIsNeverEarly},
		{"ARetryOutlivesItsProcess", aRetryOutlivesItsProcess},
		{"TooLongADelayIsRefused", tooLongADelayIsRefused},
		{"ADeadLetterKeepsTheEventAndItsCause", aDeadLetterKeepsTheEvent},
		{"InspectCountsBacklogMembersAndDeadLetters", inspectCounts},
		{"AnUnknownGroupIsNamedAndNotCreated", anUnknownGroupIsNamed},
		{"ListingDeadLettersLeavesThemInPlace", listingLeavesDeadLetters},
		{"AReplayGoesToItsGroupOnlyWithAFreshBudget", func(r *rig) { aReplayGoesToItsGroup(r, false) }},
		{"AReplayReachesAnOrderedGroup", func(r *rig) { aReplayGoesToItsGroup(r, true) }},
		{"RemovingSomeDeadLettersLeavesTheRest", removingLeavesTheRest},
		{"ASweepEndsThoughItsReplaysDieAgain", aSweepEnds},
		{"AnInterruptedReplayLosesNothing", anInterruptedReplayLosesNothing},
		{"AStaleAckSettlesNothing", aStaleAckSettlesNothing},
		{"LostConnectionsCostNoEvent", lostConnectionsCostNoEvent},
		{"TheFirstConnectErrorGoesToTheCaller", theFirstConnectErrorGoesToTheCaller},
		{"TheObserverHearsOfEachGap", theObserverHearsOfEachGap},
		{"CallsKeepTheirDeadlinesOnASilentLink", callsKeepTheirDeadlines},
		{"CallsFailAfterClose", callsFailAfterClose},
		{"APoisonEventIsDeadLetteredWhileOthersFlow", aPoisonEventIsDeadLettered},
		{"MembersJoinAndLeaveMidStream", membersJoinAndLeave},
		{"OrderedReplicasHandleEachKeyInOrderThroughFailures", orderedReplicasKeepOrder},
		{"AnOrderedKeyThatRetriesHoldsBackNoOther", anOrderedKeyHoldsBackNoOther},
		{"AnOrderedKeyGoesOnInOrderAfterALostConnection", anOrderedKeySurvivesALostConnection},
		{"OrderHoldsAcrossTopicsOrIsRefused", orderHoldsAcrossTopics},
		{"AChangeThatWouldBreakOrderIsRefused", aChangeThatBreaksOrderIsRefused},
		{"TheVersionGateSortsAShuffledStream", theVersionGateSortsAShuffledStream},
		{"TheVersionGateWorksInAnOrderedGroup", theVersionGateWorksWhenOrdered},
		{"ASuspendedMemberLeavesItsEventsInTheBroker", func(r *rig) { aSuspendedMemberLeavesItsEvents(r, false) }},
		{"ASuspendedOrderedMemberGetsItsEventsAgainInOrder", func(r *rig) { aSuspendedMemberLeavesItsEvents(r, true) }},
		{"MembersHearEachOthersNotesThroughALostConnection", membersHearEachOthersNotes},
		{"AnOutageUnderABreakerCostsNoAttempt", anOutageUnderABreakerCostsNothing},
		{"ADelayedEventIsNeverEarlyOrIsRefused", aDelayedEventIsNeverEarly},
		{"APriorityArrivesOrIsRefused", aPriorityArrivesOrIsRefused},
		{"RequestsGetTheirOwnRepliesOrAreRefused", requestsGetTheirOwnReplies},
		{"ARequestEndsByItsDeadlineWhenTheLinkIsCut", aRequestEndsWhenTheLinkIsCut},
	} {
		t.Run(c.promise, func(t *testing.T) {
			t.Parallel()
			c.check(&rig{T: t, Broker: newBroker(t)})
		})
	}
}
