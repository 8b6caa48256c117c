package symbolize_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// nested is one function whose only unit has a million entries inside one another.
func nested(tag string) string {
	return `.text
.globl main
main: ret
.section .debug_abbrev
.byte 1, 0x11, 1, 0x11, 1, 0x12, 7, 0, 0
.byte 2, 0x2e, 1, 3, 8, 0x11, 1, 0x12, 7, 0, 0
.byte 3, ` + tag + `, 1, 3, 8, 0x11, 1, 0x12, 7, 0, 0, 0
.section .debug_info
.long 2f - 1f
1: .short 4; .long 0; .byte 8
.byte 1; .quad main, 1
.byte 2; .asciz "main"; .quad main, 1
.rept 1000000
.byte 3; .asciz "main"; .quad main, 1
.endr
.fill 1000002
2:`
}

func TestForgedFilesUnderCaps(t *testing.T) {
	testprog.Long(t)
	const plain = ".text\n.globl main\nmain: ret\n"
	doubling := "_Z1fI1AIiiE"
	for _, last := range "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ" { // Each argument holds the one before it twice.
		doubling += "S0_IS" + string(last) + "_S" + string(last) + "_E"
	}
	for name, source := range map[string]string{
		"nested blocks":         nested("0x0b"),
		"nested inlined calls":  nested("0x1d"),
		"nested namespaces":     nested("0x39"),
		"a terabyte, inflated":  plain + ".section .forged\n.ascii \"ZLIB\"\n.byte 0, 0, 1, 0, 0, 0, 0, 0, 0x78, 0x9c, 3, 0, 0, 0, 0, 1\n",
		"a name that doubles":   ".text\n.globl main\n.type " + doubling + "Evv, @function\nmain: " + doubling + "Evv: ret\n.size " + doubling + "Evv, 1\n",
		"a unit of 4 gigabytes": plain + ".section .debug_info\n.long 0xffffffef\n.short 4\n.fill 100\n",
	} {
		t.Run(name, func(t *testing.T) {
			dir := testprog.NewDir(t, testprog.Files{"a.s": source + "\n.section .note.GNU-stack\n"})
			dir.Build("prog", "gcc a.s")
			address := dir.Must("sh", "-c", "nm prog | grep ' T main$'")[:16]
			dir.Must("objcopy", "--rename-section", ".forged=.zdebug_info", "prog") // The linker would refuse it.
			for _, command := range []string{"symbolize prog " + address, "list prog", "vars prog main", "trace --dry-run -x prog main"} {
				r := dir.Run("sh", "-c", `ulimit -d 1048576 && ulimit -t 20 && exec "$0" `+command, testprog.Sonde(t))
				answered := r.Status == 0 && r.Stdout != ""
				refused := (r.Status == 1 || r.Status == 125) && strings.HasPrefix(r.Stderr, "sonde: ")
				if !answered && !refused || strings.Contains(r.Stderr, "goroutine ") {
					t.Errorf("%s: status %d\n%.300s", command, r.Status, r.Stderr)
				}
			}
		})
	}
}

// The file is emptied at moments all through each command's run.
func TestFileThatShrinksUnderACommand(t *testing.T) {
	testprog.Long(t)
	var source strings.Builder
	for i := range 4000 {
		fmt.Fprintf(&source, "int f%d(int n) { return n + %[1]d; }\n", i)
	}
	dir := testprog.NewDir(t, testprog.Files{"main.c": source.String() + "int main(void) {}"})
	dir.Build("whole", "gcc -g main.c")
	for _, command := range []string{"list prog", "probe -x prog -D f12*", "trace --dry-run f12*%return -- ./prog"} {
		const moments = 30
		dir.Must("cp", "whole", "prog")
		start := time.Now()
		dir.Run(testprog.Sonde(t), strings.Fields(command)...)
		step := time.Since(start) / moments
		for i := range time.Duration(moments) {
			dir.Must("cp", "whole", "prog")
			job := dir.Start(testprog.Sonde(t), strings.Fields(command)...)
			time.Sleep(i * step)
			testprog.Check(t, os.Truncate(dir.Join("prog"), 0))
			_, _ = job.Stdout.WriteTo(io.Discard) // Only its end matters.
			if r := job.Finish(); strings.Contains(r.Stderr, "goroutine ") || r.Status != 0 && r.Stderr == "" {
				t.Fatalf("%s: status %d\n%.2000s", command, r.Status, r.Stderr)
			}
		}
	}
}
