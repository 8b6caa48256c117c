// The runtime's own system calls, and what a libc would provide.
#include "runtime.h"

enum { FILTER_START = 0xffff }; // no instruction: k is the length of the filter after it
enum { SECCOMP_RET_LOG = 0x7ffc0000, SECCOMP_RET_ALLOW = 0x7fff0000 };

static u32 field_of(const u64 call[7], u32 offset)
{
	if (offset < 16)
		return offset == 0 ? call[0] : offset == 4 ? AUDIT_ARCH : (u64)region >> 8 * (offset & 4);
	return offset < 64 ? call[offset / 8 - 1] >> 8 * (offset & 4) : 0;
}

static u32 compute(u32 operation, u32 a, u32 b)
{
	switch (operation) {
	case 0x00: return a + b;
	case 0x10: return a - b;
	case 0x20: return a * b;
	case 0x30: return b ? a / b : 0;
	case 0x40: return a | b;
	case 0x50: return a & b;
	case 0x60: return a << (b & 31);
	case 0x70: return a >> (b & 31);
	case 0x80: return -a;
	default: return a ^ b;
	}
}

// Runs a classic BPF program as the kernel would for a system call.
static u32 run_filter(const struct instruction *filter, u32 length, const u64 call[7])
{
	u32 a = 0, x = 0, memory[16] = {};
	for (u64 at = 0; at < length; at++) {
		struct instruction i = filter[at];
		u32 operand = i.code & 8 ? x : i.k, operation = i.code & 0xf0, mode = i.code & 0xe0;
		u32 loaded = mode == 0 ? i.k : mode == 0x20 ? field_of(call, i.k) : mode == 0x60 ? memory[i.k % 16] : 64;
		switch (i.code & 7) {
		case 0: a = loaded; break;
		case 1: x = loaded; break;
		case 2: memory[i.k % 16] = a; break;
		case 3: memory[i.k % 16] = x; break;
		case 4: a = compute(operation, a, operand); break;
		case 5: {
			bool holds = operation == 0x10 ? a == operand : operation == 0x20 ? a > operand : operation == 0x30 ? a >= operand : a & operand;
			at += operation == 0 ? i.k : holds ? i.yes : i.no;
			break;
		}
		case 6: return i.code & 0x10 ? a : i.k;
		default: i.code & 0x80 ? (a = x) : (x = a);
		}
	}
	return 0;
}

// A filter is taken to hold for all threads, and even if the kernel refused it.
bool is_allowed(const u64 call[7])
{
	for (u32 at = 0, size = load(kept.filter_size); at < size && !kept.strict; at += 1 + kept.filters[at].k) {
		if (load(kept.filters[at].code) != FILTER_START)
			return false; // Another thread is adding it.
		u32 action = run_filter(&kept.filters[at + 1], kept.filters[at].k, call) & 0xffff0000;
		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return !kept.strict;
}

// Keeps a copy of a struct sock_fprog that is about to be installed.
void add_filter(const struct thread *t, u64 program)
{
	struct { u16 length; u64 instructions; } given;
	if (!kernel_copy(t, &given, program, sizeof given)) {
		kept.strict |= program != 0; // With none, the program only asks whether filters exist.
		return;
	}
	struct instruction *copy = allocate(given.length * sizeof *copy);
	bool copied = copy && kernel_copy(t, copy, given.instructions, given.length * sizeof *copy);
	u32 at = load(kept.filter_size);
	if (!copied || at + 1 + given.length > length_of(kept.filters) || !exchange(kept.filter_size, at, at + 1 + given.length)) {
		kept.strict = true;
		return;
	}
	memcpy(&kept.filters[at + 1], copy, given.length * sizeof *copy);
	kept.filters[at].k = given.length;
	store(kept.filters[at].code, FILTER_START);
}

long own_call(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 number)
{
	if (unlikely(kept.filter_size || kept.strict) && !is_allowed((const u64[]){ number, a, b, c, d, e, f }))
		return -EPERM;
	return system_call(number, a, b, c, d, e, f);
}

// No mask has SIGKILL.
#define UNCHANGED (~0ul)

// SIGSYS stays open, since the kernel kills a thread that blocks one from seccomp.
u64 block_signals(void)
{
	u64 all = ~(1ul << (SIGSYS - 1)), old = UNCHANGED;
	if (!kept.filter_size || is_allowed((const u64[7]){ SYS_rt_sigprocmask, SIG_SETMASK, (u64)&all, 0, 8 }))
		sys(rt_sigprocmask, SIG_BLOCK, &all, &old, 8);
	return old;
}

void restore_signals(u64 mask)
{
	if (mask != UNCHANGED)
		system_call(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, 8, 0, 0);
}

// It names the thread, since the process's first one may have exited.
bool kernel_copy(const struct thread *t, void *into, u64 from, u64 size)
{
	u64 local[2] = { (u64)into, size }, remote[2] = { from, size };
	return (u64)sys(process_vm_readv, t ? t->tid : sys(gettid, 0), local, 1, remote, 1, 0) == size;
}

// The arena comes first, since a new mapping could take a hole that the program counts on.
void *allocate(u64 size)
{
	size = (size + 63) & -64;
	for (u32 used; (used = load(kept.arena_used)) + size <= sizeof kept.arena;)
		if (exchange(kept.arena_used, used, used + size))
			return &kept.arena[used];
	long mapped = sys(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	return failed(mapped) ? NULL : (void *)mapped;
}

// Taking the lowest keeps the pages in use few.
long take_bit(u64 *bits, u32 count)
{
	for (u32 i = 0; i < count / 64; i++)
		for (u64 taken = load(bits[i]); ~taken;) {
			u64 bit = ~taken & (taken + 1);
			taken = __atomic_fetch_or(&bits[i], bit, __ATOMIC_SEQ_CST);
			if (!(taken & bit))
				return i * 64 + __builtin_ctzl(bit);
		}
	return -1;
}

void clear_bit(u64 *bits, u32 index) { __atomic_fetch_and(&bits[index / 64], ~(1ul << index % 64), __ATOMIC_SEQ_CST); }

long await(u32 *word, u32 old, u64 milliseconds)
{
	u64 limit[2] = { 0, milliseconds * 1000000 };
	return sys(futex, word, FUTEX_WAIT, old, limit);
}

u64 kernel_time(void)
{
	u64 time[2] = {};
	sys(clock_gettime, CLOCK_MONOTONIC, time);
	return time[0] * 1000000000 + time[1];
}

void *memcpy(void *into, const void *from, u64 size)
{
	u64 i = 0;
	for (; i + 8 <= size; i += 8)
		*(unaligned *)(into + i) = *(const unaligned *)(from + i);
	for (; i < size; i++)
		((u8 *)into)[i] = ((const u8 *)from)[i];
	return into;
}

void *memset(void *into, int byte, u64 size)
{
	for (u64 i = 0; i < size; i++)
		((u8 *)into)[i] = byte;
	return into;
}
