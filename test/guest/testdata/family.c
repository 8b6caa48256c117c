#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *self;
__thread int own = 5;
static __thread long hidden[2] = {6, 7};

int work(int n) { return n + hidden[0]++; }

static int slow(int n) { return n * 2; }
static int fast(int n) { return n + n; }
static void *pick(void) { volatile int yes = 1; return yes ? fast : slow; }
int scale(int n) __attribute__((ifunc("pick")));

static void *use(const char *path, int n) {
	void *handle = dlopen(path, RTLD_NOW);
	if (!handle) puts(dlerror()), exit(9);
	((int (*)(int))dlsym(handle, "plug"))(n);
	return handle;
}
static void *in_thread(void *arg) { return own = 50, work(2), use("./liba.so", 3), arg; }
static void *exec_self(void *arg) { return execl(self, self, "work", arg, NULL), NULL; }

static void *outlive(void *first) {
	for (pthread_join((pthread_t)first, NULL); access("enough", F_OK); usleep(100000)) work(2);
	return NULL;
}

int main(int argc, char **argv) {
	pthread_t t;
	pid_t pid;
	self = argv[0];
	switch (argv[1][0]) {
	case 'w':
		return work(atoi(argv[2])), 0;
	case 'n': /* nap: arm64's kernel learns of the thread pointer only when the thread leaves its processor */
		return usleep(10000), work(1), 0;
	case 'c': /* children */
		work(1);
		if (!fork()) work(2), _exit(0);
		wait(NULL);
		if (!vfork()) work(3), _exit(0);
		wait(NULL);
		posix_spawn(&pid, self, NULL, NULL, (char *[]){self, "work", "4", NULL}, environ), wait(NULL);
		pthread_create(&t, NULL, exec_self, "5");
		return pthread_join(t, NULL);
	case 'l': /* libraries */
		dlclose(use("./liba.so", 1)), dlclose(use("./libb.so", 2)), use("./liba.so", 3);
		return 0;
	case 't': /* threads */
		work(1), use("./liba.so", 1), use("./libb.so", 2);
		pthread_create(&t, NULL, in_thread, NULL);
		return pthread_join(t, NULL);
	case 'o': /* orphans */
		work(1), pthread_create(&t, NULL, outlive, (void *)pthread_self());
		pthread_exit(NULL);
	case 'i': /* indirect functions */
		return scale(1) + strnlen(self, 7777) == 0;
	}
	scale(0), puts("ready"), fflush(stdout);
	for (int n = 1; getchar() != EOF; n++) {
		scale(n), work(n);
		if (argc > 2 && !fork()) use("./liba.so", n), _exit(0);
		wait(NULL);
		printf("did %d\n", n), fflush(stdout);
	}
	return 0;
}
