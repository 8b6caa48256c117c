// The entries from trampolines, and the stub. A hook gets the program's registers
// as words, by their DWARF numbers, and the trampoline's cookie.
#include "region.h"

#define FRAME (35 * 8)
#define WORD(n) (8 * n)(%rsp)

// Goes to a label if sonde has ended. It uses rcx, and leaves the flags alone.
.macro gate closed
	mov settings(%rip), %ecx
	lea -GATE_CLOSED(%rcx), %ecx
	jecxz \closed
.endm

// Saves all that a C function may change, but rax, rcx and rdx.
.macro save_rest all
	mov %rsi, WORD(4); mov %rdi, WORD(5)
	.irp n, 8, 9, 10, 11
	mov %r\n, WORD(\n)
	.endr
	.if \all
	mov %rbx, WORD(3); mov %rbp, WORD(6)
	.irp n, 12, 13, 14, 15
	mov %r\n, WORD(\n)
	.endr
	.endif
.endm

.macro restore_rest
	mov WORD(4), %rsi; mov WORD(5), %rdi
	.irp n, 8, 9, 10, 11
	mov WORD(\n), %r\n
	.endr
.endm

// rcx points to the trampoline's return address, with its cookie above. The
// instruction there has the distance to the site.
.macro call_hook hook, red_zone
	lea 16 + \red_zone(%rcx), %rax
	mov %rax, WORD(7)
	mov (%rcx), %rax
	mov 8(%rcx), %esi
	movslq 3(%rax), %rcx
	add %rcx, %rax
	mov %rax, WORD(16)
	mov %rsp, %rdi
	call \hook\()_hook
.endm

.macro entries hook, all, gated
	.p2align 4
	.if \gated
1:	mov WORD(2), %rcx
	lea FRAME(%rsp), %rsp
	ret
	.endif
c_\hook:
	lea -FRAME(%rsp), %rsp
	mov %rcx, WORD(2)
	.if \gated
	gate 1b
	.endif
	mov %rax, WORD(0); mov %rdx, WORD(1)
	lahf; seto %al
	mov %rax, WORD(17)
	save_rest \all
	lea FRAME(%rsp), %rcx
	xor %edx, %edx
	call_hook \hook, 128
	restore_rest
	mov WORD(17), %rax
	add $127, %al; sahf
	mov WORD(0), %rax; mov WORD(1), %rdx; mov WORD(2), %rcx
	lea FRAME(%rsp), %rsp
	ret

// It takes 48 bytes of the goroutine's stack, and then a stack of the runtime's.
	.if \gated
1:	pop %rcx
	ret
	.endif
go_\hook:
	push %rcx
	.if \gated
	gate 1b
	.endif
	push %rdx; push %rax
	lahf; seto %al
	push %rax
	rdfsbase %rcx
	imul $0x61c88647, %ecx
	shr $22, %ecx
2:	inc %ecx
	and $GO_STACKS - 1, %ecx
	mov %ecx, %edx
	shl $6, %edx
	lea wiped(%rip), %rax
	add %rax, %rdx
	mov $1, %eax
	xchg %eax, (%rdx)
	test %eax, %eax
	jnz 2b
	shl $GO_STACK_BITS, %rcx
	lea go_stacks + (1 << GO_STACK_BITS) - FRAME - 16(%rip), %rax
	add %rcx, %rax
	mov %rsp, %rcx
	mov %rax, %rsp
	mov %rcx, FRAME(%rsp); mov %rdx, FRAME + 8(%rsp)
	mov (%rcx), %rax; mov %rax, WORD(17)
	.irp n, 0, 1, 2
	mov 8 + 8 * \n(%rcx), %rax; mov %rax, WORD(\n)
	.endr
	save_rest \all
	add $32, %rcx
	call_hook \hook, 0
	restore_rest
	mov FRAME(%rsp), %rcx; mov FRAME + 8(%rsp), %rdx
	.irp n, 0, 2
	mov WORD(\n), %rax; mov %rax, 8 + 8 * \n(%rcx)
	.endr
	mov %rcx, %rsp
	movl $0, (%rdx)
	pop %rax
	add $127, %al; sahf
	pop %rax; pop %rdx; pop %rcx
	ret
.endm

	entries probe, 1, 1
	entries enter, 0, 1
	entries exit, 0, 1
	entries instrumented_enter, 0, 1
	entries instrumented_exit, 0, 1
	entries syscall, 0, 0

// Each stands for one of the program's handlers, and jumps to it with the stack as it was.
	public fault_thunks
	.p2align 4
