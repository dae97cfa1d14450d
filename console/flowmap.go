package console

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

// The picture has three columns of boxes: publishers, topics and groups.
const (
	topicsPerPage, maxBoxes = 40, 60

	boxWidth, boxHeight, rowHeight = 230, 30, 42
	topicsAt, groupsAt, mapTop     = 385, 770, 36
)

type mapPage struct {
	Search              string
	Described, Groups   int
	HasLog, HasContract bool

	Topics []ops.MappedTopic
	Pager  pager

	Height               int
	Publishers, Handlers []box
	Boxes                []topicBox
	Hidden               int
}

type box struct {
	Name, Link, Tone, Note string
	X, Y                   int
}

type topicBox struct {
	box
	Edges []string
}

func (v *visit) flowMap() error {
	m := v.desk.Map(v.r.Context())
	p := page{Template: "map", Title: "Map", Section: "map", Refresh: steady}
	hasLog := v.cfg.Events != nil && !errors.Is(m.Log.Trouble(), eventlog.ErrSchema) // many databases have none
	body := mapPage{Search: v.text("q"), Described: m.Described, Groups: len(m.Groups), HasLog: hasLog, HasContract: len(v.desk.Contracts) > 0}
	for _, g := range m.Groups {
		p.goesBy(g.At)
	}
	if v.noteBroker(&p); hasLog && m.Log.Trouble() != nil {
		p.notify(warn, "The event log cannot be read, so publishers may be missing: "+v.errorText(m.Log.Trouble())+asOf(m.Log.At))
	}
	has := ops.Mentioning(body.Search)
	topics := slices.DeleteFunc(m.Topics, func(t ops.MappedTopic) bool {
		return !has(t.Name) && !slices.ContainsFunc(t.Publishers, has) && !slices.ContainsFunc(t.Groups, has)
	})
	from, to, pages := v.paged(len(topics), topicsPerPage)
	body.Topics, body.Pager = topics[from:to], pages
	body.draw(m.Groups)
	return v.show(p, body)
}

func (m *mapPage) draw(groups map[string]ops.GroupState) {
	publishers := column(m.Topics, func(t ops.MappedTopic) []string { return t.Publishers })
	handlers := column(m.Topics, func(t ops.MappedTopic) []string { return t.Groups })
	m.Hidden = max(len(publishers)-maxBoxes, 0) + max(len(handlers)-maxBoxes, 0)
	publishers, handlers = publishers[:min(len(publishers), maxBoxes)], handlers[:min(len(handlers), maxBoxes)]
	rows := max(len(m.Topics), len(publishers), len(handlers))
	m.Height = mapTop + rows*rowHeight
	y := func(i, of int) int { return mapTop + (2*i+1)*rows*rowHeight/(2*of) - boxHeight/2 }

	for i, name := range publishers {
		m.Publishers = append(m.Publishers, box{Name: name, Link: link("map", "q", name), Y: y(i, len(publishers))})
	}
	for i, name := range handlers {
		b := box{Name: name, Link: link("dead", "group", name), X: groupsAt, Y: y(i, len(handlers)), Tone: "absent", Note: "The broker does not list it"}
		if g, known := groups[name]; known {
			b.Tone, b.Note = conditions[g.Condition()].Tone, conditions[g.Condition()].Text
		}
		m.Handlers = append(m.Handlers, b)
	}
	for i, t := range m.Topics {
		b := topicBox{box: box{Name: t.Name, Link: link("map", "q", t.Name), X: topicsAt, Y: y(i, len(m.Topics))}}
		if len(t.Groups) == 0 && m.Described == m.Groups {
			b.Tone, b.Note = "absent", "No group handles it"
		}
		for _, from := range m.Publishers {
			if slices.Contains(t.Publishers, from.Name) {
				b.Edges = append(b.Edges, edge(from, b.box))
			}
		}
		for _, to := range m.Handlers {
			if slices.Contains(t.Groups, to.Name) {
				b.Edges = append(b.Edges, edge(b.box, to))
			}
		}
		m.Boxes = append(m.Boxes, b)
	}
}

// column orders the names beside the topics by where their topics are on average, so that few lines cross.
func column(topics []ops.MappedTopic, names func(ops.MappedTopic) []string) []string {
	sums, counts := map[string]float64{}, map[string]float64{}
	for i, t := range topics {
		for _, name := range names(t) {
			sums[name] += float64(i)
			counts[name]++
		}
	}
	return slices.SortedFunc(maps.Keys(sums), func(a, b string) int {
		return cmp.Or(cmp.Compare(sums[a]/counts[a], sums[b]/counts[b]), cmp.Compare(a, b))
	})
}

func edge(from, to box) string {
	x1, y1, x2, y2 := from.X+boxWidth, from.Y+boxHeight/2, to.X, to.Y+boxHeight/2
	return fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x1, y1, (x1+x2)/2, y1, (x1+x2)/2, y2, x2, y2)
}
