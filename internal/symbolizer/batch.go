package symbolizer

import (
	"bytes"
	"io"
	"slices"
)

// A sort key has an address, then a flag, then a request's place in its batch.
const (
	placeBits    = 17
	maxBatch     = 1 << placeBits
	onlyAddress  = 1 << placeBits // the request is 0x and that address
	addressShift = placeBits + 1
)

const (
	sortFrom = 256 // requests
	flushAt  = 64 << 10
)

// batch looks requests up in order of address, and writes the answers in the
// order of the requests. Neighbouring addresses share most of the tables and
// names that they need, so this saves most of the misses in the processor's
// caches, which are otherwise the largest cost.
type batch struct {
	*Server
	out io.Writer

	text    []byte
	lines   []uint32 // where each starts in text; then one past the last one's end
	keys    []uint64
	spare   []uint64 // for sorting; then each request's stackID
	fetched []Frame
	pending []byte
}

// serve answers every line of text, and flushes the answers.
func (b *batch) serve(text []byte) error {
	for len(text) > 0 {
		b.text = text
		text = text[b.split():]
		b.sortKeys()
		b.find()
		if err := b.write(); err != nil {
			return err
		}
	}
	return nil
}

// split takes a batch of lines from the text, and returns their length.
func (b *batch) split() (used int) {
	text := b.text
	n := min(bytes.Count(text[:len(text)-1], []byte("\n"))+1, maxBatch)
	b.keys, b.spare, b.lines = slices.Grow(b.keys[:0], n)[:n], slices.Grow(b.spare[:0], n)[:n], slices.Grow(b.lines[:0], n+1)[:n+1]
	for i := range n {
		// In every dialect the address is the last word. A wrong guess costs only time.
		var a uint64
		word, end := used, used
		for ; end < len(text) && text[end] != '\n'; end++ {
			a = a<<4 | uint64(hexDigits[text[end]]&15)
			if hexDigits[text[end]] == notHex {
				a, word = 0, end+1
			}
		}
		key := a<<addressShift | uint64(i)
		if digits := end - word; word == used+2 && string(text[used:word]) == "0x" && digits > 0 && digits <= (64-addressShift)/4 {
			key |= onlyAddress
		}
		b.keys[i], b.lines[i], used = key, uint32(used), end+1
	}
	b.lines[n] = uint32(used)
	return min(used, len(text))
}

func (b *batch) request(place int) []byte {
	line := b.text[b.lines[place] : b.lines[place+1]-1]
	if len(line) > maxRequest {
		return []byte(tooLong)
	}
	if n := len(line); n > 0 && line[0]-'!' <= '~'-'!' && line[n-1]-'!' <= '~'-'!' {
		return line
	}
	return bytes.TrimSpace(line)
}

// sortKeys sorts by the low 28 bits of the address, without the lowest four.
func (b *batch) sortKeys() {
	if len(b.keys) < sortFrom {
		return
	}
	const digitBits = 12
	for _, shift := range [...]uint{addressShift + 4, addressShift + 4 + digitBits} {
		var next [1 << digitBits]int32
		for _, key := range b.keys {
			next[key>>shift%(1<<digitBits)]++
		}
		var total int32
		for i, n := range next {
			next[i], total = total, total+n
		}
		for _, key := range b.keys {
			at := &next[key>>shift%(1<<digitBits)]
			b.spare[*at] = key
			*at++
		}
		b.keys, b.spare = b.spare, b.keys
	}
}

func (b *batch) find() {
	b.stacks.reset(len(b.keys))
	for i, key := range b.keys {
		var request []byte
		if key&onlyAddress != 0 {
			// Writing the line again is quicker than fetching it from far away.
			b.pending = AppendHex(b.pending[:0], key>>addressShift)
			request = b.pending
		} else {
			request = b.request(int(key % maxBatch))
		}
		b.keys[i] = uint64(b.stacks.add(b.dialect.Find(request)))<<placeBits | key%maxBatch
	}
	// In the loop above, each of these scattered writes would hold up the next look-up.
	for _, key := range b.keys {
		b.spare[key%maxBatch] = key >> placeBits
	}
}

func (b *batch) write() error {
	b.pending = b.pending[:0]
	for first := 0; first < len(b.spare); first += warmAtOnce {
		ids := b.spare[first:min(first+warmAtOnce, len(b.spare))]
		var cold [warmAtOnce]stackID
		for i, id := range ids {
			cold[i] = stackID(id)
		}
		b.stacks.warm(cold[:len(ids)])
		for i, id := range ids {
			b.fetched = b.stacks.append(b.fetched[:0], stackID(id))
			b.pending = b.dialect.Write(b.pending, b.request(first+i), b.fetched)
			if len(b.pending) >= flushAt || first+i == len(b.spare)-1 {
				if _, err := b.out.Write(b.pending); err != nil {
					return err
				}
				b.pending = b.pending[:0]
			}
		}
	}
	return nil
}
