package inflate

import "encoding/binary"

// The fast loops check for room once per round, and then read and write whole
// words without regard for where the data ends.
const (
	inMargin  = 32
	outMargin = 258 + 64
)

// fast decodes until n bytes are valid or it meets something that is left to
// step, which it does not consume.
func (d *Decoder) fast(n int) {
	inEnd, outEnd := len(d.in)-inMargin, min(n, len(d.out)-outMargin)
	switch {
	case d.inPos >= inEnd || d.outPos >= outEnd:
	case haveAssembly:
		fastAssembly(d, inEnd, outEnd)
	default:
		d.fastPortable(inEnd, outEnd)
	}
}

func (d *Decoder) fastPortable(inEnd, outEnd int) {
	le := binary.LittleEndian
	in, out := d.in, d.out
	inPos, outPos, bits, count := d.inPos, d.outPos, d.bits, d.count
	for inPos < inEnd && outPos < outEnd {
		bits |= le.Uint64(in[inPos:]) << (count & 63)
		inPos += int(7 - count>>3)
		count |= 56

		e := d.litLen[bits&(1<<litLenRootBits-1)]
		if e&isLiteral != 0 {
			for e&isLiteral != 0 && count >= litLenRootBits {
				out[outPos] = byte(e.value())
				outPos++
				bits >>= e.totalBits()
				count -= e.totalBits()
				e = d.litLen[bits&(1<<litLenRootBits-1)]
			}
			continue
		}
		if e&isSpecial != 0 {
			break
		}
		length := e.value() + int(bits&(1<<e.totalBits()-1)>>e.codeBits())
		rest, used := bits>>e.totalBits(), e.totalBits()
		if e = d.dist[rest&(1<<distRootBits-1)]; e&isSubtable != 0 {
			rest, used = rest>>distRootBits, used+distRootBits
			e = d.dist[(e.value()+int(rest&(1<<e.codeBits()-1)))%distTableSize]
		}
		from := outPos - e.value() - int(rest&(1<<e.totalBits()-1)>>e.codeBits())
		if e&isSpecial != 0 || from < 0 {
			break
		}
		bits, count = rest>>e.totalBits(), count-used-e.totalBits()

		end := outPos + length
		if outPos-from >= 16 {
			for ; outPos < end; outPos, from = outPos+16, from+16 {
				*(*[16]byte)(out[outPos:]) = [16]byte(out[from:])
			}
		} else {
			// The match overlaps its output: a word's first stride bytes are right, and the next overwrites the rest.
			for stride := min(outPos-from, 8); outPos < end; outPos, from = outPos+stride, from+stride {
				le.PutUint64(out[outPos:], le.Uint64(out[from:]))
			}
		}
		outPos = end
	}
	d.inPos, d.outPos, d.bits, d.count = inPos, outPos, bits, count
}
