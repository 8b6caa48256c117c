package rewrite_test

// dialect holds the pieces of random programs. In a piece, AHEAD, OTHER, NEXT and
// BACK are labels of the function, OWN is a fresh one, and data follows a bar.
// Scratch registers may hold addresses of code, so the hook leaves them out, and
// no site comes after a semicolon that lacks a space.
type dialect struct {
	start, finish                 string // around a line "exercise NAME" for each function
	callOut                       string // takes the cookie and the site
	jump                          string
	conditions                    []string
	plain, jumps, inLeaves, calls []string
}

var dialects = map[string]*dialect{
	"amd64": { // r15 is the sum, r14 limits loops, and r10 and r11 are scratch.
		start: `
.data; word: .quad 1, 2; .fill 4096; stack:
.text
hook_start: mov $1,%ecx
hook: pushf; push %rax; imul $33,%r15; add %rax,%r15; rol $7,%r15; add %rbx,%r15; rol $7,%r15; add %rcx,%r15; xor %rdx,%r15
	add %rsp,%r15; mov 8(%rsp),%rax; and $0x8c1,%eax; add %rax,%r15; add 24(%rsp),%r15
	mov 16(%rsp),%rax; add %rax,%r15; movslq 3(%rax),%rax; add %rax,%r15; pop %rax; popf; ret
hook_end:
.macro exercise name
	mov $12,%r13d
1:	mov $6,%r14d; imul $1103515245,%eax; add %r15d,%eax; lea 7(%rax,%rdx),%ebx; add %r13d,%ebx; call \name
	imul $33,%r12; add %rax,%r12; add %rbx,%r12; add %rcx,%r12; add %rdx,%r12; add %r15,%r12; dec %r13d; jnz 1b
.endm
.globl _start
_start: lea stack(%rip),%rsp; xor %edx,%edx
`,
		finish:     "push %r12; push %r15; mov $1,%eax; mov $1,%edi; mov %rsp,%rsi; mov $16,%edx; syscall; mov $60,%eax; xor %edi,%edi; syscall; ud2\n",
		callOut:    "lea -128(%%rsp),%%rsp; push $%d; call hook; 7: .byte 15,31,128; .long origin+%d-7b; lea 136(%%rsp),%%rsp;",
		jump:       "jmp",
		conditions: []string{"e", "ne", "b", "ae", "s", "ns", "l", "ge", "o", "a"},
		plain: []string{
			"cmc", "xchg %eax,%ebx", "cltd", "nop", "add %ebx,%eax", "adc %eax,%edx", "sub %rdx,%rbx", "setCC %cl", "xor $NUMBER,%eax",
			"push %rax; pop %rcx", "add word(%rip),%eax", "addl $NUMBER,word(%rip)", "addb $3,word+1(%rip)", "movabs $0x12345678NUMBER,%rdx",
			"pshufd $27,word(%rip),%xmm1; movd %xmm1,%ecx", "endbr64", "lock xadd %eax,word(%rip)",
		},
		jumps: []string{
			"jCC AHEAD", "jCC AHEAD", "jCC OTHER", "{disp32} jCC AHEAD", "jCC NEXT; jmp AHEAD", "jCC NEXT; {disp32} jmp OTHER", "jCC NEXT; ret",
			"sub $1,%r14; jg BACK", "sub $1,%r14; {disp32} jg BACK", "and $1,%ecx; jrcxz NEXT; inc %eax", "and $3,%ecx; loop NEXT; inc %eax",
			"mov %eax,%r10d; and $1,%r10d; lea OWN(%rip),%r11; movslq (%r11,%r10,4),%r10; add %r10,%r11; cmp %eax,%ebx; notrack jmp *%r11" +
				" | .p2align 2; OWN: .long NEXT-OWN, OTHER-OWN",
			"mov %eax,%r10d; and $1,%r10d; jmp *OWN(,%r10,8) | .p2align 3; OWN: .quad NEXT, OTHER",
		},
		inLeaves: []string{"mov %rax,-8(%rsp); mov %rbx,-128(%rsp); add -8(%rsp),%rdx; add -128(%rsp),%rdx"},
		calls: []string{
			"call LEAF", "call LEAF", "push %rbx; call LEAF; pop %rbx", "lea LEAF(%rip),%r11; call *%r11", "call *OWN(%rip) | .p2align 3; OWN: .quad LEAF",
			"push $LEAF; call *(%rsp); pop %r11", "mov $OWN,%r11d; call *(%r11) | .p2align 3; OWN: .quad LEAF",
			"call LEAF; OWN: cmpq $OWN,-8(%rsp); setne %cl; cmp %eax,%ebx", "jCC LEAF", "jCC NEXT; jmp LEAF",
			"mov $11,%eax; mov $1,%edi; syscall;xor %ecx,%ecx",
		},
	},
	"arm64": { // x19 is the sum, x20 limits loops, and x9, x10 and x30 are scratch.
		start: `
.data; word: .quad 1, 2; .fill 4096; stack:
.text
hook_start:
hook: add x19,x19,x19,lsl #5; add x19,x19,x0; ror x19,x19,#7; add x19,x19,x1; ror x19,x19,#7; add x19,x19,x2; add x19,sp,x19
	mrs x16,nzcv; add x19,x19,x16; ldr w16,[sp]; add x19,x19,x16
	ldr w16,[x30,#4]; add x19,x19,x16; ldrsw x16,[x30,#8]; add x16,x16,x30; add x19,x19,x16; ret
hook_end:
.macro exercise name
	mov x21,#12
1:	mov x20,#6; eor x0,x19,x0,ror #9; add x1,x0,x2; adds x1,x1,x21; bl \name
	add x22,x22,x22,lsl #5; add x22,x22,x0; add x22,x22,x1; add x22,x22,x2; add x22,x22,x19; subs x21,x21,#1; b.ne 1b
.endm
.globl _start
_start: adrp x9,stack; add sp,x9,:lo12:stack; mov x0,#0; mov x1,#0; mov x2,#0
`,
		finish:     "stp x19,x22,[sp,#-16]!; mov x0,#1; mov x1,sp; mov x2,#16; mov x8,#64; svc #0; mov x0,#0; mov x8,#93; svc #0; brk #0\n",
		callOut:    "stp x16,x30,[sp,#-32]!; bl hook; 7: b 6f; .word %d; .word origin+%d-7b; 6: ldp x16,x30,[sp],#32;",
		jump:       "b",
		conditions: []string{"eq", "ne", "lo", "hs", "mi", "pl", "lt", "ge", "vs", "hi"},
		plain: []string{
			"adds x0,x0,x1", "adcs x2,x2,x0", "eor x1,x1,x2,ror #3", "nop", "cset x2,CC", "add x16,x0,#NUMBER", "hint #34; nop",
			"adrp x9,word; ldr x10,[x9,:lo12:word]; add x0,x0,x10; str x0,[x9,:lo12:word]",
			"adr x9,OWN; ldr w1,[x9] | .p2align 2; OWN: .word NUMBER", "ldr x2,OWN | .p2align 3; OWN: .quad -NUMBER",
			"ldrsw x2,OWN | .p2align 2; OWN: .word -NUMBER", "ldr w1,OWN | .p2align 2; OWN: .word -NUMBER",
			"ldr d0,OWN; fmov x1,d0 | .p2align 3; OWN: .quad NUMBER",
		},
		jumps: []string{
			"b.CC AHEAD", "b.CC OTHER", "b.CC NEXT; b AHEAD", "b.CC NEXT; ret", "cbz x2,AHEAD", "tbnz x0,#33,OTHER", "tbz w1,#2,AHEAD",
			"subs x20,x20,#1; b.gt BACK",
			"and x10,x0,#1; adr x9,OWN; ldr w10,[x9,x10,lsl #2]; adr x9,NEXT; add x9,x9,x10; br x9 | .p2align 2; OWN: .word 0, OTHER-NEXT",
		},
		inLeaves: []string{"stp x0,x1,[sp,#-16]!; ldp x1,x0,[sp],#16"},
		calls: []string{
			"mov x23,x30; bl LEAF; mov x30,x23", "mov x23,x30; adr x9,LEAF; blr x9; OWN: adr x9,OWN; sub x2,x9,x30; mov x30,x23",
			"b.CC LEAF", "b.CC NEXT; b LEAF", "mov x8,#215; mov x0,#1; svc #0",
		},
	},
}
