package pretty

import (
	"math"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// This file has the types that people write as one word: times, durations and
// network addresses. A member that is not as expected makes the word missing, and
// the value is then shown as the structure that it is.

// Spelling implements [eval.Printer].
func (p *Printers) Spelling(e *eval.Evaluator, o varloc.Object) plan.Shape {
	s := speller{e, o}
	switch {
	case e.Frame.Language == debuginfo.LangGo:
		return s.golang()
	case o.Type.Kind != types.Struct || o.Type.Size <= 0:
		return nil
	case e.Frame.Language == debuginfo.LangRust:
		return s.rust()
	}
	return s.c()
}

const nanosPerSecond = 1_000_000_000

// Nanoseconds implements [eval.Printer].
func (p *Printers) Nanoseconds(e *eval.Evaluator, o varloc.Object) *plan.Expr {
	word, _ := p.Spelling(e, o).(plan.Spelling)
	part := func(i int) plan.Number { n, _ := word.Parts[i].(plan.Number); return n }
	scaled := func(n plan.Number, unit uint64) *plan.Expr {
		most := plan.Const(math.MaxInt64/unit - 1)
		fits := n.X.Below(most)
		if n.Kind == value.Int {
			fits = fits.Or(plan.Const(0).Sub(n.X).Below(most))
		}
		return n.X.Times(int64(unit)).Only(fits, plan.Overflow)
	}
	switch {
	case word.Parts == nil || o.Type.Kind != types.Struct:
	case word.Notation == plan.Seconds || word.Notation == plan.LongDuration:
		return scaled(part(0), nanosPerSecond).Add(part(1).X)
	case word.Notation == plan.Duration && (part(0).Kind == value.Int || part(0).Kind == value.Uint):
		if times, per := part(1).X.K, part(2).X.K; 0 < times && times < nanosPerSecond && per > 0 && nanosPerSecond%per == 0 {
			return scaled(part(0), nanosPerSecond/per*times)
		}
	}
	return nil
}

type speller struct {
	e *eval.Evaluator
	o varloc.Object
}

var unspelled = plan.Missing{Reason: plan.UnknownLayout}

func spell(notation plan.Notation, parts ...plan.Shape) plan.Shape {
	return plan.Spelling{Notation: notation, Parts: parts}
}

func signed(x *plan.Expr) plan.Shape { return plan.Number{Kind: value.Int, X: x} }

func constant(k uint64) plan.Shape { return eval.Unsigned(plan.Const(k)) }

func when(x *plan.Expr, k uint64, shape plan.Shape) plan.Shape {
	return plan.Switch{X: x, Cases: []plan.Case{{When: k, Shape: shape}}, Default: unspelled}
}

// member returns the speller of a part.
func (s speller) member(names ...string) speller {
	o, ok := s.e.Field(s.o, names...)
	if !ok {
		o = varloc.Object{Type: varloc.RawType, At: varloc.Missing(plan.UnknownLayout)}
	}
	return speller{s.e, o}
}

func (s speller) number(names ...string) *plan.Expr { return s.e.BitsOf(s.member(names...).o) }

func (s speller) bytes(offset, n int64) *plan.Expr {
	return s.e.Number(s.o.At.From(offset), 8*n, false)
}

// bigEndian reads a number of n bytes whose first is the highest.
func (s speller) bigEndian(offset, n int64) *plan.Expr {
	return reversed(s.bytes(offset, n), n)
}

func reversed(x *plan.Expr, bytes int64) *plan.Expr {
	y := plan.Const(0)
	for i := range bytes {
		y = shiftRight(x, 8*i).Extend(8, false).Or(y.Times(1 << 8))
	}
	return y
}

func shiftRight(x *plan.Expr, n int64) *plan.Expr {
	return plan.Binary(plan.OpShrU, x, plan.Const(uint64(n)))
}

func (s speller) ipv4(offset int64, port ...plan.Shape) plan.Shape {
	return spell(plan.IPv4, append([]plan.Shape{eval.Unsigned(s.bytes(offset, 4))}, port...)...)
}

func (s speller) ipv6(offset int64, zone plan.Shape, port ...plan.Shape) plan.Shape {
	return spell(plan.IPv6, append([]plan.Shape{eval.Unsigned(s.bytes(offset, 8)), eval.Unsigned(s.bytes(offset+8, 8)), zone}, port...)...)
}

// The address families of Linux.
const afUnix, afInet, afInet6 = 1, 2, 10

func (s speller) c() plan.Shape {
	const microsPerSecond = 1_000_000
	switch name, _, _ := strings.Cut(s.o.Type.Name, "<"); name {
	case "timespec":
		return spell(plan.Seconds, signed(s.number("tv_sec")), signed(s.number("tv_nsec")))
	case "timeval":
		micros := s.number("tv_usec")
		return spell(plan.Seconds, signed(s.number("tv_sec")), signed(micros.Times(1000).Only(micros.Below(plan.Const(microsPerSecond)), plan.Overflow)))
	case "in_addr":
		return s.ifSize(4, func() plan.Shape { return s.ipv4(0) })
	case "in6_addr":
		return s.ifSize(16, func() plan.Shape { return s.ipv6(0, constant(0)) })
	case "sockaddr_in":
		return s.ifSize(16, func() plan.Shape { return s.socketAddress(afInet) })
	case "sockaddr_in6":
		return s.ifSize(28, func() plan.Shape { return s.socketAddress(afInet6) })
	case "sockaddr_un":
		return s.ifSize(110, func() plan.Shape { return s.socketAddress(afUnix) })
	case "sockaddr":
		return s.ifSize(16, func() plan.Shape { return s.socketAddress(afInet, afInet6, afUnix) })
	case "sockaddr_storage":
		return s.ifSize(128, func() plan.Shape { return s.socketAddress(afInet, afInet6, afUnix) })
	case "duration":
		return s.chrono()
	case "time_point":
		return s.timePoint()
	}
	return nil
}

func (s speller) ifSize(size int64, shape func() plan.Shape) plan.Shape {
	if s.o.Type.Size != size {
		return nil
	}
	return shape()
}

// socketAddress reads an address of one of some families, by the kernel's layouts.
func (s speller) socketAddress(families ...uint64) plan.Shape {
	const portAt, inetAt, inet6At, scopeAt, pathAt, longestPath = 2, 4, 8, 24, 2, 108
	choice := plan.Switch{X: s.bytes(0, 2), Default: unspelled}
	port := eval.Unsigned(s.bigEndian(portAt, 2))
	for _, family := range families {
		var shape plan.Shape
		switch family {
		case afInet:
			shape = s.ipv4(inetAt, port)
		case afInet6: // It is longer than a sockaddr.
			s.e.Apart(func() { shape = s.ipv6(inet6At, eval.Unsigned(s.bytes(scopeAt, 4)), port) })
		default: // The name of an abstract socket starts with a NUL, and nothing here gives its length.
			path := s.e.Text(s.o.At.From(pathAt).AddressOrMissing(), plan.Const(longestPath), true)
			shape = when(s.bytes(pathAt, 1).Is(0), 0, spell(plan.UnixSocket, path))
		}
		choice.Cases = append(choice.Cases, plan.Case{When: family, Shape: shape})
	}
	return choice
}

func (s speller) chrono() plan.Shape {
	count, numerator, denominator, ok := chronoParts(s.e, s.o)
	if !ok {
		return nil
	}
	return spell(plan.Duration, s.e.Shape(count, eval.Budget{}), constant(numerator), constant(denominator))
}

// timePoint spells a time of the system's clock as a date, and any other clock's as the time since its epoch.
func (s speller) timePoint() plan.Shape {
	arguments := s.o.Type.TypeArguments()
	since, ok := nested(s.e, s.o, anyType, "__d", "__d_")
	if !ok || len(arguments) != 2 || !strings.HasPrefix(s.o.Type.DIE.QualifiedName(), "std::") {
		return nil
	}
	count, numerator, denominator, ok := chronoParts(s.e, since)
	if !ok || arguments[0].Name != "system_clock" || count.Type.Kind != types.Int || numerator != 1 || denominator == 0 || nanosPerSecond%denominator != 0 {
		return speller{s.e, since}.chrono()
	}
	n, unit := s.e.BitsOf(count), plan.Const(denominator)
	n = n.Only(n.IsNegative().Is(0), plan.Overflow)
	nanos := plan.Binary(plan.OpModU, n, unit).Times(int64(nanosPerSecond / denominator))
	return spell(plan.Time, signed(plan.Binary(plan.OpDivU, n, unit)), eval.Unsigned(nanos), signed(plan.Const(0)))
}

// chronoParts returns the count of a std::chrono::duration, and its unit in seconds.
func chronoParts(e *eval.Evaluator, o varloc.Object) (count varloc.Object, numerator, denominator uint64, ok bool) {
	arguments, name := o.Type.TypeArguments(), o.Type.DIE.QualifiedName()
	if len(arguments) != 2 || !strings.HasPrefix(name, "std::") || !strings.Contains(name, "::chrono::duration") {
		return o, 0, 0, false
	}
	ratio := arguments[1].ValueArguments()
	count, ok = nested(e, o, anyType, "__r", "__rep_")
	if !ok || len(ratio) != 2 || count.Type.Size > varloc.WordSize || count.Type.Kind != types.Int && count.Type.Kind != types.Float {
		return o, 0, 0, false
	}
	return count, ratio[0], ratio[1], true
}

func (s speller) rust() plan.Shape {
	var shape func() plan.Shape
	port := func() plan.Shape { return eval.Unsigned(s.number("port")) }
	switch s.o.Type.Name {
	case "Duration":
		shape = func() plan.Shape {
			return spell(plan.LongDuration, eval.Unsigned(s.number("secs")), eval.Unsigned(s.member("nanos").bytes(0, 4)))
		}
	case "SystemTime":
		shape = func() plan.Shape {
			t := s.member("__0", "t")
			return spell(plan.Time, signed(t.number("tv_sec")), eval.Unsigned(t.member("tv_nsec").bytes(0, 4)), signed(plan.Const(0)))
		}
	case "Ipv4Addr":
		shape = func() plan.Shape { return s.member("octets").ipv4(0) }
	case "Ipv6Addr":
		shape = func() plan.Shape { return s.member("octets").ipv6(0, constant(0)) }
	case "SocketAddrV4":
		shape = func() plan.Shape { return s.member("ip", "octets").ipv4(0, port()) }
	case "SocketAddrV6":
		shape = func() plan.Shape {
			return s.member("ip", "octets").ipv6(0, eval.Unsigned(s.number("scope_id")), port())
		}
	}
	if shape == nil || !abi.InRustLibrary(s.o.Type) {
		return nil
	}
	return shape()
}

func (s speller) golang() plan.Shape {
	switch s.o.Type.Name {
	case "time.Duration":
		return spell(plan.Duration, signed(s.number()), constant(1), constant(nanosPerSecond))
	case "time.Time":
		return s.goTime()
	case "net.IP":
		return s.goIP(constant(0))
	case "net.TCPAddr", "net.UDPAddr":
		return s.member("IP").goIP(s.member("Zone").goString(), signed(s.number("Port")))
	case "net/netip.Addr":
		return s.goAddr()
	case "net/netip.AddrPort":
		return s.member("ip").goAddr(eval.Unsigned(s.number("port")))
	}
	return nil
}

func (s speller) goString() plan.Shape { return s.e.Text(s.bytes(0, 8), s.bytes(8, 8), false) }

// goTime gives a time its zone's offset if the zone has that at hand, and is otherwise in UTC.
func (s speller) goTime() plan.Shape {
	const nanosBits, secondsBits, from1To1885, from1To1970 = 30, 33, 59453308800, 62135596800
	wall := s.number("wall")
	seconds := plan.Select(wall.IsNegative(), shiftRight(wall, nanosBits).Extend(secondsBits, false).Plus(from1To1885), s.number("ext")).Plus(-from1To1970)
	place := speller{s.e, s.e.Target(s.member("loc").o)}
	cached := plan.Binary(plan.OpLeS, place.number("cacheStart"), seconds).And(plan.Binary(plan.OpLtS, seconds, place.number("cacheEnd")))
	offset := speller{s.e, s.e.Target(place.member("cacheZone").o)}.number("offset")
	return spell(plan.Time, signed(seconds), eval.Unsigned(wall.Extend(nanosBits, false)), signed(offset.Only(cached, plan.Uncertain)))
}

// goIP reads a net.IP, which may hold an IPv4 address in 16 bytes.
func (s speller) goIP(zone plan.Shape, port ...plan.Shape) plan.Shape {
	const mappedPrefix = 0xffff0000
	choice := plan.Switch{X: s.bytes(8, 8), Default: unspelled}
	octets := speller{s.e, varloc.Object{At: varloc.InMemory(s.bytes(0, 8))}}
	s.e.Apart(func() { choice.Cases = append(choice.Cases, plan.Case{When: 4, Shape: octets.ipv4(0, port...)}) })
	s.e.Apart(func() {
		mapped := octets.bytes(0, 8).Is(0).And(octets.bytes(8, 4).Is(mappedPrefix))
		long := plan.Switch{X: mapped, Cases: []plan.Case{{When: 1, Shape: octets.ipv4(12, port...)}}, Default: octets.ipv6(0, zone, port...)}
		choice.Cases = append(choice.Cases, plan.Case{When: 16, Shape: long})
	})
	return choice
}

// goAddr reads a netip.Addr, as Go 1.23 and later have it.
func (s speller) goAddr(port ...plan.Shape) plan.Shape {
	detail := speller{s.e, s.e.Target(s.member("z", "value").o)}
	high, low := reversed(s.number("addr", "hi"), 8), reversed(s.number("addr", "lo"), 8)
	return plan.Switch{
		X:       detail.number("isV6"),
		Cases:   []plan.Case{{When: 0, Shape: spell(plan.IPv4, append([]plan.Shape{eval.Unsigned(shiftRight(low, 32))}, port...)...)}},
		Default: spell(plan.IPv6, append([]plan.Shape{eval.Unsigned(high), eval.Unsigned(low), detail.member("zoneV6").goString()}, port...)...),
	}
}

// socketArgument reads glibc's union of pointers to every kind of socket address, whose
// members gcc does not describe.
func socketArgument(e *eval.Evaluator, o varloc.Object) eval.View {
	if o.Type.Size != varloc.WordSize || !strings.HasSuffix(o.Type.String(), "SOCKADDR_ARG") {
		return nil
	}
	address := e.Frame.Types().Named("struct sockaddr", e.Frame.CompileUnit())
	if address == nil {
		return nil
	}
	return eval.Wrapper{Content: varloc.Object{Type: types.PointerTo(address), At: o.At}}
}
