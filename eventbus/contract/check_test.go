package contract_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAMissingFileFailsAndIsNotWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "asyncapi.json")
	check.Contains(t, run(t, of[order](), path, "").failure, path+" does not exist", "HOLDFAST_CONTRACT=update")
	_, err := os.Stat(path)
	check.Is(t, err, fs.ErrNotExist)
}

func TestAnAdditionIsPointedOutUntilItIsRecorded(t *testing.T) {
	path := commit(t, of[order]())
	r := run(t, of[optional](), path, "")
	check.Equal(t, "the failure", r.failure, "")
	check.Contains(t, r.log, "out of date", `the field "note" is new`, "HOLDFAST_CONTRACT=update")
	check.Contains(t, run(t, of[optional](), path, "exact").failure, "out of date", `the field "note" is new`)

	check.Contains(t, run(t, of[optional](), path, "update").log, "wrote "+path)
	check.Equal(t, "the check after the update", run(t, of[optional](), path, "exact"), result{})
	check.Contains(t, run(t, of[order](), path, "").failure, `"note" was removed`)
}

func TestABreakIsRecordedOnlyIfItsTopicIsAcceptedByName(t *testing.T) {
	path := commit(t, of[order]().Publishes(eventbus.NewTopic[order]("order")))
	before, broken := read(t, path), of[removed]()
	for mode, want := range map[string]string{
		"update":              "HOLDFAST_CONTRACT=accept:order,order.placed",
		"accept:":             `"total" was removed`,
		"accept:order":        `"total" was removed`,
		"accept:order.placed": "topic order is no longer published",
		"1":                   `HOLDFAST_CONTRACT is "1"; it must be update, exact or accept:TOPIC`,
	} {
		check.Contains(t, run(t, broken, path, mode).failure, want)
		check.Equal(t, "whether "+mode+" left the file alone", read(t, path) == before, true)
	}
	r := run(t, broken, path, "accept:order,order.placed")
	check.Equal(t, "the failure", r.failure, "")
	check.Contains(t, r.log, `"total" was removed`)
	check.Equal(t, "the next check", run(t, broken, path, "exact"), result{})
}

func TestTheFileIsReadHoweverItWasSaved(t *testing.T) {
	path := commit(t, of[deep[order]]())
	text := read(t, path)
	var tree any
	check.OK(t, json.Unmarshal([]byte(text), &tree))
	sorted, err := json.Marshal(tree)
	check.OK(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text) // as PowerShell redirects
	check.OK(t, err)
	for name, saved := range map[string]string{
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "a BOM": "\ufeff" + text, "sorted keys on one line": string(sorted), "UTF-16": utf16,
	} {
		check.OK(t, os.WriteFile(path, []byte(saved), 0o600))
		check.Equal(t, "the check with "+name, run(t, of[deep[order]](), path, "exact"), result{})
		check.Contains(t, run(t, of[deep[removed]](), path, "").failure, `"lines[][].total" was removed`)
	}
}

func TestADamagedFileFailsWithItsCauseAndIsNotOverwritten(t *testing.T) {
	path := commit(t, of[order]())
	text := read(t, path)
	edit := func(from, to string) string { return strings.Replace(text, from, to, 1) }
	for cause, damaged := range map[string]string{
		"not JSON, at line 1":           "",
		"not JSON, at line 2":           edit("\n", "\n<<<<<<< HEAD\n"),
		"not a contract that Holdfast":  `{"asyncapi":"3.0.0","operations":{}}`,
		`lacks "x-holdfast-format" or`:  edit(`"operations"`, `"ops"`),
		"has format 2":                  `{"x-holdfast-format":2,"channels":[]}`,
		"cannot unmarshal":              edit(`"version": 1`, `"version": "1"`),
		"one of its messages":           edit(`"v1"`, `"first"`),
		"lacks its action":              edit(`"payload"`, `"body"`),
		`schemas/order" leads to no`:    edit(`"order": {`, `"other": {`),
		"leads to no schema":            edit(`"order": {`, `"order": {"$ref": "#/components/schemas/order",`),
		"larger than the limit of 16 M": text + strings.Repeat(" ", 16<<20),
	} {
		check.OK(t, os.WriteFile(path, []byte(damaged), 0o600))
		check.Contains(t, run(t, of[order](), path, "update").failure, "cannot use "+path, cause)
		check.Equal(t, "whether the file was left alone", read(t, path) == damaged, true)
	}
	check.Contains(t, run(t, of[order](), t.TempDir(), "").failure, "is a directory")
}

func TestTheDepthOfACommittedSchemaIsBounded(t *testing.T) {
	type list []list
	path := commit(t, of[list]())
	nested := strings.Repeat(`{"type":["array","null"],"items":`, 1001) + "{}" + strings.Repeat("}", 1001)
	check.OK(t, os.WriteFile(path, []byte(strings.Replace(read(t, path), `"list": {`, `"list": `+nested+`, "unused": {`, 1)), 0o600))
	check.Contains(t, run(t, of[list](), path, "").failure, "nested more than 1000 deep")
}
