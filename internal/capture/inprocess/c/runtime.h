// The runtime that sonde maps into a traced process. It has no libc, no
// relocations and no thread-local storage, and it leaves the vector registers
// alone. Trampolines enter it through the hooks in amd64.S or arm64.S.
//
// A signal handler may enter a hook at any point of another, and may never
// return to it. What cannot allow for that is rare, and blocks signals.
#pragma once

#include "machine.h"

#include "layout.h"
#include "steps.h"

#pragma GCC visibility push(hidden)

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define RARE __attribute__((noinline, cold))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define length_of(array) (sizeof(array) / sizeof *(array))
#define load(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define store(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELEASE)
#define increase(x, by) __atomic_add_fetch(&(x), by, __ATOMIC_SEQ_CST)
#define exchange(x, old, new) \
	({ __typeof__(x) expected = (old); __atomic_compare_exchange_n(&(x), &expected, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); })
#define signal_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)

typedef u64 __attribute__((aligned(1))) unaligned;

INLINE u64 min(u64 a, u64 b) { return a < b ? a : b; }
INLINE bool failed(long result) { return (u64)result > -4096ul; }

// The writing end of a stream.
struct writer {
	struct stream *stream; // NULL until there is something to write
	u64 *chunk;
	u32 count;
	bool losing; // the stream has yet to tell of a loss
	bool full;
	u32 freed; // the pool's counter when it last had no room
	u64 name[2];
};

// What one hit needs to itself. A hit that interrupts another takes the inner one.
struct recorder {
	volatile u64 *busy; // the interrupted hit has a mark there, on its stack
	u8 *scratch;
	u32 scratch_size;
	u32 stop; // the count before which a record needs no care
	u64 time; // of the last record
	struct writer out;
	u64 named;          // when the thread's name was last looked at
	struct writer next; // while committing: what out is becoming
	bool committing;
	struct recorder *inner;
};

struct frame {
	u64 function;
	u64 site; // its return address, which inlined functions share with their host
	u64 pc;   // where it called the hook
	u64 sp;   // the stack pointer there
	u64 slot; // where on the stack site is kept, as far as that can be told
	u32 level; // how many of the calls up to this one are recorded
	bool recorded;
	bool patched; // slot is exact
	bool handing; // it has jumped to another function, which returns for it
};

// A thread's open calls, for --calls.
struct calls {
	// From the top: the stream's count, 32 bits; a number that changes when the
	// count does not, 13 bits; the index of the innermost frame, 19 bits.
	volatile u64 state;
	struct frame *frames; // the first is no call, and lies above every stack
	u32 capacity;
	u32 stop; // the count at which the hooks must call make_room
	u64 time; // no later than the last one in the stream
	// The range of an alternate signal stack that lies above the calls it interrupted.
	u64 floor, ceiling;
	struct writer out; // its count is valid only while signals are blocked
	u32 keep;          // while losing: how many calls the stream rightly shows as open
	bool begun, inheriting;
};

// The kernel's struct rseq.
struct rseq {
	u32 cpu_start, cpu;
	u64 section;
	u32 rest[4];
} __attribute__((aligned(32)));

struct thread {
	struct recorder recorder;
	struct rseq *rseq; // NULL if it has none that the runtime can use
	u64 time;          // of its last event in any stream
	int countdown, stride; // the hits until one is timed, and what that number was
	u32 life;          // 0 if it is not traced
	u32 pid, tid;  // as it sees them
	u32 outer_pid, outer_tid; // as sonde does
	u64 name[2], named; // for conditions, and when it was read
	u64 roots;          // as in package lower
	struct calls calls;

	struct slot *by_id, *by_pointer;
	// A child of vfork runs in its parent's memory, so the parent cleans up after it.
	struct thread *child;
	u32 *go_stack; // the lock of the stack on which such a child made its exec
	bool lent;     // a child of vfork has its thread pointer, or soon will
	bool borrowing; // it is such a child
	bool rseq_tried;
	struct rseq own_rseq;
} __attribute__((aligned(64)));

// An entry of the table of threads.
struct slot {
	u64 key;
	struct thread *sole;  // NULL while several threads have this thread pointer
	struct thread *owner;
	u64 unused;
};

struct range { u64 start, end; };

struct instruction { u16 code; u8 yes, no; u32 k; };

// An open call of a probe.
struct state { u64 source, task, frame, time, caller, bad, saved[2]; };

enum { THREADS = 8192, SLOT_BITS = 15, MARKS = 8192, BUCKETS = 1 << 16 };

