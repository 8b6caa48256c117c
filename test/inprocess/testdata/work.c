// Threads whose calls depend only on their number.
#include "common.h"

long shared_step(long n, long (*back)(long)); // in work_library.c

static inline long twice(long n) { return 2 * n; }
long leaf(long n) { return twice(n) + 1; }
long fib(long n) { return n < 2 ? leaf(n) : fib(n - 1) + fib(n - 2); }
long odd(long n);
long even(long n) { return n ? odd(n - 1) : shared_step(n, leaf); }
long odd(long n) { return n ? even(n - 1) : 0; }
int compare(const void *a, const void *b) { return leaf(*(const long *)a) - leaf(*(const long *)b); }

void *run(void *number)
{
	long n = (long)number, list[] = { 5, n, 3, 9, 1 };
	for (long i = 0; i < 20; i++)
		sink += fib(n + i % 5) + even(i) + shared_step(i % 4, fib);
	qsort(list, 5, sizeof *list, compare);
	return NULL;
}

int main(void)
{
	pthread_t threads[4];
	for (long i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, run, (void *)(i + 3));
	run(0);
	for (long i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
