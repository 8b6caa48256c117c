package rewrite_test

import (
	"regexp"
	"runtime"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const rustProgram = `
use std::collections::{BTreeMap, HashMap};
fn main() {
    let words: Vec<String> = std::env::args().collect();
    let lengths: HashMap<_, _> = words.iter().map(|w| (w.clone(), w.len())).collect();
    let sorted = std::thread::spawn(move || lengths.into_iter().collect::<BTreeMap<_, _>>());
    println!("{:?}", sorted.join().unwrap());
}
`

// TestWholeCalls counts the functions whose entry and exits all get a jump, beside those of all the others.
func TestWholeCalls(t *testing.T) {
	t.Parallel()
	testprog.Long(t)
	triple := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	rust := func(flags string) func(*testing.T) string {
		return func(t *testing.T) string {
			return testprog.NewDir(t, testprog.Files{"main.rs": rustProgram}).Build("main", "rustc main.rs "+flags)
		}
	}
	file := func(path, from string) func(*testing.T) string {
		return func(t *testing.T) string { return testprog.NeedFile(t, path, from) }
	}
	address := regexp.MustCompile(`0x[0-9a-f]+`)
	for name, path := range map[string]func(*testing.T) string{
		"python":         file("/usr/bin/python3.11-dbg", "python3.11-dbg"),
		"libc":           file("/lib/"+triple+"-linux-gnu/libc.so.6", "libc6"),
		"libstdc++":      file("/lib/"+triple+"-linux-gnu/libstdc++.so.6", "libstdc++6"),
		"libc for arm64": file("/usr/aarch64-linux-gnu/lib/libc.so.6", "libc6-arm64-cross"),
		"Rust":           rust(""),
		"optimized Rust": rust("-O"),
		"Go":             func(t *testing.T) string { return testprog.Sonde(t) },
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t, path(t))
			all, reasons := len(f.functions()), map[string]int{}
			refused := f.everything(0, 0).Refused
			for _, r := range refused {
				reasons[address.ReplaceAllString(r.Reason, "N")]++
			}
			share := 100 * float64(all-len(refused)) / float64(all)
			if t.Logf("%.1f%% of %d functions; refused: %v", share, all, reasons); share < 95 {
				t.Error("want at least 95%")
			}
		})
	}
}
