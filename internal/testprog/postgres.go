package testprog

import (
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Postgres is a new cluster that listens only on a socket in a test's folder.
type Postgres struct {
	PID       string
	dir       *Dir
	bin, data string
}

// StartPostgres starts Debian's server, until the test ends. It opens the folder to other users.
func (d *Dir) StartPostgres() *Postgres {
	d.t.Helper()
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	account, err := user.Lookup("postgres")
	if len(servers) == 0 || err != nil {
		Skip(d.t, "needs Debian's package postgresql")
	}
	p := &Postgres{dir: d, bin: filepath.Dir(servers[0]), data: d.Join("data")}
	uid, _ := strconv.Atoi(account.Uid)
	d.Must("chmod", "755", d.Path, filepath.Dir(d.Path))
	d.Must("install", "-d", "-o", "postgres", p.data)
	initdb := d.Command(p.bin+"/initdb", "--no-sync", "-A", "trust", p.data)
	server := d.Command(servers[0], "-D", p.data, "-k", p.data, "-h", "", "-F", "-c", "autovacuum=off")
	initdb.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	if r := Finish(d.t, initdb); r.Status != 0 {
		d.t.Fatalf("initdb: %+v", r)
	}
	server.SysProcAttr, server.Cancel = initdb.SysProcAttr, func() error { return server.Process.Signal(syscall.SIGQUIT) }
	Check(d.t, server.Start())
	d.t.Cleanup(func() { _ = server.Wait() })
	Eventually(d.t, "the server's start", func() bool { return Finish(d.t, p.Client("pg_isready")).Status == 0 })
	p.PID = strconv.Itoa(server.Process.Pid)
	return p
}

// Client prepares one of PostgreSQL's client programs.
func (p *Postgres) Client(program string, args ...string) *exec.Cmd {
	cmd := p.dir.Command(filepath.Join(p.bin, program), args...)
	cmd.Env = append(cmd.Env, "PGHOST="+p.data, "PGPORT=5432", "PGUSER=postgres", "PGDATABASE=postgres")
	return cmd
}

// Query returns the result of a statement that has to succeed.
func (p *Postgres) Query(sql string) string {
	p.dir.t.Helper()
	r := Finish(p.dir.t, p.Client("psql", "-XAt", "-c", sql))
	if r.Status != 0 {
		p.dir.t.Fatalf("%s: %s", sql, r.Stderr)
	}
	return strings.TrimSpace(r.Stdout)
}
