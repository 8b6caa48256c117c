// The hooks of --calls: at the entries and exits of patched functions, and where
// code that was built with -finstrument-functions calls its own hooks.
//
// longjmp and exceptions end calls without an exit. Such a call is noticed by its
// place on the stack, at the thread's next hook.
#include "calls.h"

#define ENTRY_TIME_MASK ((1ul << ENTRY_TIME_BITS) - 1)

// For each place that calls the entry hook: its address, and in the low 16 bits
// how many words above the stack pointer the return address lies.
INLINE u64 *reach_of(u64 pc) { return &kept.reaches[(pc ^ pc >> 12) % length_of(kept.reaches)]; }

// Finds the return address in the frame of the function that is entered. A stale
// copy of it may come first, so the result can be too low but not too high.
static u64 find_slot(const struct frame *new)
{
	const u64 *stack = (const u64 *)new->sp;
	u64 words = 0;
	while (new->site && words < 0xffff && (stack[words] ^ new->site) & ADDRESS_MASK)
		words++;
	__atomic_store_n(reach_of(new->pc), new->pc << 16 | words, __ATOMIC_RELAXED);
	return new->sp + 8 * words;
}

// Reports whether a new call shows that the innermost one is over.
INLINE bool displaces(const struct frame *new, const struct frame *top)
{
	if (new->slot < top->slot)
		return false;
	if (new->patched || top->patched)
		return !top->handing || new->slot != top->slot || new->site != top->site;
	if (new->site != top->site)
		return true;
	// It is inlined into the same function as the frames at this place, unless it
	// is among them already, or calls the hook from the start of its own code.
	bool own_code = new->pc - new->function < 256;
	for (const struct frame *f = top; f->site == new->site && f->sp <= new->slot; f--) {
		if (f->pc == new->pc)
			return true;
		own_code &= f->pc - new->function > new->pc - new->function;
	}
	return own_code;
}

// Reports whether a signal handler has just moved to a stack of its own.
static RARE bool changed_stack(struct calls *t, const struct frame *top)
{
	struct { u64 start; int flags; u64 size; } stack = {};
	sys(sigaltstack, 0, &stack);
	if (!(stack.flags & SS_ONSTACK) || top->sp - stack.start < stack.size)
		return false;
	t->ceiling = stack.start + stack.size;
	t->floor = stack.start;
	return true;
}

// Adds a word to the stream and moves to another depth, as one step. It fails if
// the state is no longer *state. The stream must not be at its stop.
INLINE bool append(struct calls *t, u64 *state, u64 word, int deeper)
{
	volatile u64 *at = &t->out.chunk[count_of(*state) % CHUNK_WORDS];
	u64 old = *at, next = *state + (1ul << 32) + deeper;
	// The first swap keeps this from overwriting a handler's word.
	if (unlikely(t->state != *state || !swap(at, old, word) || !swap(&t->state, *state, next)))
		return false;
	*state = next;
	for (u64 shown = ~next; unlikely(shown != next); next = t->state)
		store(t->out.stream->count, count_of(shown = next));
	return true;
}

// The same for a word that sets the stream's time.
INLINE bool append_at(struct calls *t, u64 *state, u64 word, int deeper, u64 time)
{
	if (!append(t, state, word, deeper))
		return false;
	t->time = time;
	return true;
}

INLINE u64 read_state(const struct calls *t)
{
	u64 state = t->state;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return state;
}

INLINE u64 entry_word(u64 function, u64 time) { return function << 16 | (time & ENTRY_TIME_MASK) << 1 | 1; }

// Returns whether the thread goes on losing events. If not, the state has changed.
static RARE bool stays_full(struct thread *t)
{
	if (t->calls.out.losing && t->calls.out.freed == load(shared.control.freed))
		return true;
	make_room(t);
	return false;
}

// The steps below return false if the caller must look at the thread again.

INLINE bool push(struct thread *thread, u64 state, const struct frame *new, bool inlined)
{
	struct calls *t = &thread->calls;
	if (!new->recorded)
		return swap(&t->state, state, turned(state) + 1);
	if (count_of(state) == t->stop) {
		if (!stays_full(thread) || !swap(&t->state, state, turned(state) + 1))
			return false;
		count_lost(&t->out, 1);
		return true;
	}
	// The entry and the words ahead of it must be next to each other.
	u64 time = next_time(thread), idle = time - t->time;
	bool needs_time = idle > ENTRY_TIME_MASK, needs_site = settings.sites && !inlined;
	if (idle >> 24 && was_renamed(&t->out))
		make_room(thread);
	if (needs_time && (!append(t, &state, time << 8 | TAG_TIME, 0) || count_of(state) == t->stop))
		return false;
	if (needs_time)
		t->time = time;
	if (needs_site && (!append(t, &state, new->site << 8 | TAG_SITE, 0) || count_of(state) == t->stop))
		return false;
	return append_at(t, &state, entry_word(new->function, time), 1, time);
}

