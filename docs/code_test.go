package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// goCommand runs the go command, with -race if this test has it, so that the suite's compiled packages serve.
func goCommand(t *testing.T, verb string, args ...string) string {
	t.Helper()
	flags := []string{verb, "-buildvcs=false"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = append(flags, "-race")
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat(flags, args)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", verb, err, &stderr)
	}
	return string(out)
}

// compiler type-checks blocks against the real packages.
type compiler struct {
	files    *token.FileSet
	imports  types.Importer
	preamble string
}

// newCompiler can import what the preamble imports.
func newCompiler(t *testing.T) *compiler {
	const path = "testdata/preamble.go"
	preamble, err := os.ReadFile(path)
	check.OK(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(goCommand(t, "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", path)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[pkg] = file
	}
	c := &compiler{files: token.NewFileSet(), preamble: string(preamble)}
	c.imports = importer.ForCompiler(c.files, "gc", func(pkg string) (io.ReadCloser, error) {
		if exports[pkg] == "" {
			return nil, fmt.Errorf("%s does not import it", path)
		}
		return os.Open(exports[pkg])
	})
	return c
}

var namedFunc = regexp.MustCompile(`(?m)^ *func (\w+)\(`)

// problems returns the reasons why b does not compile. A block with a package clause stands alone. Any other is the
// body of a function that follows the preamble: it may shadow the preamble's names, and leave variables unused.
func (c *compiler) problems(b block) (found []string) {
	source := fmt.Sprintf("//line %s:%d\n%s", b.page, b.line, b.code)
	fragment := !strings.HasPrefix(b.code, "package ")
	if fragment {
		source = c.preamble + "func _() error {\n" + namedFunc.ReplaceAllString(source, "var $1 = func(") + "return nil\n}\n"
	}
	file, err := parser.ParseFile(c.files, "", source, 0)
	if err != nil {
		return []string{err.Error()}
	}
	config := types.Config{Importer: c.imports, Error: func(err error) {
		if !fragment || !strings.Contains(err.Error(), "declared and not used") {
			found = append(found, err.Error())
		}
	}}
	_, _ = config.Check(b.page, c.files, []*ast.File{file}, nil) // Error has had them all
	return found
}

func TestGoBlocks(t *testing.T) {
	t.Parallel()
	c := newCompiler(t)
	t.Run("AllCompile", func(t *testing.T) {
		for _, p := range pages(t) {
			for _, b := range p.blocks {
				if b.file != "" {
					continue // it is built and run
				}
				for _, problem := range c.problems(b) {
					t.Error(problem)
				}
			}
		}
	})
	t.Run("AMistakeIsFoundAtItsLine", func(t *testing.T) {
		for code, want := range map[string]string{
			"err = bus.Send(ctx)":                        "bus.Send undefined",
			"err = UserCreated.Publish(ctx, bus, post)":  "cannot use post",
			"func f() error { return bus.Flush() }":      "not enough arguments",
			"err = bus.Flush(ctx":                        "missing ','",
			"package main; func main() { unused := 1 }":  "declared and not used",
			"package main; func main() { fmt.Print(1) }": "undefined: fmt",
		} {
			p := parsePage("page.md", "# Title\r\n\r\n```go\r\n"+code+"\r\n```\r\n")
			check.Contains(t, strings.Join(c.problems(p.blocks[0]), "\n"), "page.md:4", want)
		}
	})
}
