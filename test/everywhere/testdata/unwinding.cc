// Leaves functions in every way that C++ and POSIX have, in several threads.
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <execinfo.h>
#include <future>
#include <map>
#include <pthread.h>
#include <sstream>
#include <stdexcept>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>
#define KEPT __attribute__((noinline))

static std::atomic<long> destroyed;
struct Guard { ~Guard() { destroyed++; } };

KEPT static double descend(int n, int kind) {
	Guard guard;
	if (n > 0) return descend(n - 1, kind) * 1.5 + n;
	switch (kind % 6) {
	case 0: throw std::runtime_error("plain");
	case 1: throw kind;
	case 2: return std::vector<int>(1).at(kind);
	case 3: try { descend(2, 1); } catch (...) { std::throw_with_nested(std::logic_error("nested")); } return 0;
	case 4: return std::stoi("x");
	}
	return kind / 7.0;
}

static std::string work(int seed) {
	std::map<std::string, double> seen;
	for (int i = 0; i < 60; i++) {
		try { seen["result"] += descend(i % 5, seed + i); }
		catch (const std::logic_error &) { seen["logic"]++; }
		catch (const std::exception &e) { seen[e.what()]++; }
		catch (int n) { seen["int"] += n; }
	}
	std::ostringstream out;
	for (auto &[name, sum] : seen) out << name << '=' << sum << ' ';
	return out.str();
}

static void *cancelled(void *) { Guard guard; for (;;) pause(); }
static void *exiting(void *) { Guard guard; pthread_exit(nullptr); }

static sigjmp_buf back;
KEPT static int fault(volatile int *p) { return *p + 1; }

static ucontext_t outer, inner;
static void coroutine() { for (int i = 0; i < 3; i++) printf("turn %d\n", i), swapcontext(&inner, &outer); }

KEPT static int frames(int n) { void *all[64]; Guard guard; return n ? frames(n - 1) : backtrace(all, 64); }

static volatile sig_atomic_t ticks;

int main() {
	struct sigaction tick = {};
	tick.sa_handler = [](int) { ticks = ticks + 1; }, tick.sa_flags = SA_RESTART;
	sigaction(SIGALRM, &tick, nullptr);
	itimerval often = {{0, 500}, {0, 500}}, off = {};
	setitimer(ITIMER_REAL, &often, nullptr);
	std::vector<std::future<std::string>> results;
	for (int i = 0; i < 4; i++) results.push_back(std::async(std::launch::async, work, i));
	for (auto &r : results) puts(r.get().c_str());
	try { std::async(std::launch::async, descend, 3, 0).get(); } catch (const std::exception &e) { puts(e.what()); }
	setitimer(ITIMER_REAL, &off, nullptr);

#ifndef _LIBCPP_VERSION // Its unwinder crashes when glibc ends a thread.
	for (auto start : {cancelled, exiting}) {
		pthread_t thread;
		pthread_create(&thread, nullptr, start, nullptr);
		if (start == cancelled) usleep(20000), pthread_cancel(thread);
		pthread_join(thread, nullptr);
	}
#endif

	signal(SIGSEGV, [](int) { siglongjmp(back, 1); });
	int *volatile nowhere = nullptr; // The compiler must not know.
	puts(sigsetjmp(back, 1) || !fault(nowhere) ? "fault" : "no fault");

	static char stack[1 << 18];
	getcontext(&inner);
	inner.uc_stack.ss_sp = stack, inner.uc_stack.ss_size = sizeof stack, inner.uc_link = &outer;
	makecontext(&inner, coroutine, 0);
	for (int i = 0; i < 4; i++) swapcontext(&outer, &inner);

	fflush(stdout);
	int status;
	if (fork() == 0) _exit(work(9).size());
	wait(&status);
	int depth = frames(5) - frames(0);
	printf("child %d, %d frames, %ld destroyed\n", WEXITSTATUS(status), depth, destroyed.load());
}
