package interp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

func (p *Pass) appendStyled(dst []byte, s plan.Styled) []byte {
	start := len(dst)
	var spelling []byte
	if s.Style == value.Spelled {
		word, _ := value.Next(p.Append(dst, s.Text)[start:])
		if word.Kind != value.Word {
			return p.Append(dst, s.Content)
		}
		spelling = bytes.Clone(word.Text)
	}
	dst, mark := value.BeginStyled(dst, s.Style, spelling)
	return value.EndStyled(p.Append(dst, s.Content), mark)
}

func (p *Pass) appendSpelling(dst []byte, s plan.Spelling) []byte {
	const mostParts, zoneOffset = 4, 2
	var all [mostParts]value.Value
	start, parts := len(dst), all[:len(s.Parts)]
	for i, part := range s.Parts {
		at := len(dst)
		dst = p.Append(dst, part)
		if parts[i], _ = value.Next(dst[at:]); parts[i].Cut || parts[i].Kind == value.Missing && (s.Notation != plan.Time || i != zoneOffset) {
			return value.AppendMissing(dst[:start], string(plan.Unreadable))
		}
	}
	if word := spell(s.Notation, parts); word != "" {
		return value.AppendWord(dst[:start], word)
	}
	return value.AppendMissing(dst[:start], string(plan.InvalidVariant))
}

const nanosPerSecond = uint64(time.Second)

// spell returns nothing for parts that make no sense.
func spell(notation plan.Notation, parts []value.Value) string {
	switch notation {
	case plan.Duration:
		return spellDuration(parts[0], parts[1].Num, parts[2].Num)
	case plan.UnixSocket:
		return "unix:" + string(parts[0].Text)
	case plan.IPv4, plan.IPv6:
		return spellAddress(notation, parts)
	}
	seconds, nanos := parts[0].Num, parts[1].Num
	switch {
	case nanos >= nanosPerSecond:
		return ""
	case notation == plan.Time:
		return spellTime(int64(seconds), int64(nanos), int64(parts[2].Num))
	case notation == plan.LongDuration && seconds < math.MaxInt64/nanosPerSecond:
		return time.Duration(seconds*nanosPerSecond + nanos).String()
	case parts[0].Kind == value.Int && int64(seconds) < 0:
		return ""
	}
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%09d", seconds, nanos), "0"), ".") + "s"
}

func spellTime(seconds, nanos, offset int64) string {
	const day, latest = 24 * 60 * 60, 1 << 40
	if seconds < -latest || seconds > latest {
		return ""
	}
	if offset%60 != 0 || offset <= -day || offset >= day { // The notation has only minutes.
		offset = 0
	}
	return time.Unix(seconds, nanos).In(time.FixedZone("", int(offset))).Format(time.RFC3339Nano)
}

func spellDuration(count value.Value, numerator, denominator uint64) string {
	if count.Kind == value.Int && numerator == 1 && denominator == nanosPerSecond {
		return time.Duration(count.Num).String()
	}
	n := new(big.Rat).SetUint64(count.Num)
	switch count.Kind {
	case value.Int:
		n.SetInt64(int64(count.Num))
	case value.Float32, value.Float64: // By its shortest digits, so that 0.1 is exact.
		if _, ok := n.SetString(count.String()); !ok {
			return ""
		}
	}
	if denominator == 0 {
		return ""
	}
	n.Mul(n, new(big.Rat).SetFrac(new(big.Int).SetUint64(numerator), new(big.Int).SetUint64(denominator)))
	if nanos := new(big.Rat).Mul(n, big.NewRat(int64(nanosPerSecond), 1)); nanos.IsInt() && nanos.Num().IsInt64() {
		return time.Duration(nanos.Num().Int64()).String()
	}
	seconds, _ := n.Float64()
	return strconv.FormatFloat(seconds, 'g', -1, 64) + "s"
}

func spellAddress(notation plan.Notation, parts []value.Value) string {
	var octets [16]byte
	binary.LittleEndian.PutUint64(octets[:], parts[0].Num)
	address, port := netip.AddrFrom4([4]byte(octets[:])), parts[1:]
	if notation == plan.IPv6 {
		binary.LittleEndian.PutUint64(octets[8:], parts[1].Num)
		zone := string(parts[2].Text)
		if parts[2].Num != 0 {
			zone = parts[2].String()
		}
		address, port = netip.AddrFrom16(octets).WithZone(zone), parts[3:]
	}
	switch {
	case len(port) == 0:
		return address.String()
	case port[0].Num > math.MaxUint16:
		return ""
	}
	return netip.AddrPortFrom(address, uint16(port[0].Num)).String()
}
