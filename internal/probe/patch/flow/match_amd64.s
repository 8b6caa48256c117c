#include "textflag.h"

// MATCH tests 16 places. After the subtraction that saturates, a byte of the class is zero.
#define MATCH(n) \
	MOVOU (16*n)(SI), X6   \
	MOVOU (16*n+1)(SI), X7 \
	PAND X0, X6            \
	PAND X3, X7            \
	PSUBB X1, X6           \
	PSUBB X4, X7           \
	PSUBUSB X2, X6         \
	PSUBUSB X5, X7         \
	POR X7, X6             \
	PCMPEQB X8, X6         \
	PMOVMSKB X6, AX        \
	MOVW AX, (2*n)(DI)

// func matchSSE2(code *byte, vectors *[6][16]byte, words *uint64, count int)
TEXT ·matchSSE2(SB), NOSPLIT, $0-32
	MOVQ code+0(FP), SI
	MOVQ vectors+8(FP), AX
	MOVQ words+16(FP), DI
	MOVQ count+24(FP), CX
	MOVOU 0(AX), X0
	MOVOU 16(AX), X1
	MOVOU 32(AX), X2
	MOVOU 48(AX), X3
	MOVOU 64(AX), X4
	MOVOU 80(AX), X5
	PXOR X8, X8

loop:
	MATCH(0)
	MATCH(1)
	MATCH(2)
	MATCH(3)
	ADDQ $64, SI
	ADDQ $8, DI
	DECQ CX
	JNZ loop
	RET
