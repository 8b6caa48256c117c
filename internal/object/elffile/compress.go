package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/object/inflate"
)

// Limits on inflation. Real debug sections shrink 3 to 30 times.
const (
	maxRatio      = 1032 // the most that deflate can reach
	largeSection  = 64 << 20
	maxLargeRatio = 100
	maxInflated   = min(16<<30, math.MaxInt)
	maxZstdWindow = 128 << 20 // that of zstd's highest level
)

// inflateStep is the least that one call inflates, so that many small requests
// do not each take the lock.
const inflateStep = 32 << 10

// mapFrom is the size from which inflated contents get a mapping of their own.
const mapFrom = 64 << 10

// inflater fills one buffer from its start, in as many steps as it is asked to.
type inflater interface {
	// Fill makes at least the first n bytes valid, and returns how many are.
	Fill(n int) (int, error)
}

// packed is the state of a compressed section.
type packed struct {
	format elf.CompressionType
	header int // bytes before the stream

	done atomic.Int64 // how much of out is valid; out does not change once this is above 0

	mu     sync.Mutex
	out    []byte
	ready  int // how much of out has pages
	source inflater
	err    error
}

// readCompressionHeader recognises a compressed section and sets its true size.
func (s *Section) readCompressionHeader() {
	if s.Type == elf.SHT_NOBITS {
		return
	}
	f := s.file
	data := f.slice(s.Offset, s.stored)
	var c wire.Cursor
	switch {
	case s.Flags&elf.SHF_COMPRESSED != 0:
		c = f.Cursor(data)
		s.packed = &packed{format: elf.CompressionType(c.U32())}
		c.Skip(uint64(f.AddrSize - 4)) // ch_reserved
		s.Size = f.word(&c)
		f.word(&c) // ch_addralign
	case s.isZdebug() && bytes.HasPrefix(data, []byte("ZLIB")):
		c = wire.New(data, true)
		c.Skip(4)
		s.packed, s.Size = &packed{format: elf.COMPRESS_ZLIB}, c.U64()
	default:
		return
	}
	s.packed.header = c.Pos()
	switch {
	case c.Err() != nil:
		s.packed.err = f.cut("section " + s.Name)
	case s.Size > inflationLimit(uint64(len(data))):
		s.packed.err = f.damaged("section %s claims to inflate from %d to %d bytes; the limit is %d",
			s.Name, len(data), s.Size, inflationLimit(uint64(len(data))))
	}
	if s.packed.err != nil {
		s.Size = s.stored // Keep callers from allocating the forged size.
	}
}

func inflationLimit(stored uint64) uint64 {
	return min(max(min(stored*maxRatio, largeSection), stored*maxLargeRatio), maxInflated)
}

