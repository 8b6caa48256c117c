#define _GNU_SOURCE
#include <arpa/inet.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>

#define PROBED __attribute__((noipa))

struct word { int len; char *text; };
struct client { unsigned flags; int argc; struct word **argv; };

PROBED void frame(const void *buf, long n) {}
PROBED void numbers(short *p, int n) {}
PROBED long receive(char *buf, long room) { memcpy(buf, "pong and more", 13); return room; }
PROBED void call(struct client *c, int limit) {}
PROBED void divide(int a, int b) {}
PROBED void address(const struct sockaddr *to) {}
PROBED void argument(__CONST_SOCKADDR_ARG to) {}
PROBED void times(struct timespec *spec, struct timeval *val, struct in_addr *host) {}
PROBED void relay(void) { divide(1, 0); divide(INT_MIN, -1); __asm__ volatile(""); }

int main(void)
{
	char buf[32] = "", *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	munmap(page + 4096, 4096);
	frame("a\0bc and what follows", 4);
	frame(memcpy(page + 4093, "end", 3), 3);
	frame(0, 0);
	frame("x", -1);
	numbers(memcpy(page + 4090, (short[]){1, -2, 3}, 6), 3);
	receive(buf, 4);

	struct word w[] = {{3, "SETTLE"}, {1, "k"}, {2, "v1"}}, *argv[] = {w, w + 1, w + 2};
	call(&(struct client){5, 3, argv}, 2);
	call(&(struct client){2, 2, argv}, 2);
	divide(-7, 2);
	relay();

	struct sockaddr_in four = {AF_INET, htons(443), {htonl(INADDR_LOOPBACK)}};
	address((void *)&four);
	address((void *)&(struct sockaddr_in6){AF_INET6, htons(8080), 0, IN6ADDR_LOOPBACK_INIT});
	address((void *)&(struct sockaddr_un){AF_UNIX, "/run/a/path/longer/than/a/sockaddr"});
	address(&(struct sockaddr){AF_NETLINK});
	argument(&four);
	times(&(struct timespec){90, 500000000}, &(struct timeval){0, 1500}, &four.sin_addr);
	times(&(struct timespec){0, -1}, &(struct timeval){0, 1000000}, 0);
}
