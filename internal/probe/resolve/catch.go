package resolve

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Catches plans the sites at which the module's run-time code ends an exception,
// a panic or a longjmp. A module that has none, or cannot be read, gives an empty plan.
func (r *Resolver) Catches(target plan.Target) *plan.Plan {
	catches := new(plan.Plan)
	_ = r.use(func() error { // Without these sites, unwound calls are only noticed later.
		pl := r.newPlanner(nil, Options{Target: target})
		catches = pl.plan
		for _, s := range r.handlerStarts() {
			if in := r.finder.Text.At(s.Addr); s.Defined() && s.IsFunc() && pl.refused(in) == "" {
				catch := plan.Catch{Frame: callPosition(pl.plan.Arch, false).Frame}
				pl.put(&catch.Site, in)
				pl.plan.Catches = append(pl.plan.Catches, catch)
			}
		}
		for _, in := range r.longjmpEnds() {
			if catch := (plan.Catch{Frame: callPosition(pl.plan.Arch, true).Frame}); pl.refused(in) == "" {
				pl.put(&catch.Site, in)
				pl.plan.Catches = append(pl.plan.Catches, catch)
			}
		}
		if r.module.GoTable() != nil {
			pl.plan.Catches = append(pl.plan.Catches, r.goRecovery(target)...)
		}
		return nil
	})
	return catches
}

// handlerStarts returns the functions that a C++ or Rust handler calls first.
func (r *Resolver) handlerStarts() []elffile.Symbol {
	starts := slices.Clone(r.module.ELF().Lookup("__cxa_begin_catch"))
	if !r.module.ELF().HasSymtab() {
		return starts
	}
	// Rust's do_catch calls cleanup, and is inlined in optimized code.
	for _, s := range r.module.SymbolsContaining("3std9panicking") {
		name, _, _ := strings.Cut(demangle.Name(s.Name), "::<")
		if strings.HasPrefix(name, "std::panicking::") && (strings.HasSuffix(name, "::do_catch") || strings.HasSuffix(name, "::cleanup")) {
			starts = append(starts, s)
		}
	}
	return starts
}

// Longjmps are the C library's functions that jump back to a setjmp.
var Longjmps = []string{"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"}

// longjmpEnds finds the jumps with which those functions, or ones that they call,
// end. The stack pointer is then the target's, which glibc stores only mangled.
func (r *Resolver) longjmpEnds() (ends []isa.Inst) {
	const longest, window = 96, 8 // instructions of one function, and from the new stack pointer to the jump
	text := r.finder.Text
	var search func(at addr.Linked, depth int)
	search = func(at addr.Linked, depth int) {
		switched := -window
		for i := range longest {
			in := text.At(at)
			_, stub := r.stubAt(in.Target)
			switch e := text.Effect(in); {
			case in.Flow == isa.IndirectJump && i-switched < window:
				if !slices.ContainsFunc(ends, func(end isa.Inst) bool { return end.Addr == at }) {
					ends = append(ends, in)
				}
				return
			case in.Flow == isa.Undecodable, in.Flow == isa.Return, in.Flow == isa.Stop:
				return
			case (in.Flow == isa.Call || in.Flow == isa.Jump) && in.Target != 0 && depth > 0 && !stub:
				search(in.Target, depth-1)
			case e.CopyBits > 0 && e.To == text.Arch.SP() && e.From != e.To, e.CopyBits == 0 && slices.Contains(e.Clobbers, text.Arch.SP()):
				switched = i
			}
			at = in.Next()
		}
	}
	for _, s := range r.module.ELF().Containing("longjmp") {
		if s.IsFunc() && slices.Contains(Longjmps, s.Name) {
			search(s.Addr, 1)
		}
	}
	return ends
}

// goRecovery reads, from the system stack, where a goroutine is about to resume.
// Go 1.22 moved that from the goroutine to the panic, and added startSP.
func (r *Resolver) goRecovery(target plan.Target) []plan.Catch {
	for _, values := range []string{"gp._panic.sp:x, gp._panic.startSP", "gp.sigcode0"} {
		p, _ := spec.Parse("runtime.recovery(gp.goid, gp.stack.hi, gp.sched.sp:x, " + values + ")") // The text is valid.
		found, err := r.finder.Find(p)
		if err != nil {
			return nil
		}
		planned, err := r.planFound(p, found, Options{Target: target})
		if err != nil || len(planned.Hits) != 1 {
			continue
		}
		site := planned.Hits[0].Site
		goid, ok1 := site.Fetches[0].(plan.Number)
		top, ok2 := site.Fetches[1].(plan.Number)
		deepest, ok3 := site.Fetches[2].(plan.Number)
		resume, ok4 := site.Fetches[3].(plan.Number)
		if !ok1 || !ok2 || !ok3 || !ok4 {
			return nil
		}
		site.Task, site.Fetches = goid.X, nil
		return []plan.Catch{{Site: site, Frame: resume.X.Sub(top.X), Deepest: deepest.X.Sub(top.X)}}
	}
	return nil
}
