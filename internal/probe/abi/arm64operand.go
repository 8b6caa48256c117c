package abi

import (
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
)

// parseARM64Operand reads the assembler's syntax: 5, w0, [sp, 16],
// [x0, #:lo12:table+8] or [x0, w1, sxtw 2].
func parseARM64Operand(text string) (o Operand, ok bool) {
	text = strings.NewReplacer(" ", "", "#", "").Replace(text)
	if name, found := strings.CutPrefix(text, "%"); found { // as in a probe
		o.Base, ok = arm64Register(name)
		return o, ok
	}
	if text == "xzr" || text == "wzr" {
		return o, true
	}
	inside, found := strings.CutPrefix(text, "[")
	if !found {
		o.Base, ok = arm64Register(text)
		return o, ok || text != "" && o.parseSum(text)
	}
	o.Memory, o.Scale = true, 1
	inside, closed := strings.CutSuffix(inside, "]")
	base, rest, _ := strings.Cut(inside, ",")
	if o.Base, ok = arm64Register(base); !ok || !closed {
		return o, false
	}
	if symbol, found := strings.CutPrefix(rest, ":lo12:"); found { // The register has the symbol's page.
		o.Base = Register{}
		return o, o.parseSum(symbol) && o.Symbol != ""
	}
	index, extension, _ := strings.Cut(rest, ",")
	if o.Index, ok = arm64Register(index); !ok {
		return o, extension == "" && o.parseSum(index) && o.Symbol == ""
	}
	return o, o.parseExtension(extension)
}

func (o *Operand) parseExtension(text string) bool {
	kind := strings.TrimRight(text, "01234")
	shift, _ := strconv.Atoi(text[len(kind):])
	o.Scale, o.Index.Signed = 1<<shift, kind == "sxtw"
	return shift <= 4 && (kind == "" || kind == "lsl" || kind == "sxtw" || kind == "uxtw" || kind == "sxtx")
}

func arm64Register(name string) (Register, bool) {
	if r, ok := map[string]addr.Reg{"sp": addr.ARM64SP, "fp": addr.ARM64FP, "lr": addr.ARM64LR}[name]; ok {
		return Register{Reg: r, Size: wordSize}, true
	}
	n, err := strconv.ParseUint(name[min(1, len(name)):], 10, 5)
	switch r := addr.Reg(n); {
	case err != nil:
	case name[0] == 'x' && r < addr.ARM64SP:
		return Register{Reg: r, Size: wordSize}, true
	case name[0] == 'w' && r < addr.ARM64SP:
		return Register{Reg: r, Size: 4}, true
	case strings.Contains("vqdshb", name[:1]):
		return Register{Reg: a64.V0 + r, Size: wordSize}, true
	}
	return Register{}, false
}
