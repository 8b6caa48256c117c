package abi

import (
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// parseAMD64Operand reads the assembler's AT&T syntax: $5, %eax, -8(%rbp),
// table+16(%rip) or 4(%rax,%rbx,8).
func parseAMD64Operand(text string) (o Operand, ok bool) {
	if constant, found := strings.CutPrefix(text, "$"); found {
		return o, o.parseSum(constant)
	}
	if strings.HasPrefix(text, "%") {
		o.Base, ok = amd64Register(text)
		return o, ok
	}
	o.Memory, o.Scale = true, 1
	sum, inside, found := strings.Cut(text, "(")
	if !o.parseSum(sum) {
		return o, false
	}
	if !found {
		return o, sum != ""
	}
	inside, ok = strings.CutSuffix(inside, ")")
	for i, field := range strings.Split(inside, ",") {
		good := true
		switch field = strings.TrimSpace(field); {
		case i == 0 && field == "%rip":
			good = o.Symbol != ""
		case i == 0 && field != "":
			o.Base, good = amd64Register(field)
		case i == 1:
			o.Index, good = amd64Register(field)
		case i > 1:
			scale, err := strconv.ParseInt(field, 0, 8)
			o.Scale, good = scale, err == nil && i == 2
		}
		ok = ok && good
	}
	return o, ok
}

// parseSum reads numbers and at most one symbol, joined by + and -.
func (o *Operand) parseSum(text string) bool {
	for text != "" {
		end := strings.IndexAny(text[1:], "+-") + 1
		if end == 0 {
			end = len(text)
		}
		term := strings.TrimPrefix(text[:end], "+")
		text = text[end:]
		if n, err := strconv.ParseInt(term, 0, 64); err == nil {
			o.Offset += n
		} else if n, err := strconv.ParseUint(term, 0, 64); err == nil {
			o.Offset += int64(n)
		} else if o.Symbol != "" || term == "" || strings.ContainsAny(term, "-@%:") {
			return false
		} else {
			o.Symbol = term
		}
	}
	return true
}

// amd64Register finds a register, or part of one, by its name after a %.
func amd64Register(text string) (Register, bool) {
	name, ok := strings.CutPrefix(text, "%")
	if !ok || strings.Contains(name, ":") {
		return Register{}, false
	}
	if strings.HasPrefix(name, "xmm") || strings.HasPrefix(name, "st") {
		return Register{Reg: xmm0, Size: wordSize}, true
	}
	for r := addr.RAX; r <= addr.R15; r++ {
		full := addr.AMD64.RegName(r)
		short := full[1:]
		names := [...]string{full + "b", full + "w", full + "d", full}
		if r < addr.R8 {
			names = [...]string{strings.TrimSuffix(short, "x") + "l", short, "e" + short, full}
		}
		for i, candidate := range names {
			if name == candidate {
				return Register{Reg: r, Size: 1 << i}, true
			}
		}
		if r <= addr.RBX && name == short[:1]+"h" {
			return Register{Reg: r, At: 1, Size: 1}, true
		}
	}
	return Register{}, false
}
