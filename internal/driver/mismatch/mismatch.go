// Package mismatch words a transport's refusal of a member whose ordering is not its group's.
package mismatch

import "fmt"

// Ordered is for a member that has asked for the opposite of what its group is.
func Ordered(asked bool) string {
	if asked {
		return `it is not ordered, but the subscription has Ordered; stop its members and run "holdfast group order", or call Group.SetOrdered`
	}
	return "it is ordered, which cannot be turned off; set Ordered in the subscription, or use a new group"
}

// Partitions is for a member that has asked for another number than its group has. That is 0 if it is unknown.
func Partitions(asked, has int) string {
	number := "another number of"
	if has > 0 {
		number = fmt.Sprint(has)
	}
	return fmt.Sprintf(`it has %s partitions, but the subscription's Partitions, or its default, is %d; set Partitions to match, or change the group with "holdfast group order"`, number, asked)
}
