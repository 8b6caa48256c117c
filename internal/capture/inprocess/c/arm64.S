// The entries from trampolines, and the stub. A hook gets the program's registers
// as words, by their DWARF numbers, and the trampoline's cookie. The trampoline has
// put x16 and x30 on the stack, in 32 bytes.
#include "region.h"

#define FRAME (36 * 8)

// Goes to a label if sonde has ended. It uses x16, and leaves the flags alone.
.macro gate closed
	adrp x16, settings
	ldr w16, [x16]
	tbnz w16, #30, \closed
.endm

.macro pairs instruction, list:vararg
	.irp n, \list
	pair \instruction, \n, %(\n + 1)
	.endr
.endm

.macro pair instruction, first, second
	\instruction x\first, x\second, [sp, #8 * \first]
.endm

	.altmacro

// The frame is at sp, and x16 is the trampoline's stack pointer. x17 is saved.
.macro call_hook hook, all
	pairs stp, 0, 2, 4, 6, 8, 10, 12, 14
	str x18, [sp, #8 * 18]
	.if \all
	pairs stp, 20, 22, 24, 26, 28
	str x19, [sp, #8 * 19]
	.endif
	ldp x0, x1, [x16]
	add x2, x16, #32
	str x0, [sp, #8 * 16]
	stp x1, x2, [sp, #8 * 30]
	ldpsw x1, x0, [x30, #4]
	add x0, x30, x0
	mrs x2, nzcv
	stp x0, x2, [sp, #8 * 32]
	str x30, [sp, #8 * 35]
	mov x0, sp
	mov x2, x17
	bl \hook\()_hook
	ldr x0, [sp, #8 * 33]
	msr nzcv, x0
	pairs ldp, 0, 2, 4, 6, 8, 10, 12, 14
	ldp x17, x18, [sp, #8 * 17]
	ldp x16, x30, [sp, #8 * 34]
.endm

.macro entries hook, all, gated
c_\hook:
	.if \gated
	gate 1f
	.endif
	mov x16, sp
	sub sp, sp, #FRAME
	str x17, [sp, #8 * 17]
	mov x17, #0
	call_hook \hook, \all
	add sp, sp, #FRAME
1:	ret

// It takes 32 more bytes of the goroutine's stack, and then a stack of the runtime's.
go_\hook:
	.if \gated
	gate 1b
	.endif
	stp x0, x1, [sp, #-32]!
	str x17, [sp, #16]
	mov x0, sp
	lsr x0, x0, #11
2:	add x0, x0, #1
	and x0, x0, #GO_STACKS - 1
	adrp x17, wiped
	add x17, x17, x0, lsl #6
3:	ldaxr w1, [x17]
	cbnz w1, 2b
	mov w1, #1
	stxr w16, w1, [x17]
	cbnz w16, 3b
	adrp x1, go_stacks + (1 << GO_STACK_BITS)
	add x1, x1, x0, lsl #GO_STACK_BITS
	add x16, sp, #32
	sub sp, x1, #FRAME + 16
	stp x16, x17, [sp, #FRAME]
	ldur x0, [x16, #-16]
	str x0, [sp, #8 * 17]
	ldp x0, x1, [x16, #-32]
	call_hook \hook, \all
	ldr x17, [sp, #FRAME]
	stp x0, x1, [x17, #-32]
	ldr x0, [sp, #FRAME + 8]
	sub sp, x17, #32
	stlr wzr, [x0]
	ldr x17, [sp, #16]
	ldp x0, x1, [sp], #32
	ret
.endm

	entries probe, 1, 1
	entries enter, 0, 1
	entries exit, 0, 1
	entries instrumented_enter, 0, 1
	entries instrumented_exit, 0, 1
	entries syscall, 0, 0

	.noaltmacro
	.arch_extension fp

	public save_vectors
save_vectors:
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	str q\n, [x0, #16 * \n]
	.endr
	ret

// The kernel moves a thread from between copy_start and copy_end to copy_abort.
	public copy_marked; public copy_start; public copy_end; public copy_abort
copy_marked:
	adrp x6, kept
	str x6, [x5, #8]
copy_start:
	ldar x6, [x3]
	cmp x6, x4
	b.ne copy_abort
1:	ldr x6, [x1], #8
	str x6, [x0], #8
	subs x2, x2, #1
	b.ne 1b
copy_end:
	mov x0, #1
	ret
	.inst RSEQ_SIGNATURE
copy_abort:
	mov x0, #0
	ret

.macro call_kernel number
	mov x8, #\number
	svc #0
.endm

	public unmap_and_exit
unmap_and_exit:
	call_kernel SYS_munmap
	add x3, x2, #4
	mov w4, #1
1:	ldaxr w0, [x3]
	add w0, w0, w4
	stlxr w1, w0, [x3]
	cbnz w1, 1b
	sub x3, x3, #4
	negs w4, w4
	b.mi 1b
	mov x0, #0
	call_kernel SYS_exit

// The stub runs from the vDSO, in place of the program's first instruction. All
// registers but the stack pointer are zero then. It needs nothing more of sonde,
// and starts the program whatever fails.
	.p2align 3
stub:
	sub sp, sp, #256
	adr x19, stub_end
	ldrb w0, [x19, #16]
	cbz w0, 1f
	mov x0, #-100; add x1, x19, #16
	call_kernel SYS_openat
	mov x20, x0
	mov x0, #-100; add x1, x19, #48; mov x2, #2 // O_RDWR
	call_kernel SYS_openat
	mov x21, x0
	b 2f

1:	mov x0, #1; mov x1, #2; mov x3, sp // AF_UNIX, SOCK_DGRAM
	call_kernel SYS_socketpair
	cbnz x0, 4f
	stp xzr, xzr, [sp, #8] // A struct msghdr, with room for two descriptors at 64.
	stp xzr, xzr, [sp, #24]
	add x0, sp, #64; mov x1, #24; stp x0, x1, [sp, #40]
	mov x0, #-1; str x0, [sp, #80]
	ldr w0, [sp]; add x1, sp, #8; mov x2, #0x40 // MSG_DONTWAIT
	call_kernel SYS_recvmsg
	ldr w0, [sp]
	call_kernel SYS_close
	ldr w0, [sp, #4]
	call_kernel SYS_close
	ldp w20, w21, [sp, #80]

2:	mov x0, #0; mov x1, #REGION_SIZE; mov x2, #3; mov x3, #0x4022; mov x4, #-1 // private, anonymous, no reserve
	call_kernel SYS_mmap
	mov x22, x0
	tbnz x0, #63, 3f
	mov x0, #SHARED_AT; add x0, x22, x0; mov x1, #REGION_SIZE - SHARED_AT; mov x3, #0x11; mov x4, x21 // shared, fixed
	call_kernel SYS_mmap
	mov x23, x0
	mov x0, x22; mov x1, #KEPT_AT; mov x2, #5; mov x4, x20
	call_kernel SYS_mmap
	orr x0, x0, x23
	tbz x0, #63, 3f
	mov x0, x22; mov x1, #REGION_SIZE
	call_kernel SYS_munmap
	mov x22, #-1
3:	mov x0, x20
	call_kernel SYS_close
	mov x0, x21
	call_kernel SYS_close
	tbnz x22, #63, 4f
	mov x0, x19; add x1, sp, #256
	ldr w2, 5f
	add x2, x22, x2
	blr x2

4:	add sp, sp, #256
	ldr x16, stub_end
	mov x0, #0; mov x29, #0; mov x30, #0
	ret x16 // A return needs no landing pad.
5:	.long to_start - region
	.p2align 3
stub_end:

to_start:
	b start
