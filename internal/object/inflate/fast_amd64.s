#include "go_asm.h"
#include "textflag.h"

#define D      DI
#define IN     SI
#define OUT    R8
#define BITS   R9
#define COUNT  R10 // only the low 6 bits count: whole entries are subtracted
#define E      AX
#define INEND  R11
#define OUTEND R12
#define START  R13
#define LENGTH DX
#define FROM   BX
#define T      CX
#define REST   R15
#define U      R14

// REFILL leaves at least 56 bits counted, and all 64 valid.
#define REFILL \
	SHLXQ COUNT, (IN), T \
	ORQ   T, BITS        \
	MOVL  COUNT, T       \
	NOTL  T              \
	ANDL  $56, T         \
	SHRL  $3, T          \
	ADDQ  T, IN          \
	ORL   $56, COUNT

#define LOOKUP \
	MOVL BITS, E                          \
	ANDL $((1<<const_litLenRootBits)-1), E \
	MOVL Decoder_litLen(D)(E*4), E

#define LITERAL \
	SHRXQ E, BITS, BITS \
	SUBL  E, COUNT      \
	RORXL $16, E, T     \
	LOOKUP              \
	MOVB  T, (OUT)      \
	INCQ  OUT

// VALUE sets dst to the value of entry e plus its extra bits, which are in src.
// It counts on the two flags next to the code's length being clear.
#define VALUE(e, src, dst) \
	BZHIQ e, src, dst   \
	RORXL $8, e, T      \
	SHRXQ T, dst, dst   \
	MOVL  e, T          \
	SHRL  $16, T        \
	ADDQ  T, dst

// SUBTABLE replaces the special entry e by the entry for the whole of the long
// code in src, or else leaves the loop.
#define SUBTABLE(e, src, table, root) \
	TESTL $const_isSubtable, e \
	JZ    done                 \
	RORXL $8, e, T             \
	ANDL  $15, T               \
	RORXQ $root, src, FROM     \
	BZHIL T, FROM, T           \
	SHRL  $16, e               \
	ADDL  T, e                 \
	MOVL  table(D)(e*4), e     \
	TESTL $const_isSpecial, e  \
	JNZ   done                 \
	ADDL  $(root*0x101), e

// func fastAssembly(d *Decoder, inEnd, outEnd int)
TEXT ·fastAssembly(SB), NOSPLIT, $0-24
	MOVQ d+0(FP), D
	MOVQ Decoder_in(D), IN
	MOVQ inEnd+8(FP), INEND
	ADDQ IN, INEND
	ADDQ Decoder_inPos(D), IN
	MOVQ Decoder_out(D), START
	MOVQ outEnd+16(FP), OUTEND
	ADDQ START, OUTEND
	MOVQ Decoder_outPos(D), OUT
	ADDQ START, OUT
	MOVQ Decoder_bits(D), BITS
	MOVQ Decoder_count(D), COUNT
	REFILL
	LOOKUP
	PCALIGN $32

	// Here BITS is full, and E is the entry for its first code.
loop:
	CMPQ  IN, INEND
	JAE   done
	CMPQ  OUT, OUTEND
	JAE   done
	TESTL $const_isLiteral, E
	JZ    notLiteral
	LITERAL
	TESTL $const_isLiteral, E
	JZ    afterLiterals
	LITERAL
	TESTL $const_isLiteral, E
	JZ    afterLiterals
	LITERAL
	REFILL
	JMP   loop

afterLiterals:
	REFILL

notLiteral:
	TESTL $const_isSpecial, E
	JNZ   longCode

match:
	SHRXQ E, BITS, REST
	MOVBLZX REST, U
	MOVL  Decoder_dist(D)(U*4), U
	VALUE(E, BITS, LENGTH)
	TESTL $const_isSpecial, U
	JNZ   longDistance

haveDistance:
	VALUE(U, REST, FROM)
	MOVQ  OUT, T
	SUBQ  START, T
	CMPQ  FROM, T
	JA    done

	// The match is good. It took at most 20+28 bits, which leaves the next code.
	SHRXQ U, REST, BITS
	SUBL  E, COUNT
	SUBL  U, COUNT
	LOOKUP
	REFILL
	MOVQ  OUT, U
	SUBQ  FROM, U
	ADDQ  OUT, LENGTH // now the end of the match
	CMPQ  FROM, $16
	JB    near

copy32:
	MOVOU (U), X0
	MOVOU X0, (OUT)
	MOVOU 16(U), X0
	MOVOU X0, 16(OUT)
	ADDQ  $32, U
	ADDQ  $32, OUT
	CMPQ  OUT, LENGTH
	JB    copy32
	MOVQ  LENGTH, OUT
	JMP   loop

	// The match overlaps its output: a store's first distance bytes are right, and the next store overwrites the rest.
near:
	MOVOU (U), X0

repeat:
	MOVOU X0, (OUT)
	ADDQ  FROM, OUT
	CMPQ  OUT, LENGTH
	JB    repeat
	MOVQ  LENGTH, OUT
	JMP   loop

longCode:
	SUBTABLE(E, BITS, Decoder_litLen, const_litLenRootBits)
	TESTL $const_isLiteral, E
	JZ    match
	LITERAL
	REFILL
	JMP   loop

longDistance:
	SUBTABLE(U, REST, Decoder_dist, const_distRootBits)
	JMP haveDistance

done:
	SUBQ Decoder_in(D), IN
	MOVQ IN, Decoder_inPos(D)
	SUBQ START, OUT
	MOVQ OUT, Decoder_outPos(D)
	MOVQ BITS, Decoder_bits(D)
	ANDL $63, COUNT
	MOVQ COUNT, Decoder_count(D)
	RET
