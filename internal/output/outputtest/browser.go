package outputtest

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"testing"
)

// Browser is one tab of a headless browser. It has no network: every host name fails.
type Browser struct {
	// Problems has what the page logged or threw. Requests has every URL that it
	// asked for, in Chromium.
	Problems, Requests []string

	t testing.TB
	driver
}

// driver is what each browser's protocol does in its own way.
type driver interface {
	// Open loads a file.
	Open(path string)
	// Drag presses the mouse button at one point and lets go at another.
	Drag(from, to Point)
	// Wheel turns the wheel by some pixels.
	Wheel(at Point, down int)
	// Press types keys, each a character or a name such as "Enter".
	Press(keys ...string)
	// Screenshot returns a PNG of the window.
	Screenshot() []byte
	evaluate(expression string) json.RawMessage
}

// params are the arguments of a command.
type params map[string]any

// Launcher is a testprog.Dir.
type Launcher interface {
	Command(program string, args ...string) *exec.Cmd
	Join(name string) string
}

// Point is a place in the window.
type Point struct{ X, Y float64 }

const windowWidth, windowHeight = 1280, 900

// Eval runs an expression on the document, and decodes its value.
func (b *Browser) Eval(expression string, value any) {
	b.t.Helper()
	if result := b.evaluate(expression); json.Unmarshal(result, value) != nil {
		b.t.Fatalf("%s: %s", expression, result)
	}
}

// Text returns what the first element that matches a selector shows.
func (b *Browser) Text(selector string) (text string) {
	b.t.Helper()
	b.Eval(fmt.Sprintf("document.querySelector(%q).innerText", selector), &text)
	return text
}

// Find scrolls to an element, and returns the point at a share of its width and
// some pixels below its top.
func (b *Browser) Find(selector string, share, down float64) (p Point) {
	b.t.Helper()
	b.Eval(fmt.Sprintf(`((e) => { e.scrollIntoView({block: 'center'}); const r = e.getBoundingClientRect();
		return {x: r.x + %g * r.width, y: r.y + %g}; })(document.querySelector(%q))`, share, down, selector), &p)
	return p
}

// Click clicks near the top middle of an element.
func (b *Browser) Click(selector string) {
	b.t.Helper()
	at := b.Find(selector, 0.5, 6)
	b.Drag(at, at)
}
