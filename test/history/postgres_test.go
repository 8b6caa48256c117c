package history_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// This follows the how-to in docs/servers.md.
func TestQueriesOfARunningPostgreSQL(t *testing.T) {
	testprog.NeedRoot(t)
	d := testprog.NewDir(t, nil)
	share(t, d)
	server := d.StartPostgres()
	pid, query := server.PID, server.Query
	finish := attach(t, d, "--hold", "pg_parse_query($arg1:string)", "-p", pid)
	var want []string
	for i := range 3 {
		sql := fmt.Sprintf("select pg_backend_pid() -- %d", i)
		want = append(want, fmt.Sprintf("%s %q", query(sql), sql))
	}
	if summary := finish(os.Interrupt); !strings.Contains(summary, "3 events, 0 lost") || query("select 6 * 7") != "42" {
		t.Fatalf("the server has stopped, or the summary is wrong: %s", summary)
	}

	d.Must("chmod", "644", "trace.sonde")
	rows := testprog.JSONLines[row](t, d.Must("unshare", "--mount", "sh", "-c", `mount -t tmpfs none /usr/lib/postgresql && mount -t tmpfs none /usr/lib/debug &&
		exec setpriv --reuid 65534 --regid 65534 --clear-groups ./sonde report --json`))
	if len(rows) != len(want) {
		t.Fatalf("%d events, want %d", len(rows), len(want))
	}
	for i, r := range rows {
		got, stack := fmt.Sprintf("%d %s", r.PID, r.Values["$arg1"]), functions(r.Stack)
		if got != want[i] || r.Cut != "" || !strings.HasPrefix(stack, "pg_parse_query ") || !strings.Contains(stack, " PostgresMain ") || !strings.HasSuffix(stack, " PostmasterMain main") {
			t.Errorf("got %s at %s %s, want %s", got, stack, r.Cut, want[i])
		}
	}
}
