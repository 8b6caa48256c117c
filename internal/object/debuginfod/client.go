// Package debuginfod downloads debug files, binaries and sources by build ID. It follows
// the conventions of elfutils (debuginfod-client-config(7)), and shares that
// client's cache, so a file that gdb has fetched is not fetched again.
//
// It is a package of its own so that the public library links no network code.
package debuginfod

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/locate"
)

const (
	defaultTimeout = 90 * time.Second
	defaultMaxSize = 16 << 30
	// minProgress is how much a server must send within each time-out.
	minProgress = 100 << 10
	maxIDLength = 64
)

// Client fetches from a list of servers. It is safe for concurrent use.
type Client struct {
	// Progress, if set, is called as a download starts. It returns a function
	// that is told how many bytes have come (total is -1 if unknown), and one
	// that is called at the end.
	Progress func(label string) (update func(done, total int64), finish func())

	// Note, if set, is told of a file whose signature was to be checked.
	Note func(string)

	servers          []*server
	timeout, maxTime time.Duration // 0 means no limit
	maxSize          int64

	mu sync.Mutex // one download at a time
}

type server struct {
	url string
	// enforcing says that it follows ima:enforcing. Sonde checks no signatures, so
	// its files stay out of the cache that other programs trust.
	enforcing bool
	down      bool // it did not answer, and is not asked again
}

// FromEnv returns a client for the servers in DEBUGINFOD_URLS, or nil if there are none.
func FromEnv() *Client {
	servers := strings.Fields(os.Getenv("DEBUGINFOD_URLS"))
	if len(servers) == 0 {
		return nil
	}
	c := &Client{
		timeout: envSeconds("DEBUGINFOD_TIMEOUT", defaultTimeout),
		maxTime: envSeconds("DEBUGINFOD_MAXTIME", 0),
		maxSize: defaultMaxSize,
	}
	if n, err := strconv.ParseInt(os.Getenv("DEBUGINFOD_MAXSIZE"), 10, 63); err == nil && n > 0 {
		c.maxSize = n
	}
	enforcing := false
	for _, word := range servers {
		if strings.HasPrefix(word, "ima:") { // a policy for the servers that follow
			enforcing = word == "ima:enforcing"
			continue
		}
		if !strings.Contains(word, "://") {
			word = "http://" + word
		}
		c.servers = append(c.servers, &server{url: strings.TrimRight(word, "/"), enforcing: enforcing})
	}
	return c
}

func envSeconds(name string, unset time.Duration) time.Duration {
	n, err := strconv.ParseInt(os.Getenv(name), 10, 32)
	if err != nil {
		return unset
	}
	return time.Duration(max(n, 0)) * time.Second
}

var errNotFound = errors.New("not found")

// Fetch is a [locate.Fetcher].
func (c *Client) Fetch(id addr.BuildID, kind locate.Kind) (f *elffile.File, err error) {
	err = c.get(&item{id: id, kind: string(kind), resource: string(kind), name: string(kind), accept: func(file *os.File, path string) (err error) {
		if f, err = openChecked(file, id); err == nil {
			f.Path = path
		}
		return err
	}})
	return f, err
}

// Source returns a source file of a binary, by the absolute path in its debug
// information, or nil if no server has it.
func (c *Client) Source(id addr.BuildID, path string, limit int64) (content []byte, err error) {
	if !filepath.IsAbs(path) {
		return nil, nil
	}
	escaped := (&url.URL{Path: filepath.Clean(path)}).EscapedPath()
	resource, name := "source"+strings.ReplaceAll(escaped, "+", "%2B"), fmt.Sprintf("source-%.16x", sha256.Sum256([]byte(path)))
	err = c.get(&item{id: id, kind: "source", resource: resource, name: name, accept: func(file *os.File, _ string) (err error) {
		content, err = io.ReadAll(io.NewSectionReader(file, 0, limit))
		return err
	}})
	return content, err
}

// item is a file to get.
type item struct {
	id             addr.BuildID
	kind           string
	resource, name string // in the URL and in the cache
	// accept checks and takes the file, which has or will have this path.
	accept func(file *os.File, path string) error
}

