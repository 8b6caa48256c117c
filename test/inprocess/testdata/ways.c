// Ways in which a program may leave a function, a thread or a process.
#include "common.h"

void leaf(void) { sink++; }
void after(void) { sink++; }

static sigjmp_buf target;
void thrower(void) { siglongjmp(target, 1); }
__attribute__((noinline)) void middle(void) { thrower(); }
__attribute__((noinline)) void roomy(void) { volatile char room[4000]; room[0] = 1; sink += room[0]; }

void jumps(void)
{
	if (!sigsetjmp(target, 1))
		middle();
	roomy();
	if (!sigsetjmp(target, 1))
		middle();
	if (!sigsetjmp(target, 1))
		middle();
}

__attribute__((noinline)) void descend(int depth)
{
	if (depth == 1 && sigsetjmp(target, 0))
		return;
	if (depth == 3)
		siglongjmp(target, 1);
	descend(depth + 1);
	after();
}

void jumps_in_recursion(void) { descend(0); }

void handler(int signal) { leaf(); if (signal == SIGUSR2) thrower(); }
__attribute__((noinline)) void raiser(int signal) { raise(signal); after(); }

UNSEEN static void signals_on(void *stack)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_ONSTACK };
	if (stack)
		sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = 1 << 16 }, NULL);
	sigaction(SIGUSR1, &action, NULL);
	sigaction(SIGUSR2, &action, NULL);
	raiser(SIGUSR1);
	if (!sigsetjmp(target, 1))
		raiser(SIGUSR2);
	roomy();
}

void signals(void) { signals_on(NULL); }
void low_stack(void) { signals_on(malloc(1 << 16)); }
UNSEEN void high_stack(void) { char stack[1 << 16]; signals_on(stack); }

UNSEEN static void reap(int pid)
{
	int status;
	waitpid(pid, &status, 0);
	printf("child: %#x\n", status);
}

void child(void) { leaf(); }
int forker(void) { return fork(); }

void forks(void)
{
	int pid = forker();
	if (!pid) {
		child();
		_exit(3);
	}
	reap(pid);
	after();
}

void vforks(char **argv)
{
	int pid = vfork();
	if (!pid) {
		child();
		execl(argv[0], argv[0], "leaf", NULL);
	}
	reap(pid);
	after();
}

void execs(char **argv)
{
	execl("/no/such/program", "x", NULL);
	printf("%d\n", errno);
	execlp(argv[0], argv[0], "child", NULL);
}

void spawns(char **argv)
{
	int pid;
	posix_spawn(&pid, argv[0], NULL, NULL, (char *[]){ argv[0], "leaf", NULL }, environ);
	reap(pid);
	printf("%d\n", system("./ways child; exit 2"));
	printf("%d\n", pclose(popen("./ways after", "r")));
}

void *in_thread(void *argv) { execs(argv); return NULL; }
void execs_in_thread(char **argv) { pthread_t t; pthread_create(&t, NULL, in_thread, argv); pthread_join(t, NULL); }

void *quitter(void *unused) { leaf(); pthread_exit(NULL); }
void thread_exits(void) { pthread_t t; pthread_create(&t, NULL, quitter, NULL); pthread_join(t, NULL); }

void exits(void) { leaf(); exit(7); }

// The descriptors are as without sonde, and its runtime can do without any.
void closes(char **argv)
{
	printf("%d\n", open("/dev/null", O_RDONLY));
	closefrom(0);
	leaf();
	if (!vfork())
		execl(argv[0], argv[0], "child", NULL);
	wait(NULL);
	exit(open("/dev/null", O_RDONLY));
}

void keeps_errno(void)
{
	errno = 77;
	for (int i = 0; i < 3000; i++)
		leaf();
	if (!fork()) {
		errno = 78;
		leaf();
		_exit(errno);
	}
	printf("%d\n", errno);
	reap(-1);
}

void *brief(void *unused) { leaf(); return NULL; }

void many_threads(char **argv)
{
	for (int i = atoi(argv[2]); i > 0; i -= 4) {
		pthread_t threads[4];
		for (int j = 0; j < 4; j++)
			pthread_create(&threads[j], NULL, brief, NULL);
		for (int j = 0; j < 4; j++)
			pthread_join(threads[j], NULL);
	}
}

// A new name is sure to be noticed only after a pause.
void *named(void *unused) { pthread_setname_np(pthread_self(), "worker"); usleep(50000); leaf(); return NULL; }
void names(void) { pthread_t t; pthread_create(&t, NULL, named, NULL); pthread_join(t, NULL); }

static volatile long ticks;
void tock(void) { ticks++; }
void tick(int signal) { tock(); }
// Were it inlined, nothing would show that a longjmp had left it.
__attribute__((noinline)) void pair(void) { leaf(); }

// Signals land in the middle of the hooks.
void storm(void)
{
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 40 }, { 0, 40 } }, NULL);
	for (int i = 0; i < 1000000; i++)
		pair();
	signal(SIGALRM, SIG_IGN);
	printf("%ld\n", ticks);
}

static volatile int running = 1;
void *spinner(void *unused) { for (int i = 0; i < 200000; i++) pair(); return NULL; }
UNSEEN void *loader(void *unused) { while (running) dlclose(dlopen("libm.so.6", RTLD_NOW)); return NULL; }

// Other threads are in the runtime at the moment of each fork.
void busy_forks(void)
{
	pthread_t threads[2];
	pthread_create(&threads[0], NULL, spinner, NULL);
	pthread_create(&threads[1], NULL, loader, NULL);
	for (int i = 0; i < 40; i++) {
		if (!fork()) {
			after();
			_exit(0);
		}
		wait(NULL);
	}
	running = 0;
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}

void escape(int signal) { ticks++; siglongjmp(target, 1); }

// A handler leaves hooks half done.
void escapes(void)
{
	signal(SIGALRM, escape);
	for (sigsetjmp(target, 1); ticks < 300;)
		for (ualarm(50, 0);;)
			pair();
	after();
}

void deeper(int n) { if (n) deeper(n - 1); sink++; }
void deep(void) { deeper(50000); }

static ucontext_t outer, inner;
void yield(void) { swapcontext(&inner, &outer); }
void coroutine(void) { for (int i = 0; i < 3; i++) { leaf(); yield(); } }
void resume(void) { swapcontext(&outer, &inner); }

void coroutines(void)
{
	getcontext(&inner);
	inner.uc_stack = (stack_t){ .ss_sp = malloc(1 << 16), .ss_size = 1 << 16 };
	inner.uc_link = &outer;
	makecontext(&inner, coroutine, 0);
	for (int i = 0; i < 4; i++)
		resume();
	after();
}

MAIN
