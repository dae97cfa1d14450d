// Package ops is what the command and the console both do, so that they cannot disagree: how an event is shown, how dead
// letters are grouped and picked, and how they are replayed. It links no broker's client and no SQL driver.
package ops
