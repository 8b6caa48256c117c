// "prog as COMMAND..." runs a command as nobody. Without arguments, it starts a
// daemon that runs the program anew, and waits until that is gone, zombie and all.
#include <signal.h>
#include <unistd.h>

__attribute__((noinline)) void work(int n) { __asm__ volatile("" : : "r"(n)); }

int main(int argc, char **argv) {
	int ends[2], pid;
	if (argc > 2)
		return setgid(65534) || setuid(65534) || execvp(argv[2], argv + 2);
	if (argc > 1)
		return work(2), 0;
	work(1);
	pipe(ends);
	if (!fork()) {
		int parent = getpid();
		if ((pid = fork()))
			return write(ends[1], &pid, sizeof pid), 0;
		while (getppid() == parent)
			usleep(1000);
		execl(argv[0], argv[0], "daemon", NULL);
	}
	read(ends[0], &pid, sizeof pid);
	while (!kill(pid, 0))
		usleep(1000);
}
