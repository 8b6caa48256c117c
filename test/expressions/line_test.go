package expressions_test

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestLineOfTheReturn(t *testing.T) {
	builds := []string{"g++ -g returns.cc", "g++ -g -fstack-protector-all returns.cc", "clang++-19 -g returns.cc", "rustc -g returns.rs", "go build returns.go"}
	testprog.EachBuild(t, builds, func(t *testing.T, command string) {
		probes := map[string][]string{"cc": {"exit?*", "Class::exit*"}, "rs": {"returns::exit*"}, "go": {"main.exitEarly", "main.exitPlain"}}[command[len(command)-2:]]
		for i := range probes {
			probes[i] += "%return(line=$line)"
		}
		agree(t, build(t, command), probes...)
	})
}

func TestLineInConditionsAndOptimizedCode(t *testing.T) {
	testprog.NeedRoot(t)
	dir := build(t, "g++ -g returns.cc")
	for _, engine := range engines {
		dir.Must(testprog.Sonde(t), "trace", "--engine", engine, "-o", "events", "exitSame%return(n) if $line == 15", "--", "./prog")
		if events := dir.Must("cat", "events"); strings.Count(events, "\n") != 1 || !strings.Contains(events, "exitSame(n=1) = -22") {
			t.Errorf("%s gave %q, want the one call that returns at line 15", engine, events)
		}
	}
	dir.Build("prog", "g++ -g -O2 -fno-inline returns.cc")
	r := dir.Run(testprog.Sonde(t), "trace", "-n", "1", "exitSame%return($line)", "--", "./prog")
	testprog.Contains(t, r.Stdout+r.Stderr, "$line=<the optimizer may have merged the returns>")
}
