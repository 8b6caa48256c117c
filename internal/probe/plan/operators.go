package plan

// These are short for [Binary], for code that builds much arithmetic.

// Add returns x + y.
func (x *Expr) Add(y *Expr) *Expr { return Binary(OpAdd, x, y) }

// Sub returns x - y.
func (x *Expr) Sub(y *Expr) *Expr { return Binary(OpSub, x, y) }

// Times returns x * k.
func (x *Expr) Times(k int64) *Expr {
	if k == 1 {
		return x
	}
	return Binary(OpMul, x, Const(uint64(k)))
}

// And returns x & y.
func (x *Expr) And(y *Expr) *Expr { return Binary(OpAnd, x, y) }

// Or returns x | y.
func (x *Expr) Or(y *Expr) *Expr { return Binary(OpOr, x, y) }

// Equals returns x == y.
func (x *Expr) Equals(y *Expr) *Expr { return Binary(OpEq, x, y) }

// Differs returns x != y.
func (x *Expr) Differs(y *Expr) *Expr { return Binary(OpNe, x, y) }

// Is returns x == k.
func (x *Expr) Is(k uint64) *Expr { return Binary(OpEq, x, Const(k)) }

// Below returns x < y, as unsigned numbers.
func (x *Expr) Below(y *Expr) *Expr { return Binary(OpLtU, x, y) }

// IsNegative returns x < 0, as a signed number.
func (x *Expr) IsNegative() *Expr { return Binary(OpLtS, x, Const(0)) }

// Only returns x if cond is not zero, and is otherwise unavailable for a reason.
func (x *Expr) Only(cond *Expr, reason Reason) *Expr { return Select(cond, x, Unavailable(reason)) }