static bool pop(struct thread *thread, u64 state, u8 tag)
{
	struct calls *t = &thread->calls;
	const struct frame *top = &t->frames[depth_of(state)];
	if (!top->recorded)
		return swap(&t->state, state, turned(state) - 1);
	if (count_of(state) != t->stop) {
		u64 time = next_time(thread);
		return append_at(t, &state, time << 8 | tag, -1, time);
	}
	if (!stays_full(thread))
		return false;
	if (t->keep >= top->level) {
		t->keep = top->level - 1;
		if (t->out.stream)
			store(t->out.stream->keep, top->level);
	}
	if (!swap(&t->state, state, turned(state) - 1))
		return false;
	count_lost(&t->out, tag != TAG_UNWIND);
	return true;
}

INLINE bool is_over(struct calls *t, struct frame *new, const struct frame *top)
{
	if (new->sp < t->floor) {
		if (t->floor <= top->sp && top->sp < t->ceiling)
			return true;
		t->floor = 0;
	}
	if (!displaces(new, top))
		return false;
	if (!new->patched)
		new->slot = find_slot(new);
	return displaces(new, top) && !changed_stack(t, top);
}

INLINE struct thread *recording_thread(void)
{
	struct thread *t = current_thread();
	return likely(t && t->calls.begun && !kept.timeless) || begin_calls(t) ? t : NULL;
}

INLINE void enter(struct thread *thread, struct frame *new, bool wanted)
{
	struct calls *t = &thread->calls;
	if (unlikely(settings.under) && !thread->roots) {
		if (!depth_of(read_state(t)))
			return;
		wanted = false;
	}
	for (;;) {
		u64 state = read_state(t);
		struct frame *top = &t->frames[depth_of(state)];
		if (unlikely(is_over(t, new, top))) {
			pop(thread, state, TAG_UNWIND);
			continue;
		}
		new->recorded = top->level < settings.depth && wanted;
		new->level = top->level + new->recorded;
		if (likely(depth_of(state) + 1 < t->capacity && top == &t->frames[depth_of(state)])) {
			top[1] = *new;
			if (likely(push(thread, state, new, new->slot >= top->slot && new->site == top->site)))
				return;
		} else if (!grow_frames(t)) {
			count_lost(&t->out, 2 * new->recorded);
			return;
		}
	}
}

// Ends the calls from one depth up to another with a tag. Those above were unwound.
INLINE void leave(struct thread *t, u32 outermost, u32 innermost, u8 tag)
{
	for (u64 state; outermost && depth_of(state = read_state(&t->calls)) >= outermost;)
		pop(t, state, depth_of(state) <= innermost ? tag : TAG_UNWIND);
}

// Each hook first tries the usual case, which calls nothing and so saves few registers.
// If that fails it has changed nothing, and the hook starts over.

INLINE struct thread *usual_thread(void)
{
	struct thread *t = known_thread();
	return t && t->calls.begun && !kept.timeless && settings.counter && !(settings.under | settings.sites) ? t : NULL;
}

INLINE bool usual_enter(struct thread *thread, struct frame new)
{
	struct calls *t = &thread->calls;
	u64 state = read_state(t);
	struct frame *top = &t->frames[depth_of(state)];
	new.recorded = true, new.level = top->level + 1;
	if (unlikely(new.slot >= top->slot || new.sp < t->floor || new.level > settings.depth || count_of(state) == t->stop ||
		     depth_of(state) + 1 >= t->capacity || top != &t->frames[depth_of(state)]))
		return false;
	u64 time = next_time(thread);
	top[1] = new;
	return time - t->time <= ENTRY_TIME_MASK && append_at(t, &state, entry_word(new.function, time), 1, time);
}

// Ends the innermost call, if it is the one that has returned.
INLINE bool usual_exit(struct thread *thread, bool is_it(const struct frame *, const u64 *, u32), const u64 *word, u32 cookie)
{
	struct calls *t = &thread->calls;
	u64 state = read_state(t);
	const struct frame *top = &t->frames[depth_of(state)];
	if (unlikely(!top->recorded || count_of(state) == t->stop || !is_it(top, word, cookie)))
		return false;
	u64 time = next_time(thread);
	return append_at(t, &state, time << 8 | TAG_EXIT, -1, time);
}

// The cookie is the distance from the function's start.
INLINE struct frame patched_frame(const u64 *word, u32 cookie)
{
	u64 slot = caller_sp(word) - 8;
	return (struct frame){ .function = word[PC] - cookie, .site = return_address(word), .sp = slot, .slot = slot, .patched = true };
}

