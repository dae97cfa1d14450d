// Package docs has only tests. They compile the Go blocks of the manual, run its programs, and follow its links.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

type withBroker struct{ *testing.M }

func (m withBroker) Run() int { return rabbittest.Main(m.M) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(withBroker{m}) }

// page is what the tests need of a Markdown file.
type page struct {
	path    string
	blocks  []block
	anchors []string
	links   []string
}

// block is a fenced block of Go, and the place of its first line.
type block struct {
	page string
	line int
	code string
	file string // the name to save it under, if the text before it gives one
}

func pages(t *testing.T) (all []page) {
	for _, pattern := range []string{"../*.md", "*.md", "recipes/*.md", "reference/*.md"} {
		paths, err := filepath.Glob(pattern)
		check.OK(t, err)
		for _, path := range paths {
			all = append(all, readPage(t, path))
		}
	}
	return all
}

func readPage(t *testing.T, path string) page {
	text, err := os.ReadFile(path)
	check.OK(t, err)
	return parsePage(path, string(text))
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	saveAs      = regexp.MustCompile("Save this as `([a-z_]+\\.go)`")
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func parsePage(path, text string) page {
	p := page{path: path}
	fenced, isGo, file := false, false, ""
	for i, line := range strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence:
			fenced = !fenced
			if isGo = fenced && strings.EqualFold(strings.TrimSpace(language), "go"); isGo {
				p.blocks = append(p.blocks, block{page: path, line: i + 2, file: file})
				file = ""
			}
		case isGo:
			p.blocks[len(p.blocks)-1].code += line + "\n"
		case fenced:
		case strings.HasPrefix(line, "#"):
			heading := notInAnchor.ReplaceAllString(strings.TrimLeft(line, "# "), "")
			p.anchors = append(p.anchors, strings.ReplaceAll(strings.ToLower(heading), " ", "-"))
		default:
			if m := saveAs.FindStringSubmatch(line); m != nil {
				file = m[1]
			}
			for _, m := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
				p.links = append(p.links, m[1])
			}
		}
	}
	return p
}

func TestLinksResolve(t *testing.T) {
	for _, p := range pages(t) {
		for _, target := range p.links {
			if strings.Contains(target, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(target, "#")
			path := p.path
			if file != "" {
				path = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s: %v", p.path, target, err)
			} else if anchor != "" && !slices.Contains(readPage(t, path).anchors, anchor) {
				t.Errorf("%s links to %s, which has no such heading", p.path, target)
			}
		}
	}
}

func TestTheIndexLinksToEveryPage(t *testing.T) {
	index := readPage(t, "README.md")
	for _, p := range pages(t) {
		if filepath.Base(p.path) != "README.md" && !slices.Contains(index.links, p.path) {
			t.Errorf("docs/README.md has no link to %s", p.path)
		}
	}
}
