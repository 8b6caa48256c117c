// Forks, runs programs, loads libraries and starts threads until its input ends,
// and then says whether all of that went as it should.
#include "common.h"
#include <poll.h>

__attribute__((noipa)) long work(const long *n) { sink++; return *n + 1; }

static void *in_thread(void *n) { return (void *)work(n); }

static bool round_works(char *self)
{
	long *n = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *libm = dlopen("libm.so.6", RTLD_NOW), *result;
	double (*root)(double) = dlsym(libm, "cbrt");
	pthread_t thread;
	int status;
	*n = root(8);
	pthread_create(&thread, NULL, in_thread, n);
	if (!fork())
		execl(self, self, "child", NULL), _exit(1);
	pthread_join(thread, &result);
	return wait(&status) > 0 && status == 42 << 8 && result == (void *)3 && !dlclose(libm) && !munmap(n, 4096);
}

int main(int argc, char **argv)
{
	if (argc > 1)
		return work(&(long){ 41 });
	puts("ready"), fflush(stdout);
	bool good = true;
	while (good && !poll(&(struct pollfd){ 0, POLLIN }, 1, 0))
		good = round_works(argv[0]);
	puts(good && round_works(argv[0]) ? "good" : "bad");
}