// What a child inherits. The entry code knows where the first member is.
struct kept {
	u64 section[4];    // the kernel's struct rseq_cs
	u32 life, version; // of the process that owns the memory
	bool nested;       // it may be in another pid namespace than sonde
	bool ignored;      // it is not traced
	bool timeless;     // the runtime cannot tell the time, so hits are lost
	bool strict;       // the runtime may make no system calls
	bool kernel_reads; // the page map is off
	bool trusted;      // the code that it generates makes no system calls
	bool copied;       // it has made a copy of code that has probes
	u32 object_count, unsafe_count, filter_size, arena_used;
	u32 searches; // for copied code, that have found none
	u64 first_stack;
	u64 handlers[FAULT_THUNKS];
	struct range unsafe[2048]; // where a page may come to fault without a system call
	struct object objects[MAX_OBJECTS];
	struct instruction filters[1 << 15];
	u64 reaches[1 << 12], verdicts[1 << 12];
	struct thread threads[THREADS];
	u8 arena[11 << 20] __attribute__((aligned(PAGE)));
};

// What a fork clears. The entry code knows this one's first member too.
struct wiped {
	struct { u32 taken, unused[15]; } go_stacks[GO_STACKS];
	u32 born; // 1 while the first thread tells sonde, and then 2
	u32 changing, changes, removing, removed, settled; // see pages.c
	u64 thread_taken[THREADS / 64];
	u64 marks[MARKS];
	struct slot slots[1 << SLOT_BITS];
	u64 buckets[BUCKETS];
	struct state states[8][BUCKETS] __attribute__((aligned(64)));
};

_Static_assert(sizeof(struct kept) <= WIPED_AT - KEPT_AT - (GO_STACKS << GO_STACK_BITS), "");
_Static_assert(sizeof(struct wiped) <= SHARED_AT - WIPED_AT, "");
_Static_assert(sizeof(struct shared) <= REGION_SIZE - SHARED_AT, "");

extern u8 region[], go_stacks[];
extern const struct settings settings;
extern const u8 tables[];
extern struct kept kept;
extern struct wiped wiped;
extern struct shared shared;

INLINE bool is_open(void) { return *(const volatile u32 *)&settings.gate != GATE_CLOSED; }

// amd64.S and arm64.S

void save_vectors(u64 *into);
// Copies words from a marked page, or returns false. The mark is tested and the
// page is read in one restartable sequence.
bool copy_marked(u64 *into, u64 from, u64 words, const u64 *mark, u64 page, struct rseq *rseq);
extern const u8 copy_start[], copy_end[], copy_abort[], fault_thunks[];
// It also ends the change that the caller has begun.
_Noreturn void unmap_and_exit(u64 start, u64 size, u32 *changing);

// system.c

// sys(name, arguments...) makes a call of the runtime's own, unless a seccomp
// filter forbids it. It returns the result, or minus the error number.
#define sys(...) sys_padded(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define sys_padded(name, a, b, c, d, e, f, ...) \
	own_call((u64)(a), (u64)(b), (u64)(c), (u64)(d), (u64)(e), (u64)(f), SYS_##name)
long own_call(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 number);
bool is_allowed(const u64 call[7]);
void add_filter(const struct thread *t, u64 program);
u64 block_signals(void);
void restore_signals(u64 mask);
bool kernel_copy(const struct thread *t, void *into, u64 from, u64 size);
// Returns zeroed memory that is never freed, or NULL.
void *allocate(u64 size);
// Sets the lowest clear bit and returns its number, or -1.
long take_bit(u64 *bits, u32 count);
void clear_bit(u64 *bits, u32 index);
long await(u32 *word, u32 old, u64 milliseconds);
u64 kernel_time(void);
void *memcpy(void *into, const void *from, u64 size);
void *memset(void *into, int byte, u64 size);

INLINE u64 now(void)
{
	if (unlikely(!settings.counter))
		return kernel_time() - settings.origin;
	return (unsigned __int128)(read_counter() - settings.origin) * settings.rate >> 32;
}

// Returns a time after all of the thread's earlier ones, so that its streams merge in order.
INLINE u64 next_time(struct thread *t)
{
	u64 time = now();
	return t->time = time > t->time ? time : t->time + 1;
}

// message.c. The caller blocks signals.

struct message *new_message(const struct thread *t, u32 kind);
void notify(u32 kind, u64 a, u64 b, u64 c);
void post_notice(struct message *m);
// Returns whether sonde has answered. The caller frees the message either way.
bool ask(struct message *m);
// Returns sonde's answer, 0 if it gave none, or NOT_SENT. Unlike the others, it blocks signals itself.
u64 request(u32 kind, u64 a, u64 b, u64 c);
#define NOT_SENT (1ul << 63)
bool await_answer(struct message *m, u32 state);
void free_message(struct message *m);

// thread.c

struct thread *find_thread(void);
void share_pointer(struct thread *t, bool vfork);
void release_thread(struct thread *t);
void begin_child(struct thread *t);

INLINE struct slot *first_slot(u64 key) { return &wiped.slots[key * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS)]; }

