package outputtest

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// firefox is driven through Marionette, its own form of WebDriver, on a port of its choice.
type firefox struct {
	*Browser
	to   net.Conn
	from *bufio.Reader
}

// NewFirefox starts Firefox, which ends with the test.
func NewFirefox(t testing.TB, dir Launcher) *Browser {
	t.Helper()
	profile := dir.Join("firefox")
	cmd := dir.Command("firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile)
	cmd.Env, cmd.Stderr = append(cmd.Env, "HOME="+profile), io.Discard
	const prefs = `user_pref("marionette.port", 0); user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);
		user_pref("network.trr.mode", 5); user_pref("general.smoothScroll", false);`
	if err := errors.Join(os.Mkdir(profile, 0o700), os.WriteFile(profile+"/user.js", []byte(prefs), 0o600), cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // Its status says only that it was cancelled.
	f := &firefox{Browser: &Browser{t: t}}
	for deadline := time.Now().Add(3 * time.Minute); f.to == nil; time.Sleep(20 * time.Millisecond) {
		if port, _ := os.ReadFile(profile + "/MarionetteActivePort"); len(port) > 0 {
			f.to, _ = net.Dial("tcp", "127.0.0.1:"+strings.TrimSpace(string(port)))
		}
		if time.Now().After(deadline) {
			t.Fatal("Firefox did not start")
		}
	}
	t.Cleanup(func() { f.to.Close() })
	f.driver, f.from = f, bufio.NewReader(f.to)
	f.receive() // a greeting
	f.call("NewSession", params{})
	f.call("SetWindowRect", params{"width": windowWidth, "height": windowHeight + 90})
	return f.Browser
}

func (f *firefox) receive() []byte {
	f.t.Helper()
	var size int
	_, err := fmt.Fscanf(f.from, "%d:", &size)
	message := make([]byte, size)
	if _, short := io.ReadFull(f.from, message); err != nil || short != nil {
		f.t.Fatalf("reading from Firefox: %v", cmp.Or(err, short))
	}
	return message
}

func (f *firefox) call(command string, p params) json.RawMessage {
	f.t.Helper()
	encoded, _ := json.Marshal([]any{0, 1, "WebDriver:" + command, p}) // It holds only plain data.
	fmt.Fprintf(f.to, "%d:%s", len(encoded), encoded)
	var reply [4]json.RawMessage // a type, an ID, an error and a result
	var result struct{ Value json.RawMessage }
	if message := f.receive(); json.Unmarshal(message, &reply) != nil || string(reply[2]) != "null" || json.Unmarshal(reply[3], &result) != nil {
		f.t.Fatalf("%s %v: %s", command, p, message)
	}
	return result.Value
}

func (f *firefox) Open(path string) {
	f.call("Navigate", params{"url": "file://" + path})
	var ready bool
	f.Eval(`(addEventListener('error', (e) => { document.body.dataset.error = e.message; }), performance.getEntriesByName('ready').length > 0)`, &ready)
	if !ready {
		f.Problems = append(f.Problems, "the script did not reach its end")
	}
}

func (f *firefox) evaluate(expression string) json.RawMessage {
	f.t.Helper()
	const check = "if (document.body.dataset.error) throw new Error(document.body.dataset.error);"
	return f.call("ExecuteScript", params{"script": check + "return " + expression, "args": []int{}})
}

func (f *firefox) perform(device string, actions ...params) {
	f.call("PerformActions", params{"actions": []params{{"type": device, "id": device, "actions": actions}}})
}

func (f *firefox) Drag(from, to Point) {
	move := func(p Point) params { return params{"type": "pointerMove", "x": int(p.X), "y": int(p.Y)} }
	f.perform("pointer", move(from), params{"type": "pointerDown", "button": 0}, move(to), params{"type": "pointerUp", "button": 0})
	f.call("ReleaseActions", params{}) // Or the next click would be a double one.
}

func (f *firefox) Wheel(at Point, down int) {
	f.perform("wheel", params{"type": "scroll", "x": int(at.X), "y": int(at.Y), "deltaX": 0, "deltaY": down})
}

var webDriverKeys = map[string]string{
	"Backspace": "\ue003", "Enter": "\ue006", "Escape": "\ue00c", "ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015",
}

func (f *firefox) Press(keys ...string) {
	var actions []params
	for _, key := range keys {
		key = cmp.Or(webDriverKeys[key], key)
		actions = append(actions, params{"type": "keyDown", "value": key}, params{"type": "keyUp", "value": key})
	}
	f.perform("key", actions...)
}

func (f *firefox) Screenshot() (png []byte) {
	_ = json.Unmarshal(f.call("TakeScreenshot", params{"full": true}), &png) // The caller sees if there is none.
	return png
}
