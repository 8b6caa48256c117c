package outputtest

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

// chromium is driven through the DevTools protocol on a pair of pipes.
type chromium struct {
	*Browser
	to      *os.File
	from    *bufio.Reader
	session string
	serial  int
	loaded  bool
}

// NewChromium starts Chromium, which ends with the test.
func NewChromium(t testing.TB, dir Launcher) *Browser {
	t.Helper()
	cmd := dir.Command("chromium", "--headless", "--disable-gpu", "--remote-debugging-pipe", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir="+dir.Join("chromium"), "about:blank")
	if os.Geteuid() == 0 { // Chromium refuses to start its sandbox as root.
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	commands, to, err1 := os.Pipe()
	from, replies, err2 := os.Pipe()
	cmd.ExtraFiles = []*os.File{commands, replies}
	cmd.Cancel = to.Close // Chromium exits cleanly when this pipe closes.
	cmd.WaitDelay = time.Minute
	cmd.Stderr = io.Discard // Wait then lasts until its helper processes are gone too.
	if err := errors.Join(err1, err2, cmd.Start(), commands.Close(), replies.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Wait(), from.Close() }) // Its status says only that it was cancelled.
	b := &chromium{Browser: &Browser{t: t}, to: to, from: bufio.NewReader(from)}
	b.driver = b
	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setDeviceMetricsOverride", params{"width": windowWidth, "height": windowHeight, "deviceScaleFactor": 1, "mobile": false}, nil)
	return b.Browser
}

// call runs a command, and decodes its result unless result is nil.
func (b *chromium) call(method string, p params, result any) {
	b.t.Helper()
	b.serial++
	command := params{"id": b.serial, "method": method}
	if p != nil {
		command["params"] = p
	}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	encoded, _ := json.Marshal(command) // It holds only plain data.
	if _, err := b.to.Write(append(encoded, 0)); err != nil {
		b.t.Fatal(err)
	}
	m := b.receive()
	for m.ID != b.serial {
		m = b.receive()
	}
	if m.Error != nil || result != nil && json.Unmarshal(m.Result, result) != nil {
		b.t.Fatalf("%s: %s%s", method, m.Error, m.Result)
	}
}

type reply struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

func (b *chromium) receive() (m reply) {
	b.t.Helper()
	text, err := b.from.ReadBytes(0)
	if err != nil || json.Unmarshal(text[:len(text)-1], &m) != nil {
		b.t.Fatalf("reading from Chromium: %v %s", err, text)
	}
	switch m.Method {
	case "Page.loadEventFired":
		b.loaded = true
	case "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded", "Page.javascriptDialogOpening":
		b.Problems = append(b.Problems, string(m.Params))
	case "Network.requestWillBeSent":
		var p struct{ Request struct{ URL string } }
		if json.Unmarshal(m.Params, &p) != nil || !strings.HasPrefix(p.Request.URL, "data:") {
			b.Requests = append(b.Requests, p.Request.URL)
		}
	}
	return m
}

func (b *chromium) Open(path string) {
	b.t.Helper()
	b.loaded, b.Requests = false, nil
	b.call("Page.navigate", params{"url": "file://" + path}, nil)
	for !b.loaded {
		b.receive()
	}
}

func (b *chromium) evaluate(expression string) json.RawMessage {
	b.t.Helper()
	var r struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", params{"expression": expression, "returnByValue": true, "awaitPromise": true}, &r)
	if r.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, r.ExceptionDetails)
	}
	return r.Result.Value
}

func (b *chromium) Drag(from, to Point) {
	for i, kind := range []string{"mousePressed", "mouseMoved", "mouseReleased"} {
		at := []Point{from, to, to}[i]
		b.call("Input.dispatchMouseEvent", params{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
	}
}

func (b *chromium) Press(keys ...string) {
	for _, key := range keys {
		down := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Enter": 13, "Backspace": 8}[key]}
		if key == "Enter" {
			down["text"] = "\r"
		} else if len(key) == 1 {
			down["text"] = key
		}
		b.call("Input.dispatchKeyEvent", down, nil)
		b.call("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key}, nil)
	}
}

func (b *chromium) Wheel(at Point, down int) {
	b.call("Input.dispatchMouseEvent", params{"type": "mouseWheel", "x": at.X, "y": at.Y, "deltaX": 0, "deltaY": down}, nil)
}

func (b *chromium) Screenshot() []byte {
	var r struct{ Data []byte }
	b.call("Page.captureScreenshot", params{"captureBeyondViewport": true}, &r)
	return r.Data
}
