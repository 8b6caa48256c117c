package main

import (
	"context"
	"io/fs"
	"net"
	"net/netip"
	"time"
)

type (
	key    string
	square struct{ W, H int }
	custom struct{ context.Context }
)

//go:noinline
func times(at time.Time, wait time.Duration) {}

//go:noinline
func addresses(ip net.IP, tcp *net.TCPAddr, a netip.Addr, p netip.AddrPort) {}

//go:noinline
func dynamic(v any) {}

//go:noinline
func within(ctx context.Context) {}

//go:noinline
func lookup(m map[int]string) {}

func main() {
	times(time.Date(2024, 5, 6, 7, 8, 9, 5e8, time.UTC), 90*time.Second)
	times(time.Date(2024, 5, 6, 7, 8, 9, 0, time.FixedZone("", 7200)), -time.Microsecond)
	addresses(net.IPv4(10, 0, 0, 1), &net.TCPAddr{IP: net.IPv6loopback, Port: 80}, netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddrPort("10.1.2.3:53"))

	dynamic(&square{3, 4})
	dynamic(&fs.PathError{Op: "open"})
	dynamic([]byte("hi"))
	dynamic(nil)

	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), key("user"), "ann"))
	defer cancel()
	within(context.WithValue(context.WithoutCancel(ctx), key("id"), 7))
	within(context.WithValue(custom{ctx}, key("id"), 8))

	large := map[int]string{}
	for i := range 50000 {
		large[i] = ""
	}
	lookup(map[int]string{2: "two", 1: "one"})
	lookup(nil)
	lookup(large)
}
