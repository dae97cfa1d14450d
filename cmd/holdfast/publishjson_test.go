package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/holdfast/holdfast/transport/memory"
)

const pretty = "{\n  \"id\": 1.0,\n  \"name\": \"Zoë } \\u00e9\"\n}"

// publishes runs publish to its end, and checks that it has sent these bodies and no more.
func publishes(t *testing.T, input io.Reader, flags []string, status int, bodies ...string) *command {
	t.Helper()
	mem := newMemory(t, memory.Config{})
	g := join(t, mem)
	c := startOn(t, mem, input, append([]string{"publish", "t"}, flags...)...).ends(status)
	startOn(t, mem, strings.NewReader("end"), "publish", "t").ends(0)
	g.gets(append(bodies, "end")...)
	return c
}

func (c *command) says(parts ...string) {
	c.t.Helper()
	for _, text := range parts {
		if !strings.Contains(c.stderr.String(), text) {
			c.t.Errorf("standard error does not mention %q:\n%s", text, c.stderr)
		}
	}
}

var jsonFlag = []string{"--json"}

func TestEachJSONValueBecomesOneEvent(t *testing.T) {
	windows := strings.ReplaceAll(pretty, "\n", "\r\n")
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"pretty-printed":   {pretty + "\n\n" + pretty + "\n", []string{pretty, pretty}},
		"one a line":       {"{\"a\":1}\n{\"a\": 2}", []string{`{"a":1}`, `{"a": 2}`}},
		"concatenated":     {`{}[]"a""b"1{} null -2e3`, []string{`{}`, `[]`, `"a"`, `"b"`, `1`, `{}`, `null`, `-2e3`}},
		"an array":         {"[\n{},\n{}\n]\n", []string{"[\n{},\n{}\n]"}},
		"files of Windows": {"\uFEFF" + windows + "\r\n\uFEFF" + windows, []string{windows, windows}},
		"nothing":          {"\uFEFF \r\n", nil},
	} {
		t.Run(name, func(t *testing.T) {
			for _, input := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
				publishes(t, input, jsonFlag, 0, c.want...).omits(consolePrefix)
			}
		})
	}
}

func TestBadJSONIsNamedByLineAndNoPartOfItIsSent(t *testing.T) {
	for rest, mentions := range map[string][]string{
		"\n\n{\n\"a\": 1,\n}\n{}": {"line 8 is not valid JSON", "nothing from line 6 on"},
		"\n{\"a\": \"b\n\"}":      {"line 5 is not valid JSON"},
		"\n{\n\"a\": [1":          {"ends in the middle", "nothing from line 5 on"},
		"\ntru":                   {"ends in the middle"},
		",\n{}":                   {"line 4 is not valid JSON", "nothing from line 4 on"},
		"\n2027-01-02 started":    {"line 5 is not valid JSON"},
		"\n\"a\": 1":              {"line 5 is not valid JSON"},
		"\n{\"a\": \"Zo\xeb\"}":   {"not UTF-8", "nothing from line 5 on"},
	} {
		publishes(t, strings.NewReader(pretty+rest), jsonFlag, 1, pretty).says(mentions...)
	}
	publishes(t, strings.NewReader(`{} {"a`), jsonFlag, 1, "{}").says("nothing from value 2 of line 1 on")
	publishes(t, io.MultiReader(strings.NewReader("1\n23"), iotest.ErrReader(errors.New("bad disk"))), jsonFlag, 1, "1").says("bad disk; nothing from line 2 on")
	for _, input := range []string{"\xff\xfe{\x00}\x00", "\xfe\xff\x00{\x00}"} {
		publishes(t, strings.NewReader(input), jsonFlag, 1).says("iconv -f UTF-16")
	}
}

type endlessSpace struct{}

func (endlessSpace) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte(" "), min(len(p), 64<<10))), nil
}

func TestAJSONValueIsBoundedLikeALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		longest := "[" + strings.Repeat(" ", maxLine-2) + "]"
		input := io.MultiReader(strings.NewReader(" "+longest+"\n[\n"+longest[1:]+"\n1\n["), endlessSpace{})
		publishes(t, input, jsonFlag, 1, longest, "1").says("line 2: longer than the limit of 16 MiB", "has not ended after 64 MiB", "nothing from line 5 on")
	})
}

func TestAJSONValueIsSentAsSoonAsItIsComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startStream(t, "--json")
		write(t, s.input, "{\n")
		write(t, s.input, "}")
		s.group.gets("{\n}")
		synctest.Wait()
		s.signal(os.Interrupt)
		s.ends(1, "nothing after value 1 of line 2 was sent")
	})
}

