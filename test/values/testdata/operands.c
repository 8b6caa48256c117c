// A USDT probe whose operands are written out, so that no compiler chooses them.
#ifdef __aarch64__
#define OPERANDS "-4@x1 8@[sp, 16] 2@7 -8@[x2, x3] 8f@x4"
#else
#define OPERANDS "-4@%esi 8@16(%rsp) 2@$7 -8@8(%rdx,%rcx,4) 8f@%r8"
#endif

__asm__(".text\n"
	".type has_operands, %function\n"
	"has_operands: nop; ret\n"
	".size has_operands, . - has_operands\n"
	".pushsection .note.stapsdt, \"\", %note\n"
	".balign 4\n"
	".4byte 8, 2f - 1f, 3\n"
	".asciz \"stapsdt\"\n"
	"1: .8byte has_operands, 0, 0\n"
	".asciz \"fixture\", \"operands\", \"" OPERANDS "\"\n"
	"2: .balign 4\n"
	".popsection");
