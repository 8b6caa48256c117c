#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define UNSEEN __attribute__((no_instrument_function))

static volatile long sink;

// "PROGRAM NAME ARG..." calls the function of that name.
#define MAIN \
	UNSEEN int main(int argc, char **argv) \
	{ \
		setvbuf(stdout, NULL, _IONBF, 0); \
		((void (*)(char **))dlsym(RTLD_DEFAULT, argv[1]))(argv); \
		return 0; \
	}
