// Programs that end badly, or that go on while sonde cannot. They print a line
// and wait for one wherever the test steps in.
#include "common.h"

UNSEEN static void meet(const char *word) { printf("%s %d\n", word, getpid()); getchar(); }

void leaf(void) { sink++; }

static pthread_barrier_t there;
void sleeper(void) { pthread_barrier_wait(&there); pause(); }
void *worker(void *unused) { sleeper(); return NULL; }
void doomed(char how) { leaf(); if (how == 'k') raise(SIGKILL); if (how == 'a') abort(); *(volatile int *)0 = 1; }

void dies(char **argv)
{
	pthread_t thread;
	pthread_barrier_init(&there, NULL, 2);
	pthread_create(&thread, NULL, worker, NULL);
	pthread_barrier_wait(&there);
	doomed(argv[2][0]);
}

void cancels(void)
{
	pthread_t thread;
	pthread_barrier_init(&there, NULL, 2);
	pthread_create(&thread, NULL, worker, NULL);
	pthread_barrier_wait(&there);
	pthread_cancel(thread);
	pthread_join(thread, NULL);
	meet("cancelled");
}

void flood(long calls) { while (calls--) leaf(); }
void ends_in_gap(void) { meet("ready"); flood(7000000); }
void late(void) { sink++; }
void begins_in_gap(void) { meet("flooded"); late(); }
void overflows(void) { ends_in_gap(); begins_in_gap(); late(); }

void exits_in_gap(void) { ends_in_gap(); puts("flooded"); }

void outlives(char **argv)
{
	meet("ready");
	flood(7000000);
	printf("%d\n", dlopen("libm.so.6", RTLD_NOW) != NULL);
	system("echo shell");
	execlp("sh", "sh", "-c", "echo done$LD_PRELOAD$LD_AUDIT", NULL);
}

// Writes over sonde's buffers between calls: argv[2] is a seed, and argv[3] how
// many words are hit at their start and at the two offsets that follow. With none,
// every byte becomes the seed.
void scribbles(char **argv)
{
	unsigned long *start = NULL, *end = NULL;
	char line[512];
	for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
		if (strstr(line, "sonde-buffers"))
			sscanf(line, "%p-%p", &start, &end);
	srandom(atoi(argv[2]));
	long streams = atol(argv[4]) / 8, pool = atol(argv[5]) / 8, hits = atol(argv[3]);
	for (int round = 0; round < 10; round++) {
		flood(300);
		for (long i = 0; i < hits; i++) {
			unsigned long *places[] = { start + random() % 512, start + streams + random() % 32, start + pool + random() % 8192 };
			*places[random() % 3] = (random() << 33 ^ random()) >> random() % 64;
		}
		if (!hits && round == 5)
			memset(start, atoi(argv[2]), 8 * (end - start));
		dlclose(dlopen("libm.so.6", RTLD_NOW));
	}
	puts("survived");
}

MAIN
