package main

type Shape interface{ Area() int }
type Square struct{ W, H int }
type Circle struct{ R, Unused int }

func (s *Square) Area() int { return s.W * s.H }
func (c *Circle) Area() int { return 3 * c.R * c.R }

//go:noinline
func use(s Shape, v any) int { return s.Area() }

//go:noinline
func twice(yield func(int) bool) { _ = yield(3) && yield(12) }

//go:noinline
func firstOver(limit int) int {
	for v := range twice {
		if v > limit {
			return v
		}
	}
	return -1
}

func main() {
	use(&Square{3, 4}, Circle{5, 0})
	use(&Circle{6, 0}, nil)
	firstOver(10)
}