fault_thunks:
	.rept FAULT_THUNKS
	mov $(. - fault_thunks) / 16, %eax
	.byte 0xe9; .long 1f - . - 4
	.skip 6
	.endr
1:	push %rdi; push %rsi; push %rdx
	lea 24(%rsp), %rdi; mov %rdx, %rsi; mov %eax, %edx
	call fault_hook
	mov %rax, %r11
	pop %rdx; pop %rsi; pop %rdi
	xor %eax, %eax
	jmp *%r11

	public save_vectors
save_vectors:
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movups %xmm\n, 16 * \n(%rdi)
	.endr
	ret

// The kernel moves a thread from between copy_start and copy_end to copy_abort.
	public copy_marked; public copy_start; public copy_end; public copy_abort
	.p2align 4
copy_marked:
	lea kept(%rip), %rax
	mov %rax, 8(%r9)
copy_start:
	cmp %r8, (%rcx)
	jne copy_abort
1:	mov -8(%rsi, %rdx, 8), %rax
	mov %rax, -8(%rdi, %rdx, 8)
	dec %rdx
	jnz 1b
copy_end:
	mov $1, %eax
	ret
	.long RSEQ_SIGNATURE
copy_abort:
	xor %eax, %eax
	ret

	public unmap_and_exit
unmap_and_exit:
	mov $SYS_munmap, %eax
	syscall
	lock incl 4(%rdx)
	lock decl (%rdx)
	xor %edi, %edi
	mov $SYS_exit, %eax
	syscall

// The stub runs from the vDSO, in place of the program's first instruction. All
// registers but the stack pointer are zero then. It needs nothing more of sonde,
// and starts the program whatever fails.
.macro call_kernel number
	mov $\number, %eax
	syscall
.endm

stub:
	mov %rsp, %rbp
	sub $256, %rsp
	lea stub_end(%rip), %rbx
	cmpb $0, 16(%rbx)
	je 1f
	mov $-100, %edi
	lea 16(%rbx), %rsi
	call_kernel SYS_openat
	mov %rax, %r12
	lea 48(%rbx), %rsi
	mov $2, %edx // O_RDWR
	call_kernel SYS_openat
	mov %rax, %r13
	jmp 2f

1:	mov $1, %edi; mov $2, %esi; mov %rsp, %r10 // AF_UNIX, SOCK_DGRAM
	call_kernel SYS_socketpair
	test %eax, %eax
	jnz 4f
	lea 8(%rsp), %rdi // A struct msghdr, with room for two descriptors at 64.
	mov $10, %ecx
	rep stosq
	lea 64(%rsp), %rax; mov %rax, 40(%rsp); movb $24, 48(%rsp)
	orq $-1, 80(%rsp)
	mov (%rsp), %edi; lea 8(%rsp), %rsi; mov $0x40, %edx // MSG_DONTWAIT
	call_kernel SYS_recvmsg
	call_kernel SYS_close
	mov 4(%rsp), %edi
	call_kernel SYS_close
	mov 80(%rsp), %r12d; mov 84(%rsp), %r13d

2:	xor %edi, %edi; mov $REGION_SIZE, %esi; mov $3, %edx; mov $0x4022, %r10d; or $-1, %r8 // private, anonymous, no reserve
	call_kernel SYS_mmap
	mov %rax, %r14
	test %rax, %rax
	js 3f
	lea SHARED_AT(%r14), %rdi; mov $REGION_SIZE - SHARED_AT, %esi; mov $0x11, %r10d; mov %r13, %r8 // shared, fixed
	call_kernel SYS_mmap
	mov %rax, %r15
	mov %r14, %rdi; mov $KEPT_AT, %esi; mov $5, %edx; mov %r12, %r8
	call_kernel SYS_mmap
	or %r15, %rax
	jns 3f
	mov $REGION_SIZE, %esi
	call_kernel SYS_munmap
	or $-1, %r14
3:	mov %r12d, %edi
	call_kernel SYS_close
	mov %r13d, %edi
	call_kernel SYS_close
	test %r14, %r14
	js 4f
	mov %rbx, %rdi; mov %rbp, %rsi
	lea to_start - region(%r14), %rax
	call *%rax

4:	mov %rbp, %rsp
	.irp r, ax, bx, cx, dx, si, di, bp
	xor %e\r, %e\r
	.endr
	.irp n, 8, 9, 10, 11, 12, 13, 14, 15
	xor %r\n\()d, %r\n\()d
	.endr
	jmp *stub_end(%rip)
	.p2align 3
stub_end:

to_start:
	jmp start
