package procwatch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/perfdata"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// obedientSource does what each byte of its input says, in a second thread.
const obedientSource = `
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
static void *obey(void *self) {
	void *h = NULL;
	for (char c; write(1, "\n", 1), read(0, &c, 1) == 1;)
		switch (c) {
		case 'a': h = dlopen("./a.plugin", RTLD_NOW); break;
		case 'b': h = dlopen("./b.plugin", RTLD_NOW); break;
		case 'c': dlclose(h); break;
		case 'f': if (!fork()) _exit(0); wait(NULL); break;
		case 'e': execl(self, self, NULL);
		}
	_exit(0);
}
int main(int argc, char **argv) {
	pthread_t t;
	pthread_create(&t, NULL, obey, argv[0]);
	pthread_join(t, NULL);
}`

type obedient struct {
	pid    int32
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

func (o *obedient) do(orders string) {
	for _, c := range orders {
		fmt.Fprintf(o.stdin, "%c", c)
		_, _ = o.stdout.ReadByte()
	}
}

func newFollower(t *testing.T) *Follower {
	files := &proc.Files{}
	f, err := New(Options{Children: true, Files: files})
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for f.Wait() {
			continue
		}
	}()
	t.Cleanup(func() { f.Close(); files.Close() })
	return f
}

// attach starts the program, gives it its first orders, and then follows it.
func attach(t *testing.T, f *Follower, orders string) *obedient {
	d := testprog.NewDir(t, testprog.Files{"main.c": obedientSource, "lib.c": "int f(void) { return 1; }"})
	d.Build("a.plugin", "gcc -shared lib.c")
	d.Build("b.plugin", "gcc -shared -O1 lib.c")
	cmd := d.Command(d.Build("prog", "gcc -pthread main.c -ldl"))
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stdin.Close(); _ = cmd.Wait() })
	o := &obedient{int32(cmd.Process.Pid), stdin, bufio.NewReader(stdout)}
	_, _ = o.stdout.ReadByte()
	o.do(orders)
	target, err := proc.Open(o.pid)
	if err == nil {
		defer target.Close()
		_, err = f.Attach(target)
	}
	if err != nil {
		t.Fatal(err)
	}
	return o
}

// story takes the events so far, and spells those that concern the plugins.
func story(t *testing.T, f *Follower) string {
	var words []string
	var e event.Event
	var last event.Time
	for watermark, _ := f.Poll(0); f.Next(&e, math.MaxInt64); last = e.Time {
		if e.Time < last || e.Time > watermark {
			t.Errorf("%v at %d is not between %d and %d", e.Kind, e.Time, last, watermark)
		}
		if e.Mapping == nil {
			words = append(words, e.Kind.String())
		} else if name, ok := strings.CutSuffix(filepath.Base(e.Mapping.Path), ".plugin"); ok && e.Mapping.BuildID != "" {
			words = append(words, e.Kind.String()+":"+name)
		}
	}
	return strings.Join(words, " ")
}

func awaitEnd(t *testing.T, f *Follower, o *obedient) {
	o.stdin.Close()
	for deadline := time.Now().Add(time.Minute); f.Count() > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the process's end was not noticed")
		}
	}
}

func TestHistoryOfAThreadThatWasAlreadyRunning(t *testing.T) {
	f := newFollower(t)
	if f.noRings != nil {
		testprog.Skip(t, "needs perf events")
	}
	o := attach(t, f, "a")
	o.do("c")
	f.Refresh(o.pid)
	o.do("bfe")
	changes := f.Changes()
	if i := slices.IndexFunc(changes, func(c Change) bool { return c.Kind == event.Exec }); i < 0 || changes[i].ByMain {
		t.Errorf("no exec by another thread in %+v", changes)
	}
	awaitEnd(t, f, o)
	if got, want := story(t, f), "map:a unmap:a map:b fork exit exec exit"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHistoryWithoutPerfEvents(t *testing.T) {
	f := newFollower(t)
	f.mu.Lock()
	f.noRings = errors.New("forbidden")
	f.mu.Unlock()
	o := attach(t, f, "a")
	o.do("c")
	f.Refresh(o.pid)
	o.do("b")
	f.Refresh(o.pid)
	awaitEnd(t, f, o)
	if got, want := story(t, f), "note map:a unmap:a map:b exit"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBlockedReaderGetsTheStateAfresh(t *testing.T) {
	f := newFollower(t)
	o := attach(t, f, "")
	f.mu.Lock()
	for range maxUnread {
		f.emit(event.Event{Kind: event.Map, Mapping: &event.Mapping{}})
	}
	f.mu.Unlock()
	o.do("b")
	f.Refresh(o.pid)
	if first, second := story(t, f), story(t, f); strings.Contains(first, "map:b") || second != "note map:b" {
		t.Errorf("got %q and then %q", first, second)
	}
}

func TestReusedPIDIsANewProcess(t *testing.T) {
	f := newFollower(t)
	const parent = 1<<31 - 1
	reused := int32(os.Getpid()) // It is alive, as its second owner would be.
	fork := perfdata.Record{Type: perfdata.RecordFork, PID: reused, TID: reused, ParentPID: parent}
	f.mu.Lock()
	f.add(parent)
	f.records = []perfdata.Record{fork, {Type: perfdata.RecordExit, PID: reused, TID: reused}, fork}
	f.mu.Unlock()
	if got, want := story(t, f), "fork exit fork"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
