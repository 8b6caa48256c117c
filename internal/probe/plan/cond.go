package plan

// Cond is a condition: true, false or unknown. A test of an unavailable value
// is unknown, and so is its negation. And is false if either side is, and Or is
// true if either side is; otherwise an unknown side makes them unknown. An
// event needs true, and an engine counts those that it drops as unknown.
type Cond interface{ walk(*Rewriter) Cond }

// NonZero holds if X is not zero.
type NonZero struct{ X *Expr }

// Compare holds if a string equals Text or, with Less, sorts before it by unsigned
// bytes. The string's Max is ignored.
type Compare struct {
	String String
	Text   string
	Less   bool
}

// Glob holds if a string matches Pattern, as text.Match defines it. It is
// unknown if the answer depends on bytes past the string's Max.
type Glob struct {
	String  String
	Pattern string
}

// And holds if both sides do.
type And struct{ A, B Cond }

// Or holds if either side does.
type Or struct{ A, B Cond }

// Not holds if A is false.
type Not struct{ A Cond }

// Earlier is, at an exit, what A was at the call's entry.
type Earlier struct{ A Cond }