APART void any_enter(const u64 *word, u32 cookie)
{
	struct thread *t = recording_thread();
	if (!t)
		return;
	struct frame new = patched_frame(word, cookie);
	enter(t, &new, true);
}

void enter_hook(const u64 *word, u32 cookie)
{
	struct thread *t = usual_thread();
	if (!t || !usual_enter(t, patched_frame(word, cookie)))
		any_enter(word, cookie);
}

APART void any_exit(const u64 *word, u32 cookie)
{
	struct thread *t = recording_thread();
	if (unlikely(!t))
		return;
	u64 slot = caller_sp(word) - 8, site = return_address(word);
	struct frame *frames = t->calls.frames;
	u32 innermost = depth_of(read_state(&t->calls));
	while (innermost && (frames[innermost].slot != slot || frames[innermost].site != site || !frames[innermost].patched))
		innermost--;
	if (unlikely(cookie == EXIT_HANDING)) {
		frames[innermost].handing = innermost;
		return;
	}
	u32 outermost = innermost;
	while (outermost && unlikely(frames[outermost - 1].handing) && frames[outermost - 1].slot == slot)
		outermost--;
	leave(t, outermost, innermost, cookie == EXIT_RETURN ? TAG_EXIT : TAG_LEFT);
}

INLINE bool returns_alone(const struct frame *top, const u64 *word, u32 cookie)
{
	return cookie == EXIT_RETURN && top->patched && top->slot == caller_sp(word) - 8 && top->site == return_address(word) && !top[-1].handing;
}

void exit_hook(const u64 *word, u32 cookie)
{
	struct thread *t = usual_thread();
	if (!t || !usual_exit(t, returns_alone, word, cookie))
		any_exit(word, cookie);
}

// The cookie says that the registers are those before the call, not at its target. The slot is 0 until it has been found.
INLINE struct frame instrumented_frame(const u64 *word, u32 before)
{
	u64 pc = before ? word[PC] : return_address(word), sp = before ? word[SP] : caller_sp(word), reach = __atomic_load_n(reach_of(pc), __ATOMIC_RELAXED);
	return (struct frame){ .function = word[ARG0], .site = word[ARG1], .pc = pc, .sp = sp, .slot = reach >> 16 == pc ? sp + 8 * (u16)reach : 0 };
}

INLINE u64 verdict_on(u64 function) { return settings.filter ? load(*verdict_of(function)) : function << 1 | 1; }

APART void any_instrumented_enter(const u64 *word, u32 before)
{
	struct thread *t = recording_thread();
	if (!t)
		return;
	struct frame new = instrumented_frame(word, before);
	u64 verdict = verdict_on(new.function);
	new.slot = new.slot ?: find_slot(&new);
	enter(t, &new, verdict >> 1 == new.function ? verdict & 1 : judge(new.function));
}

void instrumented_enter_hook(const u64 *word, u32 before)
{
	struct thread *t = usual_thread();
	struct frame new = instrumented_frame(word, before);
	if (!t || !new.slot || verdict_on(new.function) != (new.function << 1 | 1) || !usual_enter(t, new))
		any_instrumented_enter(word, before);
}

// Returns the depth of the call that is returning, or 0 if it is not open.
static u32 find_open(const struct calls *t, u32 depth, u64 function, u64 sp)
{
	const struct frame *frames = t->frames;
	if (depth + 1 == t->capacity && sp < frames[depth].sp) // It found no room.
		return 0;
	u32 innermost = 0;
	for (; depth && !(innermost && frames[depth].sp > sp); depth--) {
		if (frames[depth].function != function)
			continue;
		if (frames[depth].sp <= sp && sp <= frames[depth].slot)
			return depth;
		innermost = innermost ? innermost : depth;
	}
	return innermost;
}

// A function may jump to its hook as its last act, with its frame gone.
INLINE u64 exit_sp(const u64 *word, u32 before) { return before ? word[SP] : caller_sp(word) - (return_address(word) == word[ARG1] ? 8 : 0); }

APART void any_instrumented_exit(const u64 *word, u32 before)
{
	struct thread *t = recording_thread();
	if (!t)
		return;
	u32 depth = find_open(&t->calls, depth_of(read_state(&t->calls)), word[ARG0], exit_sp(word, before));
	leave(t, depth, depth, TAG_EXIT);
}

INLINE bool is_exiting(const struct frame *top, const u64 *word, u32 before)
{
	return top->function == word[ARG0] && top->sp <= exit_sp(word, before) && exit_sp(word, before) <= top->slot;
}

void instrumented_exit_hook(const u64 *word, u32 before)
{
	struct thread *t = usual_thread();
	if (!t || !usual_exit(t, is_exiting, word, before))
		any_instrumented_exit(word, before);
}
