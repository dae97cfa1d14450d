package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAsyncAPIsParserAcceptsContracts(t *testing.T) {
	t.Parallel()
	modules := os.Getenv("HOLDFAST_TEST_ASYNCAPI")
	if modules == "" {
		const reason = "needs @asyncapi/parser, and HOLDFAST_TEST_ASYNCAPI is unset: run scripts/e2e"
		if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	output := func(cmd *exec.Cmd) []byte {
		cmd.Stderr = t.Output()
		out, err := cmd.Output()
		check.OK(t, err)
		return out
	}
	printed := func(example string) string {
		return string(output(exec.CommandContext(t.Context(), "go", "-C", "..", "run", "./examples/"+example, "--asyncapi")))
	}
	sample, err := os.ReadFile("../eventbus/contract/testdata/v1/asyncapi.json") // package contract's tests hold it to today's output
	check.OK(t, err)
	documents, err := json.Marshal(map[string]string{
		"blog": printed("blog"), "wallet": printed("wallet"), "sample": string(sample),
		"bad reference": strings.Replace(string(sample), "#/components/schemas/", "#/$defs/", 1),
		"bad schema":    strings.ReplaceAll(string(sample), `"integer"`, `"int"`),
	})
	check.OK(t, err)

	parser := exec.CommandContext(t.Context(), "node", "testdata/asyncapi.cjs")
	parser.Env, parser.Stdin = append(os.Environ(), "NODE_PATH="+modules), bytes.NewReader(documents)
	var verdicts map[string]struct{ Operations, Problems []string }
	check.OK(t, json.Unmarshal(output(parser), &verdicts))

	for name, operation := range map[string]string{
		"blog": "receive.user.created.in.notifications", "wallet": "send.wallet.posted", "sample": "receive.cart.price",
	} {
		if v := verdicts[name]; len(v.Problems) > 0 || !slices.Contains(v.Operations, operation) {
			t.Errorf("%s has the operations %q and the problems %q; want %s and no problem", name, v.Operations, v.Problems, operation)
		}
	}
	for name, problem := range map[string]string{"bad reference": "invalid-ref", "bad schema": "must be equal to one of the allowed values"} {
		check.List(t, "the operations of the document with a "+name, verdicts[name].Operations)
		check.Contains(t, strings.Join(verdicts[name].Problems, "\n"), problem)
	}
}
