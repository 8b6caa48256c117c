package ctf

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/format/ctf/tsdl"
)

const (
	metadataName  = "metadata"
	metadataMagic = 0x75d11d57
	textSignature = "/* CTF 1."

	maxMetadata = 64 << 20
	// maxFolderDepth reaches the traces of a rotated session, from the folder of all sessions.
	maxFolderDepth = 8
	maxEntries     = 1 << 20
)

// Is reports whether path is a folder with a CTF trace in or below it, or a trace's metadata file.
func Is(path string) bool {
	found := false
	_ = findTraces(path, func(string) error { // A folder that cannot be listed holds no readable trace.
		found = true
		return fs.SkipAll
	})
	return found
}

// findTraces calls found with each folder that has a metadata file.
func findTraces(root string, found func(folder string) error) error {
	if filepath.Base(root) == metadataName && isMetadata(root) {
		return found(filepath.Dir(root))
	}
	entries := 0
	return fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		full := filepath.Join(root, path)
		switch entries++; {
		case err != nil:
			return fmt.Errorf("listing %s: %w", full, err)
		case entries > maxEntries:
			return fmt.Errorf("it has more than %d files; name a folder further down", maxEntries)
		case entry.IsDir() && strings.Count(path, "/") >= maxFolderDepth:
			return fs.SkipDir
		case entry.Name() == metadataName && isMetadata(full):
			return found(filepath.Dir(full))
		}
		return nil
	})
}

func isMetadata(path string) bool {
	head, err := safefile.Read(path, int64(len(textSignature)))
	_, packed := packetOrder(head)
	return err == nil && (packed || string(head) == textSignature || bytes.HasPrefix(head, []byte(tsdl.Separator)))
}

func packetOrder(data []byte) (bigEndian, packed bool) {
	c := wire.Little(data)
	magic := c.U32()
	return magic != metadataMagic, magic == metadataMagic || bits.ReverseBytes32(magic) == metadataMagic
}

// metadataText joins the contents of metadata packets. Text is returned as it is.
func metadataText(data []byte) (string, error) {
	if bigEndian, packed := packetOrder(data); packed {
		var text []byte
		for c := wire.New(data, bigEndian); c.Len() > 37; {
			start, headerSize := c.Pos(), uint64(37)
			magic, _ := c.U32(), c.Bytes(20)
			content, size := uint64(c.U32()/8), uint64(c.U32()/8)
			schemes, major := c.Bytes(3), c.U8()
			if c.Skip(1); major == 2 { // CTF2-PMETA-1.0 adds three reserved bytes and the header's size.
				c.Skip(7)
				headerSize += 7
			}
			switch {
			case magic != metadataMagic || content < headerSize || size < content:
				return "", fmt.Errorf("the packet at offset %#x is damaged", start)
			case string(schemes[:2]) != "\x00\x00":
				return "", errors.New("it is compressed or encrypted, which is not supported")
			}
			text = append(text, c.Rest()[:min(content-headerSize, uint64(c.Len()))]...)
			c.Skip(size - headerSize)
		}
		data = text
	}
	return string(data), nil
}

// trace is what one metadata file declares.
type trace struct {
	uuid    string
	env     map[string]string
	header  *field // of each packet
	streams map[uint64]*streamClass
	slots   int
	fields  int
	// pid is the process of a trace that has only one.
	pid int32
	// declared has the names of the events. LTTng declares those that are enabled.
	declared map[string]bool
	cut      bool // the metadata ends inside a declaration

	magic, streamID, instanceID slot
}

type streamClass struct {
	packetContext, eventHeader *field
	clock                      clock
	events                     map[uint64]*eventClass

	contentSize, packetSize, sequence, discarded slot
	discardedMask                                uint64
}

type clock struct {
	frequency uint64
	origin    event.Time
}

func (c *clock) time(ticks uint64) event.Time {
	if c.frequency == 1e9 {
		return c.origin + event.Time(ticks)
	}
	high, low := bits.Mul64(ticks%c.frequency, 1e9)
	fraction, _ := bits.Div64(high, low, c.frequency)
	return c.origin + event.Time(ticks/c.frequency*1e9+fraction)
}

func loadTrace(folder string) (*trace, error) {
	path := filepath.Join(folder, metadataName)
	data, err := safefile.Read(path, maxMetadata+1)
	if err != nil {
		return nil, err
	}
	t, err := parseTrace(data)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return t, err
}

func parseTrace(data []byte) (*trace, error) {
	if len(data) > maxMetadata {
		return nil, fmt.Errorf("it is over the limit of %d MiB", maxMetadata>>20)
	}
	text, err := metadataText(data)
	if err != nil {
		return nil, err
	}
	parse := tsdl.Parse
	if strings.HasPrefix(text, tsdl.Separator) {
		parse = tsdl.ParseJSON
	}
	blocks, err := parse(text)
	cut := errors.Is(err, tsdl.ErrCut) && len(blocks["event"]) > 0
	if err != nil && !cut {
		return nil, err
	}
	return compileTrace(blocks, cut)
}
