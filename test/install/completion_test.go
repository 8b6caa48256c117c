package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// typist starts a shell on a terminal, types a line with a Tab in it, and runs
// it. In that shell, sonde only writes down its arguments when it is not completing.
const typist = `
zmodload zsh/zpty
zpty shell $1
zpty -w shell $2
shift 2
for keys; do zpty -w -n shell "$keys"$'\r'; done
zpty -w shell exit
while zpty -r shell line; do print -r -- $line; done
`

const stand = `#!/bin/sh
case $1 in __complete | completion) exec SONDE "$@" ;; esac
(IFS='|'; echo "$*") >>typed
`

func TestCompletion(t *testing.T) {
	testprog.Long(t)
	const left = "\x02" // Ctrl-B
	tests := []struct{ keys, want string }{
		{"sonde symb\t", "symbolize"},
		{"sonde trace --fast-r\t", "trace|--fast-returns"},
		{"sonde convert --to parq\t", "convert|--to|parquet"},
		{"sonde vars ./prog che\t", "vars|./prog|checksum"},
		{"sonde trace -x prog db::St\t", "trace|-x|prog|db::Store::put"},
		{"sonde trace -x prog 'db::St\t", "trace|-x|prog|db::Store::put"},
		{"sonde lines prog twi\t", "lines|prog|twice<int>"},
		{"sonde record che -- ./prog" + strings.Repeat(left, len(" -- ./prog")) + "\t", "record|checksum|--|./prog"},
		{"sonde report prog.c\t", "report|prog.cc"},
		{"sonde lines prog evi\t", "lines|prog|evi"},
	}
	shells := map[string][2]string{
		"bash": {"bash --norc", `eval "$(sonde completion bash)"`},
		"zsh":  {"zsh -f", `bindkey -e; autoload compinit; compinit -u -D; eval "$(sonde completion zsh)"`},
		"fish": {"fish --no-config", "sonde completion fish | source"},
	}
	for shell, setup := range shells {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			testprog.Need(t, shell)
			dir := testprog.NewDir(t, testprog.Files{
				"bin/sonde": strings.Replace(stand, "SONDE", testprog.Sonde(t), 1),
				"prog.cc": `namespace db { struct Store { int put(int n) { return n; } }; }
					template <class T> T twice(T n) { return 2 * n; }
					int checksum(int n) { return n; }
					int main() { return checksum(twice(db::Store().put(0))); }`,
			})
			dir.Build("prog", "g++ -g prog.cc")
			dir.Must("objcopy", "--redefine-sym", "_start=evil$(date)", "prog")
			dir.Must("chmod", "+x", "bin/sonde")
			args := []string{"PATH=" + dir.Join("bin") + ":" + os.Getenv("PATH"), "HOME=" + dir.Path, "TERM=dumb",
				testprog.Need(t, "zsh"), "-f", "-c", typist, "typist", setup[0], setup[1]}
			var want string
			for _, tt := range tests {
				if shell != "fish" || !strings.Contains(tt.keys, left) { // fish hides what follows the cursor.
					args, want = append(args, tt.keys), want+tt.want+"\n"
				}
			}
			screen := dir.Must("env", args...)
			if got, _ := os.ReadFile(filepath.Join(dir.Path, "typed")); string(got) != want {
				t.Errorf("the shell ran\n%swant\n%s\n%s", got, want, screen)
			}
		})
	}
}