func TestJSONValuesOfOneLineHaveTheirOwnIDsAndAreNamedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := newMemory(t, memory.Config{MaxEvents: 3})
		g := join(t, mem)
		startOn(t, mem, strings.NewReader("1 2\n3 4"), "publish", "t", "--json").ends(1, "line 2: value 2: quota exceeded", "3 events confirmed, 1 not")
		for _, want := range []string{"-1", "-1.2", "-2"} {
			if id := g.next().ID; !strings.HasSuffix(id, want) {
				t.Errorf("the ID is %s; want it to end in %s", id, want)
			}
		}
	})
	synctest.Test(t, func(t *testing.T) {
		s := startStream(t, "--json", "--timeout", "10s")
		s.mem.SetDown(true)
		write(t, s.input, "{}{}")
		s.ends(1, "line 2: not sent", "line 2: value 2: not sent", "nothing after value 2 of line 2 was sent")
	})
}

func TestJSONIsTheContentTypeUnlessOneIsGiven(t *testing.T) {
	mem := newMemory(t, memory.Config{})
	g := join(t, mem)
	for flags, want := range map[string]string{"--json": "application/json", "--json --content-type a/b+json": "a/b+json", "--json --content-type=": "", "": ""} {
		startOn(t, mem, strings.NewReader("{}"), strings.Fields("publish t "+flags)...).ends(0)
		if got := g.next().ContentType; got != want {
			t.Errorf("%q gives the content type %q; want %q", flags, got, want)
		}
	}
}

func TestJSONValuesComeFromAFileIfOneIsGiven(t *testing.T) {
	file := filepath.Join(t.TempDir(), "values.json")
	check(t, os.WriteFile(file, []byte(pretty+"\n[]\n"), 0o600))
	publishes(t, strings.NewReader("1"), []string{"--json", "--file", file}, 0, pretty, "[]")
	publishes(t, strings.NewReader("1 2"), []string{"--json", "--file", "-"}, 0, "1", "2")
	publishes(t, strings.NewReader("\n"), []string{"--json", "--file", "-"}, 1).says("--file has no JSON value")
}

func TestPrettyPrintedJSONIsWarnedOfOnceAndStillSentByLine(t *testing.T) {
	for _, input := range []string{pretty + "\n" + pretty, "[\n{\n}\n]", "[{\n}]", "{\"a\": 1,\n\"b\": 2}", "[{},\n{}]", "{}\n  {\n  }"} {
		c := publishes(t, strings.NewReader("\uFEFF"+strings.ReplaceAll(input, "\n", "\r\n")), nil, 0, strings.Split(input, "\n")...)
		if c.says("--json", "--file"); strings.Count(c.stderr.String(), "\n") != 1 {
			t.Errorf("for %q it said:\n%s", input, c.stderr)
		}
	}
	others := []string{`{"a":[1]}`, `[1,2]`, `{"a":1},`, `{"a":"cut`, "[INFO] x", "[1] x", "[2027-01-02 03:04:05] x", "[  0.25] x", "[t", "{name} x", "func f() {", `"a`}
	publishes(t, strings.NewReader(strings.Join(others, "\n")), nil, 0, others...).omits(consolePrefix)
	publishes(t, strings.NewReader(pretty), []string{"--file", "-"}, 0, pretty).omits(consolePrefix)
}

func TestTheWarningComesBeforeItsLineIsSent(t *testing.T) {
	var said strings.Builder
	for l := range warnOfCutJSON(splitLines(strings.NewReader("a\n{\n}")), &console{out: &said}) {
		if warned := strings.Contains(said.String(), "line 2 "); warned != (l.number >= 2) {
			t.Errorf("at line %d it has said %q", l.number, &said)
		}
	}
}

func FuzzJSONValuesAreThoseThatOneDecoderGives(f *testing.F) {
	for _, input := range []string{pretty + pretty, `1 "a"[]nul`, "01", "[" + strings.Repeat("1,\n", 400) + "1] 2"} {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		if strings.Contains(input, byteOrderMark) {
			return
		}
		decoder := json.NewDecoder(strings.NewReader(input))
		for l := range splitValues(iotest.HalfReader(strings.NewReader(input))) {
			if l.err != nil {
				return
			}
			var want json.RawMessage
			check(t, decoder.Decode(&want))
			number := 1 + lineFeeds([]byte(input[:decoder.InputOffset()])) - lineFeeds(want)
			if !slices.Equal(l.body, want) || l.number != number {
				t.Fatalf("got %q on line %d; want %q on line %d", l.body, l.number, want, number)
			}
		}
		if err := decoder.Decode(new(json.RawMessage)); !errors.Is(err, io.EOF) {
			t.Errorf("the values ended with no error, but the decoder has more: %v", err)
		}
	})
}
