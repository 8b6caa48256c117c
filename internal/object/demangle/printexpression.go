package demangle

import "strings"

func (d *demangler) printExpression(n *node) {
	// A bare > would seem to end the template's arguments.
	greater := strings.Trim(n.text, "$> ") == ""
	if greater {
		d.write("(")
	}
	cell := n.a
	for i := range len(n.text) {
		switch c := n.text[i]; c {
		case '#', '$':
			operand := d.nodes[cell].a
			// Operators group from the left, but for assignments.
			if tie := (i > 0) != (n.n == assignment); c == '$' && d.needsParentheses(operand, n.n, tie) {
				d.printBetween("(", operand, ")")
			} else {
				d.print(operand)
			}
			cell = d.nodes[cell].b
		default:
			d.out = append(d.out, c)
		}
	}
	if greater {
		d.write(")")
	}
}

// needsParentheses follows precedence for LLVM. GNU spares only plain names.
func (d *demangler) needsParentheses(operand ref, precedence int32, tie bool) bool {
	n := &d.nodes[operand]
	if !d.llvm {
		return n.kind != kindText && n.kind != kindScoped
	}
	return n.kind == kindExpression && (n.n > precedence || n.n == precedence && tie)
}
