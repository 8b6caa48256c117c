// Passes pointers that must not be read: to a page that userfaultfd would have to
// supply, which nothing does, and to one that the kernel maps as a device.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct pair { int a, b; };
int look(struct pair *p, char *s) { return p == (void *)s; }

int main(void) {
	char *page = mmap(NULL, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), line[4096];
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = { .range = { (long)page, 1 << 16 }, .mode = UFFDIO_REGISTER_MODE_MISSING };
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC);
	if (ioctl(fd, UFFDIO_API, &api) || ioctl(fd, UFFDIO_REGISTER, &range)) return perror("userfaultfd"), 1;
	look((void *)page, page);
	FILE *maps = fopen("/proc/self/maps", "r");
	for (void *device; fgets(line, sizeof line, maps);)
		if (strstr(line, "[vvar]") && sscanf(line, "%p", &device)) look(device, device);
	look((void *)page + (1 << 16), page + (1 << 16)); // It is only untouched.
	return 0;
}
