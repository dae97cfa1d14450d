package main

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestNoChangeBreaksTheContract(t *testing.T) { Contract.Check(t, "testdata/asyncapi.json") }

func TestTheContractHasEveryTopicThatARunPublishes(t *testing.T) {
	var document strings.Builder
	check.OK(t, printContract(&document))
	for line := range strings.Lines(output(t, "memory://")) {
		check.Contains(t, document.String(), `"send.`+strings.Fields(line)[0]+`"`)
	}
}
