# What the transcripts can use in the guest.
export PATH="$PWD/bin:$PATH"

# job runs a folder's commands, unless another queue has taken it.
job() {
	results=$OUT/$1
	mkdir "$results" 2>/dev/null || return 0
	began=$(date +%s)
	(cd "$1" && . ./job.sh)
	echo "$1: $(($(date +%s) - began)) s"
}

# events is sonde trace, with the events printed after the command's own output.
events() {
	sonde trace --engine kernel -o events "$@" && cat events
}

# held is events for a command that must wait for its probes. It waits for only a
# second while another job's sonde blocks the kernel, and says so: then it runs again.
held() {
	for _ in 1 2 3 4; do
		events "$@" >printed 2>notes
		grep -q 'armed late (' notes || break
	done
	cat printed && cat notes >&2
}

# inside is events with the in-process engine.
inside() {
	sonde trace --engine process -o events "$@" && cat events
}

# until_in TEXT FILE waits for the text, for some minutes or until sonde has ended.
until_in() {
	for _ in $(seq 2000); do
		grep -qs -- "$1" "$2" && return
		[ "$2" = said ] || kill -0 "$tracer" || break
		sleep 0.1
	done
	grep -qs -- "$1" "$2" && return
	cat "$2" >&2
	return 1
}

# start COMMAND... runs a program that says "ready" and waits for lines on
# descriptor 3. It sets target.
start() {
	rm -f gate said
	mkfifo gate
	"$@" <gate >said &
	target=$!
	exec 3>gate
	until_in ready said
}

# attach ARG... starts sonde trace, waits until it is tracing, and sets tracer.
attach() {
	rm -f notes events
	sonde trace --engine kernel -o events "$@" 2>notes 3>&- &
	tracer=$!
	until_in 'sonde: tracing' notes
}

# finish ends the target's input, and prints the events once both have ended.
finish() {
	exec 3>&-
	wait "$target" && wait "$tracer" && cat events
}

# frames turns JSON events into a line each, with the functions of the stack up to main.
frames() {
	sed -e 's/.*"stack"://' -e 's/"function":"\([^"]*\)"/<\1>/g' -e 's/^[^<]*<//' -e 's/>[^<]*</ /g' -e 's/>.*//' -e 's/\([ .]main\) .*/\1/'
}