// get asks the servers, unless a cache has the file or remembers that they recently lacked it.
func (c *Client) get(it *item) error {
	if it.id == "" || len(it.id) > maxIDLength {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := map[bool]*entry{} // by whether the server is enforcing
	for _, s := range append([]*server{{}}, c.servers...) {
		if entries[s.enforcing] != nil {
			continue
		}
		e, err := openEntry(it, s.enforcing)
		if err != nil {
			return fmt.Errorf("debuginfod: %w; set DEBUGINFOD_CACHE_PATH or XDG_CACHE_HOME to a folder of your own", err)
		}
		defer e.close()
		if entries[s.enforcing] = e; e.load() {
			return nil
		}
	}
	var failures []error
	lacking := 0
	for r := range c.ask(it) {
		err := r.err
		if err == nil {
			err = entries[r.server.enforcing].store(func(w io.Writer) error { return c.download(w, r, it) })
		}
		switch r.server.down = r.unreachable; {
		case err == nil:
			if r.server.enforcing && c.Note != nil {
				c.Note(fmt.Sprintf("sonde checks no IMA signatures, so it keeps the %s from %s out of the shared cache", it.kind, redact(r.server.url)))
			}
			return nil
		case errors.Is(err, errNotFound):
			lacking++
		default:
			failures = append(failures, fmt.Errorf("debuginfod: cannot get the %s for build ID %s from %s: %w", it.kind, it.id.Short(), redact(r.server.url), err))
		}
	}
	if lacking == len(c.servers) {
		entries[false].storeMiss()
	}
	return errors.Join(failures...)
}

// redact hides the password that a server's URL may hold.
func redact(server string) string {
	if u, err := url.Parse(server); err == nil {
		return u.Redacted()
	}
	return "a malformed URL in DEBUGINFOD_URLS"
}

// reply is the head of a server's answer.
type reply struct {
	server      *server
	response    *http.Response
	err         error
	unreachable bool
	ctx         context.Context
	cancel      context.CancelCauseFunc
}

const stalled = "it stalled for %v (DEBUGINFOD_TIMEOUT)"

// ask sends a request to all servers at once, and yields the replies as they come.
func (c *Client) ask(it *item) iter.Seq[*reply] {
	return func(yield func(*reply) bool) {
		all, stop := context.WithCancel(context.Background())
		defer stop() // This also closes the bodies.
		replies, asked := make(chan *reply, len(c.servers)), 0
		for _, s := range c.servers {
			if s.down {
				continue
			}
			asked++
			go func() {
				r := &reply{server: s}
				r.ctx, r.cancel = context.WithCancelCause(all)
				r.err = c.request(r, it)
				replies <- r
			}()
		}
		for range asked {
			if !yield(<-replies) {
				return
			}
		}
	}
}

func (c *Client) request(r *reply, it *item) error {
	defer cancelAfter(c.timeout, r.cancel, stalled).Stop()
	limit := cancelAfter(c.maxTime, r.cancel, "it took over %v (DEBUGINFOD_MAXTIME)")
	context.AfterFunc(r.ctx, func() { limit.Stop() })
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, fmt.Sprintf("%s/buildid/%s/%s", r.server.url, it.id, it.resource), nil)
	if err != nil {
		return errors.New("that is not a URL")
	}
	request.Header.Set("User-Agent", "sonde")
	if r.response, err = http.DefaultClient.Do(request); err != nil {
		r.unreachable = true
		return errors.Unwrap(err) // without the URL
	}
	switch status := r.response.StatusCode; {
	case status == http.StatusNotFound:
		return errNotFound
	case status != http.StatusOK:
		return fmt.Errorf("it answered %d %s", status, http.StatusText(status))
	case r.response.ContentLength > c.maxSize:
		return c.tooLarge()
	}
	return nil
}

func (c *Client) download(w io.Writer, r *reply, it *item) error {
	response := r.response
	defer response.Body.Close()
	watchdog := cancelAfter(c.timeout, r.cancel, stalled)
	defer watchdog.Stop()
	update := func(int64, int64) {}
	if c.Progress != nil {
		var finish func()
		update, finish = c.Progress(fmt.Sprintf("downloading %s %s", it.kind, it.id.Short()))
		defer finish()
	}
	for done := int64(0); done <= c.maxSize; {
		n, err := io.CopyN(w, response.Body, minProgress)
		done += n
		update(done, response.ContentLength)
		switch {
		case r.ctx.Err() != nil:
			r.unreachable = true
			return context.Cause(r.ctx)
		case errors.Is(err, io.EOF) && done <= c.maxSize:
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("the download was cut short after %d bytes", done)
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case c.timeout > 0:
			watchdog.Reset(c.timeout)
		}
	}
	return c.tooLarge()
}

func (c *Client) tooLarge() error {
	return fmt.Errorf("the file is over %d bytes (DEBUGINFOD_MAXSIZE)", c.maxSize)
}

// cancelAfter starts a timer that cancels with a cause, unless the limit is 0.
func cancelAfter(limit time.Duration, cancel context.CancelCauseFunc, cause string) *time.Timer {
	return time.AfterFunc(limit, func() {
		if limit > 0 {
			cancel(fmt.Errorf(cause, limit))
		}
	})
}
