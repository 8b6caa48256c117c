// What differs between amd64 and arm64: system calls, registers, the counter.
#pragma once

#if defined(__x86_64__)
#define NUMBER(amd64, arm64) amd64
#else
#define NUMBER(amd64, arm64) arm64
#endif

// A negative number is a call that the architecture lacks.
#define SYS_read NUMBER(0, 63)
#define SYS_close NUMBER(3, 57)
#define SYS_mmap NUMBER(9, 222)
#define SYS_mprotect NUMBER(10, 226)
#define SYS_munmap NUMBER(11, 215)
#define SYS_brk NUMBER(12, 214)
#define SYS_rt_sigaction NUMBER(13, 134)
#define SYS_rt_sigprocmask NUMBER(14, 135)
#define SYS_mremap NUMBER(25, 216)
#define SYS_madvise NUMBER(28, 233)
#define SYS_shmat NUMBER(30, 196)
#define SYS_shmctl NUMBER(31, 195)
#define SYS_getpid NUMBER(39, 172)
#define SYS_recvmsg NUMBER(47, 212)
#define SYS_socketpair NUMBER(53, 199)
#define SYS_clone NUMBER(56, 220)
#define SYS_fork NUMBER(57, -2)
#define SYS_vfork NUMBER(58, -3)
#define SYS_execve NUMBER(59, 221)
#define SYS_exit NUMBER(60, 93)
#define SYS_getrlimit NUMBER(97, 163)
#define SYS_sigaltstack NUMBER(131, 132)
#define SYS_mlockall NUMBER(151, 230)
#define SYS_prctl NUMBER(157, 167)
#define SYS_setrlimit NUMBER(160, 164)
#define SYS_gettid NUMBER(186, 178)
#define SYS_futex NUMBER(202, 98)
#define SYS_remap_file_pages NUMBER(216, 234)
#define SYS_clock_gettime NUMBER(228, 113)
#define SYS_exit_group NUMBER(231, 94)
#define SYS_openat NUMBER(257, 56)
#define SYS_unshare NUMBER(272, 97)
#define SYS_prlimit64 NUMBER(302, 261)
#define SYS_setns NUMBER(308, 268)
#define SYS_process_vm_readv NUMBER(310, 270)
#define SYS_seccomp NUMBER(317, 277)
#define SYS_execveat NUMBER(322, 281)
#define SYS_userfaultfd NUMBER(323, 282)
#define SYS_membarrier NUMBER(324, 283)
#define SYS_mlock2 NUMBER(325, 284)
#define SYS_pkey_mprotect NUMBER(329, 288)
#define SYS_rseq NUMBER(334, 293)
#define SYS_io_uring_setup 425
#define SYS_clone3 435
#define SYS_process_madvise 440

#define AUDIT_ARCH NUMBER(0xc000003e, 0xc00000b7)
// On arm64 the kernel ignores an address's top byte.
#define UNTAGGED NUMBER(~0ul, ~0ul >> 8)
#define RSEQ_SIGNATURE NUMBER(0x53053053, 0xd428bc00)

// Go code has too little stack, so its hooks borrow one of these.
#define GO_STACKS 1024
#define GO_STACK_BITS 13

#define FAULT_THUNKS 16

#ifndef __ASSEMBLER__

typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef _Bool bool;
#define true 1
#define false 0
#define NULL ((void *)0)

#if defined(__x86_64__)

// The words of a hook's registers, by their DWARF numbers.
enum { RESULT = 0, CALL_NUMBER = 0, SKIP_CALL = 2, SP = 7, PC = 16, RAW_FLAGS = 17, ARG0 = 5, ARG1 = 4, ARG2 = 1, ARG3 = 10, ARG4 = 8, ARG5 = 9 };

static inline long system_call(long n, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	__asm__ volatile("syscall" : "+a"(n) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
	return n;
}

static inline u64 read_counter(void) { return __builtin_ia32_rdtsc(); }

static inline u64 thread_pointer(void)
{
	u64 base;
	__asm__ volatile("rdfsbase %0" : "=r"(base));
	return base;
}

// The entry code keeps the flags as lahf and seto give them.
static inline u64 flags_of(const u64 *word) { return (word[RAW_FLAGS] >> 8 & 0xff) | (word[RAW_FLAGS] & 1) << 11 | 0x200; }

// At a function's entry or return: where it returns to, and its caller's stack pointer.
static inline u64 return_address(const u64 *word) { return *(const u64 *)word[SP]; }
static inline u64 caller_sp(const u64 *word) { return word[SP] + 8; }

// A compare-and-swap that a signal handler cannot come between. Other threads
// can, which makes it several times cheaper.
static inline bool swap(volatile u64 *at, u64 old, u64 new)
{
	bool done;
	__asm__ volatile("cmpxchgq %3, %1" : "=@ccz"(done), "+m"(*at), "+a"(old) : "r"(new) : "memory");
	return done;
}

#elif defined(__aarch64__)

enum { RESULT = 0, CALL_NUMBER = 8, SKIP_CALL = 34, SP = 31, PC = 32, RAW_FLAGS = 33, ARG0 = 0, ARG1, ARG2, ARG3, ARG4, ARG5 };

static inline long system_call(long n, long a, long b, long c, long d, long e, long f)
{
	register long x8 __asm__("x8") = n, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	return x0;
}

static inline u64 read_counter(void)
{
	u64 ticks;
	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
}

static inline u64 thread_pointer(void)
{
	u64 base;
	__asm__ volatile("mrs %0, tpidr_el0" : "=r"(base));
	return base;
}

static inline u64 flags_of(const u64 *word) { return word[RAW_FLAGS]; }
static inline u64 return_address(const u64 *word) { return word[30] & ((1ul << 48) - 1); }
static inline u64 caller_sp(const u64 *word) { return word[SP]; }

static inline bool swap(volatile u64 *at, u64 old, u64 new)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	bool done = __atomic_compare_exchange_n(at, &old, new, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return done;
}

#endif

enum {
	AT_FDCWD = -100, AT_SYMLINK_NOFOLLOW = 0x100, O_NOFOLLOW = NUMBER(0400000, 0100000), O_CLOEXEC = 02000000, O_PATH = 010000000,
	PROT_READ = 1, PROT_WRITE = 2, PROT_EXEC = 4, MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20,
	MAP_NORESERVE = 0x4000, MAP_HUGETLB = 0x40000, MADV_DONTNEED = 4, MADV_NOHUGEPAGE = 15, MADV_DONTDUMP = 16, MADV_WIPEONFORK = 18,
	FUTEX_WAIT = 0, FUTEX_WAKE = 1, SIG_BLOCK = 0, SIG_SETMASK = 2, SIGSYS = 31, SS_ONSTACK = 1,
	PR_SET_NAME = 15, PR_GET_NAME = 16, CLOCK_MONOTONIC = 1, PAGE = 4096,
	EPERM = 1, ENOENT = 2, ENOMEM = 12, EACCES = 13, EFAULT = 14, ENOTDIR = 20, ETIMEDOUT = 110,
};

#endif
