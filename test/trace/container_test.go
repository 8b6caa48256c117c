package trace_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// Of the containers, a and b share their image with the host, c has a copy of
// it, and d begins like a and then writes to the file.
func TestContainersThatShareAnImage(t *testing.T) {
	b := newBench(t, `int main(int argc, char **argv) { if (argc > 2) step("ready"); return work(atoi(argv[1]) + MORE), 0; }`, "-DMORE=0")
	b.Build("newer", "gcc -g -O1 -fno-inline -fno-ipa-pure-const -fno-ipa-modref main.c -DMORE=100")
	b.Write("script", `
		set -e
		mkdir all; mount -t tmpfs none all; cd all
		mkdir image copy; cp -p ../prog image; cp -p ../prog copy
		for m in a:image b:image c:copy d:image; do
			n=${m%:*}; mkdir $n $n.upper $n.work
			mount -t overlay none -o lowerdir=${m#*:},upperdir=$n.upper,workdir=$n.work $n
		done
		run() { # starts a program, and lets it go on when the gate closes
			$1/prog $2 wait < gate > out.$2 3>&- & pids="$pids $!"
			exec 3<> gate
			until grep -qs ready out.$2; do sleep 0.01; done
		}
		mkfifo gate
		run d 5; run a 1; run b 2; run c 3; run image 4
		mkfifo later; a/prog 8 wait < later > out.8 3>&- & last=$!
		exec 4> later; until grep -qs ready out.8; do sleep 0.01; done
		"$1" trace --json -o ../events -a 'prog:work(n)' 2> notes 3>&- 4>&- & sonde=$!
		until grep -qs sonde: notes; do sleep 0.01; done
		exec 3>&-; wait $pids
		cp ../newer d/prog
		until grep -q '"n":106' ../events; do d/prog 6; sleep 0.05; done
		exec 4>&-; wait $last
		b/prog 7
		kill $sonde; wait $sonde`)
	b.Must("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "script", b.sonde)
	got := strings.Fields(strings.ReplaceAll(calls(b.events()), "work(106)", ""))
	if slices.Sort(got); strings.Join(got, " ") != "work(1) work(2) work(3) work(4) work(5) work(7) work(8)" {
		t.Error(got)
	}
}

func TestFilesWithTheSameInodeNumber(t *testing.T) {
	b := newBench(t, `int main(void) { return work(1), call(load("./lib.so"), "alpha", 2), step("ready"); }`)
	b.plugin("lib.so", "alpha")
	b.Write("script", `
		set -e
		mkdir a b both; mount -t tmpfs none a; mount -t tmpfs none b
		cp prog a; cp lib.so b
		[ $(stat -c %i a/prog) = $(stat -c %i b/lib.so) ]
		mount -t overlay none -o lowerdir=a:b,xino=off both
		cd both; "$1" trace --json -o ../events 'work(n)' '*:alpha(n)' -- ./prog
		# Without this capability, sonde cannot open /proc/PID/map_files.
		cd ../b; setpriv --bounding-set=-sys_admin,-checkpoint_restore sh -c '
			mkfifo gate out; ../a/prog < gate > out & exec 3> gate; read ready < out
			"$0" list -p $! alpha' "$1"`)
	r := b.Run("unshare", "--mount", "sh", "script", b.sonde)
	b.expect(r, "work(1) alpha(0) alpha(2)")
	testprog.Contains(t, r.Stdout, "alpha.c")
}

func TestTimeNamespace(t *testing.T) {
	b := newBench(t, `int main(void) { return work(1), 0; }`, "-finstrument-functions")
	for _, offset := range []string{"1000", "-2"} {
		r := b.Run("unshare", append([]string{"--time", "--fork", "--monotonic=" + offset, b.sonde},
			traceArgs([]string{"-s", "--calls", "--only=main", "work(n)", "--", "./prog"})...)...)
		b.expect(r, "main(<nil>) work(1) main(<nil>)")
		for _, e := range b.events() {
			if e.Time <= 0 || e.Time > 500e9 || len(e.Stack) == 0 || e.Stack[0].Function != e.Function {
				t.Errorf("with the offset %s: %+v", offset, e)
			}
		}
	}
}

func TestAFileIsCopiedUpBeforeItIsRun(t *testing.T) {
	b := newBench(t, `int main(void) { return work(1), 0; }`)
	b.expect(b.Run("unshare", "--mount", "sh", "-ec", `
		mkdir all; mount -t tmpfs none all; cd all; mkdir image upper work root; cp ../prog image
		mount -t overlay none -o lowerdir=image,upperdir=upper,workdir=work root
		"$0" trace --json -o ../events 'root/prog:work(n)' -- sh -c 'chmod 700 root/prog && exec root/prog'`, b.sonde), "work(1)")
}

func TestALibraryIsOverwrittenInItsContainer(t *testing.T) {
	b := newBench(t, `int main(void) { printf("%p\n", dlsym(load("root/lib.so"), "alpha")); return step("ready"); }`)
	b.plugin("alpha.so", "alpha")
	b.plugin("other.so", "other")
	b.Build("moved.so", "gcc -g -fPIC -shared other.c -Wl,-z,noseparate-code")
	for _, newer := range []string{"other.so", "moved.so"} {
		lines := strings.Split(b.Must("unshare", "--mount", "sh", "-ec", `
			mkdir -p all; mount -t tmpfs none all; cd all; mkdir image upper work root; cp ../alpha.so image/lib.so
			mount -t overlay none -o lowerdir=image,upperdir=upper,workdir=work root
			mkfifo gate out; ../prog < gate > out & exec 3> gate; read address < out
			"$0" symbolize --json -p $! $address
			cp ../$1 root/lib.so
			"$0" symbolize --json -p $! $address`, b.sonde, newer), "\n")
		testprog.Contains(t, lines[0], `"function":"alpha"`)
		testprog.Contains(t, lines[1], `"frames":[]`)
	}
}

func TestAFileIsCopiedUpWhileItRuns(t *testing.T) {
	b := newBench(t, `int main(void) { return step("ready"); }`)
	r := b.Run("unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", `
		mkdir all; mount -t tmpfs none all; cd all; mkdir image upper work root; cp ../prog image
		mount -t overlay none -o lowerdir=image,upperdir=upper,workdir=work root
		mkfifo gate out; root/prog < gate > out & exec 3> gate; read ready < out
		chmod 700 root/prog
		"$0" trace -a -d 100ms root/prog:work`, b.sonde)
	testprog.Contains(t, r.Stderr, "not all probes in")
}
