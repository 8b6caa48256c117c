package module

import (
	"bytes"
	"debug/buildinfo"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// CheckedRange is code that a program is known to check or copy as it starts.
type CheckedRange struct {
	addr.Range
	// Copied says that the program only moves the code to other memory at the same
	// address. A patched jump survives that, and a breakpoint kills the program.
	// Any other range must stay exactly as it is in the file, padding included.
	Copied bool
	// Reason says why there can be no probe, and what to do instead.
	Reason string
}

// Startup is what is known of how the traced programs start. In the zero value
// nothing is, so every check that a file could make is expected.
type Startup struct {
	// Running has the paths of the executables that are past their start.
	Running []string
	// Executable is the path of the program that starts with exactly Settings.
	Executable string
	// Settings are the command's environment and arguments, or else sonde's own environment.
	Settings []string
}

// mayEnable reports whether a file's program may start with an option that is
// off unless one of its settings has prefix followed by another word than "off".
func (s Startup) mayEnable(path, prefix string, defaults ...string) bool {
	enabled := path != s.Executable
	for _, setting := range slices.Concat(defaults, s.Settings) {
		if i := strings.LastIndex(strings.ReplaceAll(setting, "_", "-"), prefix); i >= 0 {
			enabled = !strings.HasPrefix(strings.TrimPrefix(setting[i+len(prefix):], "="), "off")
		}
	}
	return enabled
}

const fipsReason = "a FIPS module checks this code when it starts, and would end the program; probe a caller instead"

// CheckedCode returns the code that a probe must leave alone.
func (m *Module) CheckedCode(s Startup) (all []CheckedRange) {
	if slices.Contains(s.Running, m.Path()) {
		return nil
	}
	add := func(r addr.Range, copied bool, reason string) {
		if r.Start != 0 && r.Start < r.End {
			all = append(all, CheckedRange{r, copied, reason})
		}
	}
	m.guard(func() {
		if r := m.goFIPSCode(); r.Start != 0 && s.mayEnable(m.Path(), "fips140=", m.defaultGODEBUG()) {
			add(r, false, "Go's FIPS mode checks this code when it starts, and would end the program; probe a caller, or set GODEBUG=fips140=off")
		}
		add(m.between("BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end"), false, fipsReason) // AWS-LC too
		add(m.between("wolfCrypt_FIPS_first", "wolfCrypt_FIPS_last"), false, fipsReason)
		add(m.between("FIPS_text_start", "FIPS_text_end"), false, fipsReason) // OpenSSL before 3.0
		for _, r := range m.bin.Code() {
			if m.bin.Section(".clickhouse.hash") != nil {
				add(r, false, "ClickHouse checks its code when it starts, and would exit; attach to the running server with -p")
			}
			if stub := m.bin.Section("lpstub"); stub != nil && s.mayEnable(m.Path(), "--use-largepages") {
				add(addr.Range{Start: r.Start, End: min(r.End, stub.Addr)}, true, "with --use-largepages node copies this code, and would die of a breakpoint in it; "+
					"trace node itself without that option, or set NODE_OPTIONS=--use-largepages=off if no process has it")
			}
		}
		if m.bin.Section(".note.bolt_info") != nil && m.boltHugified() {
			add(m.between("__hot_start", "__hot_end"), true, "the program copies this code to huge pages, and would die of a breakpoint in it; build it without BOLT's -hugify")
		}
	})
	return all
}

// between returns the range from one symbol to another, or else an empty one.
func (m *Module) between(first, last string) (r addr.Range) {
	for _, start := range m.SymbolsNamed(first) {
		for _, end := range m.SymbolsNamed(last) {
			r = addr.Range{Start: start.Addr, End: end.Addr}
		}
	}
	return r
}

// goFIPSCode reads the first of the ranges that follow a magic, a sum and an address in
// the linker's record (crypto/internal/fips140/check), which stripping keeps.
func (m *Module) goFIPSCode() (r addr.Range) {
	const rangesAt = 16 + 32 + 8
	if info := m.bin.Section(".go.fipsinfo"); info != nil {
		r.Start, _ = m.bin.Pointer(info.Addr + rangesAt)
		r.End, _ = m.bin.Pointer(info.Addr + rangesAt + 8)
	}
	return r
}

func (m *Module) defaultGODEBUG() string {
	if info, err := buildinfo.Read(bytes.NewReader(m.bin.Bytes())); err == nil {
		for _, setting := range info.Settings {
			if setting.Key == "DefaultGODEBUG" {
				return setting.Value
			}
		}
	}
	return ""
}

// boltHugified looks at the command line that BOLT keeps in a note.
func (m *Module) boltHugified() bool {
	note, _ := m.bin.Section(".note.bolt_info").Data()
	return bytes.Contains(note, []byte("-hugify"))
}
