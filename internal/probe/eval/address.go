package eval

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// endpoint is a string in a condition, read as a network address. What it leaves out matches anything.
type endpoint struct {
	hosts   netip.Prefix
	port    uint64
	hasPort bool
	path    string // of a Unix socket
}

func parseEndpoint(text string) (p endpoint, ok bool) {
	if path, isUnix := strings.CutPrefix(text, "unix:"); isUnix {
		return endpoint{path: path}, true
	}
	if host, port, err := net.SplitHostPort(text); err == nil {
		if p.port, err = strconv.ParseUint(port, 10, 16); err != nil {
			return p, false
		}
		if text, p.hasPort = host, true; host == "" {
			return p, true
		}
	}
	if host, err := netip.ParseAddr(text); err == nil {
		text += "/" + strconv.Itoa(host.BitLen())
	}
	p.hosts, _ = netip.ParsePrefix(text)
	return p, p.hosts.IsValid()
}

// anySpelling reports whether a word may be spelled in a way that passes a test.
func anySpelling(word plan.Shape, test func(plan.Spelling) bool) bool {
	if s, ok := word.(plan.Switch); ok {
		return slices.ContainsFunc(s.Cases, func(c plan.Case) bool { return anySpelling(c.Shape, test) })
	}
	s, ok := word.(plan.Spelling)
	return ok && test(s)
}

func isNetworkAddress(s plan.Spelling) bool {
	return s.Notation == plan.IPv4 || s.Notation == plan.IPv6 || s.Notation == plan.UnixSocket
}

func hasPort(s plan.Spelling) bool {
	return s.Notation == plan.IPv4 && len(s.Parts) == 2 || s.Notation == plan.IPv6 && len(s.Parts) == 4
}

// onStyled compares a network address as it is written, and all else by its content.
func (t *test) onStyled(s plan.Styled) plan.Cond {
	if t.Kind != spec.String || !anySpelling(s.Text, isNetworkAddress) {
		return t.on(s.Content)
	}
	t.isAddress = true
	if p, ok := parseEndpoint(t.Text); !ok || t.op != "==" || p.hasPort && !anySpelling(s.Text, hasPort) {
		return never
	}
	return t.on(s.Text)
}

func (t *test) onAddress(s plan.Spelling) plan.Cond {
	t.fits = true
	p, _ := parseEndpoint(t.Text)
	if s.Notation == plan.UnixSocket {
		if p.path == "" {
			return never
		}
		return (&test{Literal: spec.Literal{Kind: spec.String, Text: p.path}, op: "=="}).on(s.Parts[0])
	}
	part := func(i int) *plan.Expr { return s.Parts[i].(plan.Number).X }
	same := plan.Const(1)
	if p.hasPort {
		same = part(len(s.Parts) - 1).Is(p.port)
	}
	if !p.hosts.IsValid() {
		if p.hasPort {
			return plan.NonZero{X: same}
		}
		return never
	}
	host, bits := p.hosts.Masked().Addr(), p.hosts.Bits()
	if s.Notation == plan.IPv6 && host.Is4() { // That is how a socket for both families sees it.
		host, bits = netip.AddrFrom16(host.As16()), bits+96
	} else if s.Notation == plan.IPv4 && !host.Is4() {
		return never
	}
	var wanted, mask [16]byte
	copy(wanted[:], host.AsSlice())
	copy(mask[:], net.CIDRMask(bits, host.BitLen()))
	for i := 0; 64*i < host.BitLen(); i++ {
		word := part(i).And(plan.Const(binary.LittleEndian.Uint64(mask[8*i:])))
		same = word.Is(binary.LittleEndian.Uint64(wanted[8*i:])).And(same)
	}
	return plan.NonZero{X: same}
}
