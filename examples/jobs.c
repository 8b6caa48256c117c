// A queue of jobs and one worker. One job is never finished, and each leaks its name.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct job { int id; const char *kind; int bytes; char *name; };

static int queue[2];

void enqueue(struct job *j) { j->name = strdup(j->kind), write(queue[1], &j, sizeof j); }
void store(int bytes) { usleep(bytes); }
void run(struct job *j) { store(j->bytes / 2), store(j->bytes / 2); }
void finish(struct job *j) { free(j); }

static void *worker(void *unused) {
	for (struct job *j; read(queue[0], &j, sizeof j) > 0;) {
		run(j);
		if (j->id != 4) finish(j);
	}
	return unused;
}

int main(int argc, char **argv) {
	pthread_t thread;
	pipe(queue), pthread_create(&thread, NULL, worker, NULL);
	for (int id = 1; id <= 6; id++) {
		struct job *j = malloc(sizeof *j);
		*j = (struct job){id, id % 3 ? "read" : "write", id % 3 ? 100 : argc > 1 ? atoi(argv[1]) : 4000};
		enqueue(j);
	}
	close(queue[1]), pthread_join(thread, NULL);
}
