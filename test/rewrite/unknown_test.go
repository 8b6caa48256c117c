package rewrite_test

import (
	"bytes"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// The bytes from BEGIN to END may be data, or code that is entered anywhere: nothing
// in the file tells. The function cramped has room only for a short jump, and tiny for none.
func TestBytesThatNothingExplainsStayAsTheyAre(t *testing.T) {
	t.Parallel()
	const (
		cramped = `.type cramped,@function; cramped: xor %eax,%eax; .globl entered; entered: ret; .size cramped,.-cramped;`
		tiny    = `.type cramped,@function; cramped: ret; .size cramped,1;`
		code    = `BEGIN: .rept 6; mov $1,%eax; .endr; ret; END:;`
		nops    = `BEGIN: .fill 21,1,0x90; ret; END:;`
		wall    = `.fill 144,1,0x06;` // These cannot be decoded.
	)
	for name, c := range map[string]struct {
		text string
		fits bool
	}{
		"code after a function with no size":   {text: `.type open,@function; open: ret;` + code + cramped},
		"nops after a function with no size":   {text: `.type open,@function; open: ret;` + nops + cramped},
		"nops within a function with no size":  {text: `.type open,@function; open: jmp *%rax;` + nops + cramped},
		"nops after a function with a size":    {text: `.type sized,@function; sized: ret; .size sized,1;` + nops + cramped},
		"nops after the site":                  {text: tiny + nops},
		"data at the end of a function":        {text: `.type sized,@function; sized: ret;` + code + `.size sized,.-sized;` + cramped},
		"data that looks like padding":         {text: `.type sized,@function; sized: ret; BEGIN: cltd; ret; .fill 9,1,0xcc; cltd; END: .size sized,.-sized;` + cramped},
		"the control, with padding nearby":     {text: `.type sized,@function; sized: ret; .size sized,1; .p2align 4;` + code + cramped, fits: true},
		"the control, with padding after it":   {text: tiny + `.p2align 4;` + code, fits: true},
		"the control, with a function to move": {text: `.type sized,@function; sized: .rept 6; mov $1,%eax; .endr; ret; .size sized,.-sized;` + code + cramped, fits: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := testprog.NewDir(t, testprog.Files{"a.s": ".text; .globl _start; _start: " + wall + ".p2align 4;" + c.text + wall + "\n"})
			symbols := map[string]addr.Linked{}
			for _, s := range open(t, machines[0].build(dir, "labeled", "gcc -nostdlib -static a.s")).module.Symbols() {
				symbols[s.Name] = s.Addr
			}
			dir.Must("x86_64-linux-gnu-objcopy", "--strip-symbol=BEGIN", "--strip-symbol=END", "labeled", "plain")
			layout := open(t, dir.Join("plain")).Place([]patch.Site{{At: symbols["cramped"]}}, nil)
			if fits := len(layout.Refused) == 0; fits != c.fits {
				t.Errorf("a jump fits: %v; refused: %v", fits, layout.Refused)
			}
			_, writes, err := layout.Link(0x800000)
			testprog.Check(t, err)
			for _, w := range writes {
				if w.At < symbols["END"] && symbols["BEGIN"] < w.At+addr.Linked(len(w.New)) && !bytes.Equal(w.Old, w.New) {
					t.Errorf("%x at %#x becomes %x", w.Old, w.At, w.New)
				}
			}
		})
	}
}
