package symbolizer

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// binary is a file that requests are about.
type binary struct {
	*module.Module
	note    func(string)
	detail  debuginfo.Detail
	damaged bool // and the user has been told
	buffer  []module.Frame
}

// frames returns the frames at a, innermost first, valid until the next call.
func (b *binary) frames(a uint64) []module.Frame {
	// Clients send these two to mark the end of an answer, and wait for "??".
	if a == 0 || a == 1<<64-1 {
		return nil
	}
	frames, err := b.FramesWith(b.buffer[:0], addr.Linked(a), b.detail)
	if err != nil && !errors.Is(err, module.ErrNotFound) && !b.damaged {
		b.damaged = true
		b.note(err.Error())
	}
	if len(frames) > 0 {
		b.buffer = frames
	}
	return frames
}

// addressesOf returns the places that SYMBOL or SYMBOL+OFFSET names.
func (b *binary) addressesOf(request []byte) (places []uint64) {
	name, offsetText, _ := bytes.Cut(request, []byte("+"))
	offset, _ := strconv.ParseUint(string(bytes.TrimSpace(offsetText)), 0, 64) // Both tools take a bad one as 0.
	for _, s := range b.SymbolsNamed(string(bytes.TrimSpace(name))) {
		places = append(places, uint64(s.Addr)+offset)
	}
	return places
}

// sourceOfSymbol returns the file that the symbol table lists a's symbol under,
// which both tools print when there is no line table.
func (b *binary) sourceOfSymbol(a uint64) string {
	s, _ := b.SymbolFor(addr.Linked(a))
	return s.File
}

func baseName(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }
