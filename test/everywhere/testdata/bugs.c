// Works with memory and threads, and then commits the bug that its argument names.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile int racy;

__attribute__((noinline)) size_t length(const char *name) { return strlen(name); }

static void *work(void *races)
{
	size_t sum = 0;
	for (int i = 0; i < 20; i++) {
		char *name = malloc(1 << i | 16);
		sprintf(name, "n%d", i);
		sum += length(name);
		free(name);
	}
	if (races)
		racy++;
	return (void *)sum;
}

static void *leak(void *unused) { return (void *)length(strcpy(malloc(42), "lost")); }

int main(int argc, char **argv)
{
	pthread_t threads[2];
	void *sum;
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, work, strcmp(argv[1], "thread") ? NULL : argv);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], &sum);
	printf("%zu\n", (size_t)sum);
	char *volatile text = malloc(8);
	if (!strcmp(argv[1], "memory") && text[3])
		puts("set");
	free(text);
	if (!strcmp(argv[1], "leak"))
		pthread_create(threads, NULL, leak, NULL), pthread_join(*threads, NULL);
	return !strcmp(argv[1], "address") && text[0];
}