// inflate returns at least n bytes, where n is at most the section's size.
func (s *Section) inflate(n uint64) ([]byte, error) {
	p := s.packed
	if done := p.done.Load(); done > 0 && uint64(done) >= n {
		return p.out[:done], nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	done := int(p.done.Load())
	if p.err == nil && uint64(done) < n {
		var err error
		if p.source == nil {
			err = s.startInflating()
		}
		if err == nil {
			done, err = p.fill(done, min(max(int(n), done+inflateStep), len(p.out)))
			p.done.Store(int64(done))
		}
		if err != nil {
			p.err = s.file.damaged("cannot inflate section %s: %w", s.Name, err)
		}
		if err != nil || done == len(p.out) {
			p.source = nil
		}
	}
	if done > 0 && uint64(done) >= n {
		return p.out[:done], nil
	}
	return p.out[:done], p.err
}

// fill inflates from done up to n. It asks for pages in runs just ahead of the
// output, which saves a fault for each and leaves them in the processor's cache.
func (p *packed) fill(done, n int) (_ int, err error) {
	const run = 256 << 10
	for done < n && err == nil {
		if done >= p.ready {
			start := done &^ (run - 1)
			if p.ready = min(start+run, len(p.out)); len(p.out) >= mapFrom {
				_ = unix.Madvise(p.out[start:p.ready], unix.MADV_POPULATE_WRITE) // Only advice, from Linux 5.14.
			}
		}
		done, err = p.source.Fill(min(n, p.ready))
	}
	return done, err
}

func (s *Section) startInflating() (err error) {
	p := s.packed
	if p.out, err = s.file.allocate(int(s.Size)); err != nil {
		return err
	}
	stream := s.file.slice(s.Offset, s.stored)[p.header:]
	switch p.format {
	case elf.COMPRESS_ZLIB:
		p.source, err = newZlib(p.out, stream, s.file.Info != nil)
	case elf.COMPRESS_ZSTD:
		p.source, err = newZstd(p.out, stream)
	default:
		err = fmt.Errorf("unknown compression type %d", p.format)
	}
	return err
}

// release makes later reads fail, as the memory is about to go.
func (s *Section) release() {
	if p := s.packed; p != nil {
		p.done.Store(0)
		p.out, p.source, p.err = nil, nil, fmt.Errorf("%s is closed", s.file.Path)
	}
}

// allocate returns zeroed memory that lasts until Close. A large block is
// mapped, so that only the part in use costs anything and the garbage collector
// does not count it.
func (f *File) allocate(size int) ([]byte, error) {
	if size < mapFrom {
		return make([]byte, size), nil
	}
	block, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("no memory for %d bytes: %w", size, err)
	}
	// A few huge pages are usually at hand. A virtual machine gives the rest back
	// to its host, and getting those again costs more than the inflating.
	if size <= 32<<20 {
		_ = unix.Madvise(block, unix.MADV_HUGEPAGE) // Only advice.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mappings = append(f.mappings, block)
	return block, nil
}

// zlibInflater gives back the pages of its input as it goes. For a large file
// they would otherwise be a quarter of the memory in use.
type zlibInflater struct {
	decoder *inflate.Decoder
	mapped  []byte // the stream, if it lies in a mapping of the file
	dropped int    // how much of that has been given back
}

func newZlib(out, stream []byte, mapped bool) (inflater, error) {
	decoder, err := inflate.New(out, stream)
	z := &zlibInflater{decoder: decoder}
	if mapped {
		z.mapped = stream
	}
	return z, err
}

func (z *zlibInflater) Fill(n int) (int, error) {
	const dropAtOnce = 1 << 20
	done, err := z.decoder.Fill(n)
	if end := z.decoder.Consumed(); z.mapped != nil && end-z.dropped >= dropAtOnce {
		dropPages(z.mapped[z.dropped:end])
		z.dropped = end
	}
	return done, err
}

// Evict gives back the memory of a large part of the file that has been scanned,
// and will hardly be read again. Other bytes are left alone.
func (f *File) Evict(part []byte) {
	const worthwhile = 4 << 20
	whole := f.Bytes()
	if len(part) >= worthwhile && f.Info != nil &&
		uintptr(unsafe.Pointer(&part[0]))-uintptr(unsafe.Pointer(unsafe.SliceData(whole))) < uintptr(len(whole)) {
		dropPages(part)
	}
}

// dropPages unmaps the whole pages in a part of a file's mapping. Reading them
// again is correct, only slower.
func dropPages(b []byte) {
	page := os.Getpagesize()
	b = b[-int(uintptr(unsafe.Pointer(&b[0])))&(page-1):]
	_ = unix.Madvise(b[:len(b)&^(page-1)], unix.MADV_DONTNEED) // Only advice.
}

func newZstd(out, stream []byte) (inflater, error) {
	// With a concurrency of 1 the decoder starts no goroutine and needs no Close.
	r, err := zstd.NewReader(bytes.NewReader(stream), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	return &readerInflater{r: r, out: out}, err
}

// readerInflater is an inflater over a streaming decoder.
type readerInflater struct {
	r    io.Reader
	out  []byte
	done int
}

func (r *readerInflater) Fill(n int) (int, error) {
	got, err := io.ReadFull(r.r, r.out[r.done:n])
	r.done += got
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return r.done, err
}
