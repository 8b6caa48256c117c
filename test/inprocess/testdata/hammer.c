// Threads pass pointers to a probed function, with signals blocked or from a
// handler, while others take the memory away in every way that there is.
#include "common.h"
#include <stdatomic.h>

enum { PAGE = 4096, SLOTS = 4, READERS = 3, MADV_GUARD = 102 };
struct node { long n; struct node *next; };
static struct node *_Atomic slots[SLOTS];
static atomic_bool done;

__attribute__((noipa)) void touch(struct node *p) { sink += p != NULL; sink++; }

static void on_timer(int signal) { touch(slots[0]); }

static void *reader(void *open)
{
	sigset_t blocked;
	sigfillset(&blocked);
	if (open)
		sigdelset(&blocked, SIGALRM);
	pthread_sigmask(SIG_SETMASK, &blocked, NULL);
	for (unsigned i = 0; !done; i++)
		touch(slots[i % SLOTS]);
	return NULL;
}

// Publishes a page, and reads it itself, so that the runtime comes to know it.
static void publish(unsigned round, struct node *p)
{
	p->n = 1, p->next = p, slots[round % SLOTS] = p;
	touch(p), touch(p);
}

static struct node *fresh(int flags, int fd) { return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, fd, 0); }

int main(int argc, char **argv)
{
	pthread_t threads[READERS];
	signal(SIGALRM, on_timer);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
	for (long i = 0; i < READERS; i++)
		pthread_create(&threads[i], NULL, reader, (void *)(i % 2));
	int file = memfd_create("file", 0), key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
	for (unsigned round = 0; round < atoi(argv[1]); round++) {
		struct node *p = fresh(MAP_PRIVATE | MAP_ANONYMOUS, -1), *other = NULL;
		publish(round, p);
		switch (round % 8) {
		case 0: mprotect(p, PAGE, PROT_NONE); break;
		case 1: other = mremap(p, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, fresh(MAP_PRIVATE | MAP_ANONYMOUS, -1)), touch(p), p = other, other = NULL; break;
		case 2: mmap(p, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0); break;
		case 3: madvise(p, PAGE, MADV_GUARD); break;
		case 4: pkey_mprotect(p, PAGE, PROT_READ, key); break;
		case 5:
			ftruncate(file, PAGE);
			publish(round, other = fresh(MAP_SHARED, file));
			ftruncate(file, 0);
			break;
		case 6: {
			struct node *top = (struct node *)((char *)sbrk(2 * PAGE) + PAGE);
			publish(round, top);
			sbrk(-2 * PAGE);
			touch(top);
		}
		}
		touch(slots[round % SLOTS]);
		if (other)
			munmap(other, PAGE);
		munmap(p, PAGE);
		touch(p);
	}
	done = true;
	for (int i = 0; i < READERS; i++)
		pthread_join(threads[i], NULL);
}