// On arm64 a Go program without C has no thread pointer. The runtime's structure for
// the thread stands in for it, except while the thread is between two stacks.
INLINE u64 go_thread(void)
{
#if defined(__aarch64__)
	const struct { u64 low, high, unused[4], thread; } *g;
	u64 sp;
	__asm__ volatile("mov %0, x28; mov %1, sp" : "=r"(g), "=r"(sp));
	u64 stack = (sp - (u64)go_stacks) >> GO_STACK_BITS;
	if (!g || stack >= GO_STACKS)
		return 0;
	sp = ((const u64 *)(go_stacks + ((stack + 1) << GO_STACK_BITS)))[-2]; // The entry code keeps the program's there.
	return g->low <= sp && sp < g->high ? g->thread : 0;
#else
	return 0;
#endif
}

// What a thread is known by in the table, or 0.
INLINE u64 thread_key(void) { return thread_pointer() ?: go_thread(); }

// Returns NULL if finding the thread takes a search.
INLINE struct thread *known_thread(void)
{
	u64 pointer = thread_key();
	const struct slot *s = first_slot(pointer);
	struct thread *t = s->sole;
	return likely(s->key == pointer) ? t : NULL;
}

// Returns NULL if there is no room for another thread.
INLINE struct thread *current_thread(void) { return known_thread() ?: find_thread(); }

// stream.c

bool open_stream(struct writer *w, const struct thread *t);
bool next_chunk(struct writer *w);
bool put(struct writer *w, u8 tag, u64 number);
bool put_name(struct writer *w);
bool was_renamed(const struct writer *w);
void end_stream(struct writer *w);
void count_lost(struct writer *w, u64 events);
// Adds all of a record, or nothing.
// It looks at the thread's name unless steady says that no pause or change came before.
bool write_record(struct thread *t, struct recorder *r, const u64 *words, u32 size, bool steady);
// Makes a record's writer the current one. The next hit does it if a handler jumped out of this one.
void finish_commit(struct recorder *r);

// Returns the count at which to look at a stream again. A thread tends to be named
// early on, so its first stops come sooner.
INLINE u32 stop_after(u32 count) { return count < 8 ? count + 1 : count < CHUNK_WORDS / 4 ? 2 * count : count | (CHUNK_WORDS - 1); }

// pages.c

// Returns a length as the kernel rounds it.
INLINE u64 whole_pages(u64 size) { return size >> 62 ? size : (size + (1ul << settings.page_bits) - 1) & -1ul << settings.page_bits; }

void start_page_map(void);
void stop_page_map(void);
// These stand around a system call that may make pages in a range fault.
void begin_change(u64 start, u64 size);
void end_change(void);
void add_unsafe(u64 start, u64 size);
void remove_unsafe(u64 start, u64 size);
bool is_unsafe(u64 start, u64 size);
// Copies part of one page, and may write up to 7 bytes more.
bool read_unmarked(struct thread *t, u8 *into, u64 from, u64 size);
void give_up_rseq(struct thread *t);

INLINE u64 *mark_of(u64 page) { return &wiped.marks[(page / PAGE + page / PAGE / MARKS * 0x9e5) % MARKS]; }

// objects.c

void load_object(struct thread *t, u64 start, u64 size, u64 offset, u64 fd, u64 protection);
void data_mapped(u64 start, u64 size);
void unload_objects(u64 start, u64 size);
const struct object *object_at(u64 address);
void code_made(void);
// Has sonde take its jumps out of copied code, or put them back if that moves to target.
void check_copies(u64 start, u64 size, u64 target);

// limits.c

bool is_memory_limit(u32 resource);
// Copies the program's soft and hard limit and adds room for the runtime, or returns false.
bool raise_limits(u32 resource, u64 from, u64 into[2]);
void lower_limits(u32 resource, unaligned *limits);

// faults.c

bool is_fault_signal(u32 signal);
// Copies the program's struct sigaction with a thunk for its handler, or returns false.
bool wrap_handler(u64 from, u64 into[4]);
void unwrap_handler(unaligned *action);
void handler_returns(u64 *context);

// gaps.c

void inherit_calls(struct thread *t, const struct calls *parent);

#pragma GCC visibility pop
