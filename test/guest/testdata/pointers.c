// Passes pointers that cannot be read, or no longer can, with all signals blocked.
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

__attribute__((noipa)) double look(long *p, float weight) { return p ? weight * 2 : 0; }

int main(void) {
	sigset_t all;
	sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
	long *p = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*p = 7;
	double sum = look(p, 0.5) + look(p, 1.5);
	mprotect(p, 1, PROT_NONE), sum += look(p, 2);
	mprotect(p, 1, PROT_READ), sum += look(p, 3);
	munmap(p, 1), sum += look(p, 4);
	printf("%g\n", sum + look((long *)-8, 5));
	return 0;
}
