// A leaf function with a variable in the red zone, and a five-byte nop that is its
// first instruction that the kernel does not have to step over.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

long twice(long n);
__asm__(".text; .globl twice; .type twice, @function; twice: .cfi_startproc;"
	"mov %rdi, -8(%rsp); .byte 0x0f, 0x1f, 0x44, 0, 0; mov -8(%rsp), %rax; add %rax, %rax; ret;"
	".cfi_endproc; .size twice, . - twice");

int main(void) {
	int status;
	long sum = twice(1) + twice(2) + twice(3);
	if (!fork()) _exit(twice(4));
	wait(&status);
	printf("sum %ld, child's status %#x\n", sum, status);
	return 0;
}
