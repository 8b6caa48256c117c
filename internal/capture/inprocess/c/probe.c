// The hook of a probe. It interprets the steps of package lower, as the kernel's
// engine does in package bpfgen.
#include "totals.h"

struct cell { u64 value, bad; };

struct step {
	u16 kind, flags;
	u32 dst, a, b, c, n, next, other;
	u64 ak, bk;
};

struct piece { u64 address; u32 asked, got; u8 bytes[]; };

// What does not change during a hit, or seldom.
struct hit {
	const u64 *word;
	const struct site *site;
	struct thread *thread;
	struct recorder *recorder;
	u64 time; // 0 until it is needed
	struct key key;
};

#define cell(offset) (*(struct cell *)(scratch + (offset)))

// The scratch space starts with the cells. Room for the head of a record lies before its body.
enum { MARK = 0x736f6e6465, IDLE = 1 << 20, PREFETCH_WORDS = 128, LONGEST_STACK = 8 << 20 };

INLINE u64 time_of(struct hit *h) { return h->time ? h->time : (h->time = next_time(h->thread)); }

// Copies part of one page. The runtime itself stands on the page below the stack pointer.
INLINE bool read_page(const struct hit *h, u8 *into, u64 from, u64 size)
{
	u64 page = from & -PAGE, words = (size + 7) / 8;
	struct thread *t = h->thread;
	if (likely(from + 8 * words <= page + PAGE)) {
		if (page == ((h->word[SP] - 8) & -PAGE)) {
			for (u64 i = 0; i < words; i++)
				((unaligned *)into)[i] = ((const volatile unaligned *)from)[i];
			return true;
		}
		if (likely(t->rseq && copy_marked((u64 *)into, from, words, mark_of(page), page, t->rseq)))
			return true;
	} else if (t->rseq) { // The last word is read from the very end of the page.
		u64 last, whole = 8 * (words - 1);
		if ((!whole || copy_marked((u64 *)into, from, words - 1, mark_of(page), page, t->rseq))
			&& copy_marked(&last, page + PAGE - 8, 1, mark_of(page), page, t->rseq)) {
			*(unaligned *)(into + whole) = last >> 8 * ((from + whole) % 8);
			return true;
		}
	}
	return read_unmarked(t, into, from, size);
}

// Returns how many bytes it could copy. A string is read in stretches that grow.
static u64 read_pages(const struct hit *h, u8 *into, u64 from, u64 size, bool *ended)
{
	u64 got = 0;
	for (u64 n; got < size; got += n) {
		n = min(size - got, PAGE - (from + got) % PAGE);
		if (ended && h->thread->rseq && !kept.kernel_reads)
			n = min(n, 2 * got + 24);
		if (!read_page(h, into + got, from + got, n))
			break;
		for (u64 i = 0; ended && i < n; i += 8) {
			u64 zeros = zero_bytes(*(const unaligned *)(into + got + i)), at = i + __builtin_ctzl(zeros | 1ul << 63) / 8;
			if (zeros && at < n)
				return *ended = true, got + at + 1;
		}
	}
	return got;
}

struct text { const u8 *at; u32 size; };

// Returns the truth of a string test. more says that the string goes on beyond what was read.
static u64 test_string(u32 kind, struct text s, struct cell more, struct text t)
{
	u32 i = 0, j = 0, star = 0, resume = 0;
	for (;;) {
		if (kind == STEP_GLOB && j < t.size && t.at[j] == '*') {
			if (++j == t.size)
				return IS_TRUE;
			star = j, resume = i;
		} else if (i >= s.size) {
			return more.bad || more.value ? IS_UNKNOWN : (j == t.size) != (kind == STEP_LESS) ? IS_TRUE : IS_FALSE;
		} else if (j < t.size && (s.at[i] == t.at[j] || (kind == STEP_GLOB && t.at[j] == '?'))) {
			i++, j++;
		} else if (star) {
			j = star, i = ++resume;
		} else {
			return kind == STEP_LESS && j < t.size && s.at[i] < t.at[j] ? IS_TRUE : IS_FALSE;
		}
	}
}

INLINE bool emit(struct hit *h, u8 *scratch, u32 tag, u64 began, u32 end)
{
	const struct site *site = h->site;
	struct recorder *r = h->recorder;
	const u16 *stores = (const u16 *)(site + 1) + 2 * site->loads;
	const u64 *body = (const u64 *)(scratch + site->body_at), *word = h->word;
	u32 head = (site->flags & SITE_CALLS ? 5 : 3) + site->stores, words = head + end / 8, count = r->out.count;
	u64 time = time_of(h), idle = time - r->time;
	bool direct = (int)(r->stop - count - words) >= 0 && idle < IDLE;
	u64 *start = likely(direct) ? &r->out.chunk[count % CHUNK_WORDS] : (u64 *)body - head, *at = start + 3;
	r->time = time;
	start[0] = time << 8 | TAG_RECORD, start[1] = (u64)(words - 2) << 32 | tag, start[2] = h->word[PC];
	if (site->flags & SITE_CALLS)
		*at++ = began, *at++ = *(const volatile u64 *)&shared.control.gaps;
	for (const u16 *n = stores, *last = n + site->stores; n != last; n++)
		*at++ = word[*n];
	if (unlikely(!direct))
		return write_record(h->thread, r, start, words, idle < IDLE);
	__builtin_prefetch(start + PREFETCH_WORDS, 1);
	__builtin_prefetch(start + PREFETCH_WORDS + 8, 1);
	for (const u64 *last = at + end / 8; at != last;)
		*at++ = *body++;
	r->out.count = count + words;
	store(r->out.stream->count, count + words);
	return true;
}

static RARE void count(struct recorder *r, u32 counter)
{
	if (counter == COUNTER_LOST) {
		count_lost(&r->out, 1);
		r->out.losing = true, r->stop = r->out.count;
	} else if (counter == COUNTER_UNKNOWN) {
		increase(shared.control.unknown, 1);
	} else {
		increase(*(counter == COUNTER_GAPS ? &shared.control.gaps : &shared.control.missed), 1);
	}
}

INLINE void save(struct state *s, const struct cell *saved)
{
	s->saved[0] = saved[0].value, s->saved[1] = saved[1].value, s->bad = saved[0].bad | saved[1].bad << 1;
}

INLINE void restore(struct cell *saved, const struct state *s)
{
	saved[0] = (struct cell){ s->saved[0], s->bad & 1 }, saved[1] = (struct cell){ s->saved[1], s->bad >> 1 & 1 };
}

// Removes the parts of a call's state after the first. saved may be NULL.
static RARE void take_rest(const struct hit *h, struct cell *saved)
{
	for (u32 i = 2; i < h->site->saved; i += 2) {
		struct state *s = find_state(part_of(h->key, i));
		if (saved)
			restore(&saved[i], s ? s : &(const struct state){ .bad = 3 });
		if (s)
			remove_state(s);
	}
}

static RARE bool put_rest(const struct hit *h, const struct cell *saved)
{
	for (u32 i = 2; i < h->site->saved; i += 2) {
		struct state *s = add_state(part_of(h->key, i));
		if (!s)
			return false;
		save(s, &saved[i]);
	}
	return true;
}

// Another thread can change the name unseen, so it is asked for again after a while.
static u64 header_word(struct hit *h, u32 at)
{
	struct thread *t = h->thread;
	if (at == RECORD_TID)
		return (u64)t->outer_pid << 32 | t->outer_tid;
	if (time_of(h) - t->named > IDLE / 16) {
		sys(prctl, PR_GET_NAME, t->name);
		t->named = h->time;
	}
	if (t->name[0] != h->recorder->out.name[0] || t->name[1] != h->recorder->out.name[1])
		h->recorder->time = 0; // After a pause, a stream looks at the name.
	return t->name[at != RECORD_COMM];
}

// A goroutine's word of roots lies among the states, under a source that no program has.
INLINE struct key roots_key(const struct thread *t, u64 task) { return (struct key){ 1ul << 63, task ^ (u64)t->pid << 40, 0 }; }

INLINE u64 roots_of(const struct thread *t, u64 task)
{
	if (!settings.under || !task)
		return settings.under ? t->roots : 1;
	const struct state *s = find_state(roots_key(t, task));
	return s ? s->time : 0;
}

static bool set_roots(struct thread *t, u64 task, u64 word)
{
	if (!settings.under || !task)
		return t->roots = word, true;
	struct state *s = word ? add_state(roots_key(t, task)) : find_state(roots_key(t, task));
	if (s && !(s->time = word))
		remove_state(s);
	return s || !word;
}

#define BINARY(kind, result) \
	case kind: { \
		u64 x = a->value + s->ak, y = cell(s->b).value + s->bk; \
		cell(s->dst) = (struct cell){ (result), (a->bad | cell(s->b).bad) != 0 }; \
		break; \
	}
#define DIVISION(kind, result) \
	case kind: { \
		u64 x = a->value + s->ak, y = cell(s->b).value + s->bk; \
		cell(s->dst) = a->bad || cell(s->b).bad || !y ? unavailable : (struct cell){ (result), 0 }; \
		break; \
	}

#define ON_ROW(kind, action) \
	case kind: { \
		u64 *word = total_at(a->value + s->n), x = cell(s->b).value + s->bk; \
		if (likely(!a->bad && !cell(s->b).bad)) { \
			action; \
		} \
		break; \
	}

_Static_assert(STEP_KINDS == 54, "each kind that is not only for watches needs a case in run");

INLINE void run(struct hit *h, u8 *scratch)
{
	static const struct cell unavailable = { 0, 1 };
	const struct site *site = h->site;
	u64 began = 0;
	cell(CELL_END).value = 0;
	for (u32 next = load(site->first); next;) {
		const struct step *s = (const struct step *)(tables + next);
		const struct cell *a = &cell(s->a);
		next = s->next;
		switch (s->kind) {
		case STEP_SET:
			cell(s->dst) = (struct cell){ s->ak, s->n };
			break;
		case STEP_IF:
			if (a->bad || cell(s->b).bad || a->value + s->ak != cell(s->b).value + s->bk)
				next = s->other;
			break;
		case STEP_SELECT: {
			struct cell chosen = a->value + s->ak ? (struct cell){ cell(s->b).value + s->bk, cell(s->b).bad } : cell(s->c);
			cell(s->dst) = a->bad || chosen.bad ? unavailable : chosen;
			break;
		}
		case STEP_TRUTH:
			cell(s->dst) = (struct cell){ a->bad ? IS_UNKNOWN : a->value + s->ak ? IS_TRUE : IS_FALSE, 0 };
			break;
		case STEP_LOAD: {
			const struct piece *p = (const struct piece *)(scratch + site->body_at + a->value);
			cell(s->dst) = a->bad || p->got < s->c ? unavailable : (struct cell){ *(const unaligned *)(p->bytes + s->n) & s->bk, 0 };
			break;
		}
		case STEP_READ:
			if (s->flags & READ_ONCE && cell(s->dst).bad != PENDING)
				break;
			__attribute__((fallthrough));
		case STEP_PAGES: {
			u64 end = cell(CELL_END).value;
			struct piece *p = (struct piece *)(scratch + site->body_at + end);
			u64 size = min(cell(s->b).value + s->bk, s->n), from = size ? a->value + s->ak : 0, got = 0;
			bool ended = false, read = !cell(s->b).bad && (!size || (!a->bad && from >= NULL_PAGE));
			if (likely(read && size)) {
				if (s->kind == STEP_READ && from % PAGE + size <= PAGE)
					read = read_page(h, p->bytes, from, got = size);
				else
					got = read_pages(h, p->bytes, from, size, s->flags & READ_TERMINATED && s->kind == STEP_PAGES ? &ended : NULL),
					read = s->kind == STEP_PAGES ? got : got == size;
			}
			cell(CELL_ENDED).value = ended;
			if (unlikely(!read)) {
				cell(s->dst).bad = 1;
				break;
			}
			p->address = from, p->asked = size | (s->flags & (READ_TERMINATED | READ_STACK)) << ASKED_BITS, p->got = got;
			cell(CELL_GOT).value = got - ended, cell(s->dst) = (struct cell){ end, 0 };
			if (!(s->flags & READ_DISCARD))
				cell(CELL_END).value = end + ((sizeof *p + got + 7) & -8);
			break;
		}
		case STEP_NOTE: {
			u64 *piece = (u64 *)(scratch + site->body_at + cell(CELL_END).value);
			if (a->bad || cell(s->b).bad || cell(s->c).bad)
				break;
			piece[0] = a->value + s->ak, piece[1] = (u64)NOTE_SIZE << 32 | PIECE_NOTED << ASKED_BITS | NOTE_SIZE;
			piece[2] = cell(s->b).value + s->bk, piece[3] = cell(s->c).value;
			cell(CELL_END).value += sizeof(struct piece) + NOTE_SIZE;
			break;
		}
		case STEP_HEADER:
			cell(s->dst) = (struct cell){ header_word(h, s->n), 0 };
			break;
		case STEP_EQUAL:
		case STEP_LESS:
		case STEP_GLOB: {
			struct text string = { scratch + site->body_at + a->value + sizeof(struct piece), cell(s->b).value };
			u64 truth = a->bad || cell(s->b).bad ? IS_UNKNOWN : test_string(s->kind, string, cell(s->c), (struct text){ tables + s->ak, s->n });
			cell(s->dst) = (struct cell){ truth, 0 };
			break;
		}
		case STEP_KEY: {
			u64 task = a->value + s->ak;
			if (a->bad || cell(s->b).bad)
				next = s->other;
			// A child of vfork has the same table, but not its parent's calls.
			task = (task ? task : h->thread->tid | 1ul << 63) ^ (u64)h->thread->pid << 40;
			h->key = (struct key){ (u64)site->program << 32 | s->n, task, cell(s->b).value + s->bk };
			break;
		}
		case STEP_PUT: {
			struct state *state = a->bad ? NULL : add_state(h->key);
			const struct cell *saved = &cell(site->saved_at);
			if (state)
				state->time = time_of(h), state->caller = a->value + s->ak;
			if (state && site->saved)
				save(state, saved);
			if (!state || (site->saved > 2 && !put_rest(h, saved)))
				next = s->other;
			break;
		}
		case STEP_TAKE: {
			struct state *state = a->bad ? NULL : find_state(h->key);
			u64 caller = a->value + s->ak;
			if (!state || (state->caller != caller && caller % PAGE)) {
				next = s->other;
				break;
			}
			cell(CELL_BEGAN).value = began = state->time;
			if (site->saved)
				restore(&cell(site->saved_at), state);
			if (site->saved > 2)
				take_rest(h, &cell(site->saved_at));
			remove_state(state);
			break;
		}
		case STEP_PEEK: {
			const struct state *state = find_state(h->key);
			cell(s->dst) = (struct cell){ state ? state->time : 0, 0 };
			break;
		}
		case STEP_DELETE: {
			if (s->flags & DELETE_UNWOUND && !a->bad)
				remove_unwound(h->key, a->value + s->ak);
			struct state *state = find_state(h->key);
			if (state && site->saved > 2)
				take_rest(h, NULL);
			if (state)
				remove_state(state);
			else
				next = s->other;
			break;
		}
		case STEP_SAVE:
			(&cell(site->saved_at))[s->n] = (struct cell){ a->value + s->ak, a->bad != 0 };
			break;
		case STEP_RESTORE:
			cell(s->dst) = (&cell(site->saved_at))[s->n];
			break;
		case STEP_ROOTS:
			cell(s->dst) = a->bad ? unavailable : (struct cell){ roots_of(h->thread, a->value + s->ak), 0 };
			break;
		case STEP_SET_ROOTS:
			if (a->bad || cell(s->b).bad || !set_roots(h->thread, a->value + s->ak, cell(s->b).value + s->bk))
				next = s->other;
			break;
		case STEP_EMIT:
			if (!emit(h, scratch, s->n, began, cell(CELL_END).value))
				next = s->other;
			break;
		case STEP_COUNT:
			count(h->recorder, s->n);
			break;
		case STEP_FOLD: {
			u64 x = cell(s->b).value + s->bk;
			if (unlikely(cell(s->b).bad))
				x = FOLD_UNAVAILABLE, next = s->other;
			else if (s->n)
				x = bucket_of(x, s->n, s->flags & SIGNED);
			cell(s->dst) = (struct cell){ fold(a->value + s->ak, x), 0 };
			break;
		}
		case STEP_FOLD_TEXT: {
			const struct piece *p = (const struct piece *)(scratch + site->body_at + a->value);
			if (a->bad)
				next = s->other;
			else
				cell(s->dst).value = fold_text(cell(s->dst).value, p->bytes, p->got);
			break;
		}
		case STEP_ROW: {
			u64 key = fold(a->value + s->ak, s->flags & PER_THREAD ? h->thread->outer_tid % SHARDS : 0);
			u64 row = row_of(key, cell(s->b).value + s->bk, s->n, s->flags & IN_SPARE);
			cell(s->dst) = (struct cell){ row, 0 };
			if (unlikely(!row))
				next = s->other;
			break;
		}
		ON_ROW(STEP_ABOVE, if ((long)load(*word) < (long)x) next = s->other)
		ON_ROW(STEP_BUMP, increase(*word, x))
		ON_ROW(STEP_SUM, add_wide(word, x, s->flags & SIGNED))
		ON_ROW(STEP_RANGE, raise_to(word, x); raise_to(word + 1, ~x))
		case STEP_OPEN:
			cell(s->dst).bad = !open_ledger(a->value + s->ak, &cell(s->dst).value);
			break;
		case STEP_CLOSE: {
			struct cell mark = cell(s->b), time = cell(s->c);
			cell(s->dst) = mark.bad ? unavailable : (struct cell){ close_ledger(a->value + s->ak, mark.value, time.value, !time.bad), time.bad };
			break;
		}
		BINARY(STEP_ADD, x + y)
		BINARY(STEP_SUB, x - y)
		BINARY(STEP_MUL, x * y)
		DIVISION(STEP_DIV_U, x / y)
		DIVISION(STEP_DIV_S, y == -1ul ? -x : (u64)((long)x / (long)y))
		DIVISION(STEP_MOD_U, x % y)
		BINARY(STEP_AND, x & y)
		BINARY(STEP_OR, x | y)
		BINARY(STEP_XOR, x ^ y)
		BINARY(STEP_SHL, x << (y & 63))
		BINARY(STEP_SHR_U, x >> (y & 63))
		BINARY(STEP_SHR_S, (long)x >> (y & 63))
		BINARY(STEP_EQ, x == y)
		BINARY(STEP_NE, x != y)
		BINARY(STEP_LT_U, x < y)
		BINARY(STEP_LT_S, (long)x < (long)y)
		BINARY(STEP_LE_U, x <= y)
		BINARY(STEP_LE_S, (long)x <= (long)y)
		BINARY(STEP_MIN, x < y ? x : y)
		BINARY(STEP_MAX, x > y ? x : y)
		default:
			__builtin_unreachable();
		}
	}
}

// Reports whether a handler has jumped out of the hit that left its mark at busy.
static bool is_abandoned(const struct thread *t, const volatile u64 *busy, u64 sp)
{
	u64 mark = MARK;
	if (kernel_copy(t, &mark, (u64)busy, sizeof mark) && mark != MARK)
		return true;
	struct { u64 start; int flags; u64 size; } stack;
	return sp - (u64)busy < PAGE && sys(sigaltstack, 0, &stack) == 0 && !(stack.flags & SS_ONSTACK);
}

// Returns a recorder that is free and has enough scratch space, or NULL.
static RARE struct recorder *prepare(struct thread *t, const struct site *site, u64 sp)
{
	enum { MAX_NESTING = 16 };
	u64 mask = block_signals();
	struct recorder *r = &t->recorder;
	for (int n = 0; r && r->busy && !is_abandoned(t, r->busy, sp); n++)
		r = r->inner || n == MAX_NESTING ? r->inner : (r->inner = allocate(sizeof *r));
	if (r)
		finish_commit(r);
	if (r && r->scratch_size < site->scratch) {
		u32 size = r->scratch_size + site->scratch;
		u8 *scratch = allocate(size);
		if (scratch)
			r->scratch = scratch, r->scratch_size = size;
		else
			r = NULL;
	}
	restore_signals(mask);
	return r;
}

// The C libraries put the thread pointer of any thread but the first just above its stack.
// It returns the words, which move to the scratch space if they need room for vectors.
static RARE const u64 *fill_rare(struct thread *t, const struct site *site, u64 *word, u8 *scratch)
{
	u32 flags = site->flags;
	if (flags & SITE_FLAGS)
		word[WORD_FLAGS] = flags_of(word);
	if (flags & SITE_THREAD) {
		u64 pointer = thread_pointer(), room = min(pointer - word[SP], kept.first_stack - word[SP]);
		cell(CELL_TID).value = t->outer_tid, cell(CELL_THREAD_POINTER).value = word[WORD_THREAD_POINTER] = pointer;
		cell(CELL_STACK_ROOM).value = room <= LONGEST_STACK ? room : FOREIGN_STACK;
	}
	if (!(flags & SITE_VECTORS))
		return word;
	u64 *all = (u64 *)(scratch + site->scratch) - WORDS;
	save_vectors(all + WORD_VECTORS);
	return memcpy(all, word, 8 * (WORD_THREAD_POINTER + 1));
}

static RARE void miss(void)
{
	if (kept.ignored)
		return;
	increase(shared.control.strays, 1);
	increase(shared.control.missed, 1);
}

void probe_hook(u64 *word, u32 cookie);

// Times one hit for all since the last. Reading the clock costs about what the trampoline does.
static RARE void time_hit(struct thread *t, u64 *word, u32 cookie)
{
	enum { MEAN_STRIDE = 256, LONGEST = 5000 };
	struct spent *spent = &shared.spent[((const struct site *)(tables + cookie))->spent];
	u64 start = now(), hits = t->stride + 1;
	t->countdown = t->stride = MEAN_STRIDE / 2 + (fold(start, 0) % MEAN_STRIDE); // No loop keeps step with it.
	start = now();
	probe_hook(word, cookie);
	u64 time = min(now() - start, LONGEST);
	increase(spent->hits, hits), increase(spent->time, hits * time);
}

void probe_hook(u64 *word, u32 cookie)
{
	const struct site *site = (const struct site *)(tables + cookie);
	if (unlikely(!load(site->first) && !(site->flags & SITE_RESOLVER)))
		return;
	struct thread *t = current_thread();
	if (unlikely(!t || kept.timeless))
		return miss();
	if (unlikely(!t->life))
		return;
	if (unlikely(site->flags & SITE_RESOLVER))
		return (void)request(REQUEST_RESOLVED, cookie, word[PC], word[RESULT]);
	if (unlikely(--t->countdown < 0))
		return time_hit(t, word, cookie);
	struct recorder *r = &t->recorder;
	if (unlikely(r->busy || r->scratch_size < site->scratch) && !(r = prepare(t, site, (u64)word)))
		return miss();
	volatile u64 mark = MARK;
	r->busy = &mark;
	signal_fence();

	struct hit h;
	h.word = word, h.site = site, h.thread = t, h.recorder = r, h.time = 0;
	u8 *scratch = r->scratch;
	if (unlikely(site->flags & ~SITE_CALLS)) {
		h.word = fill_rare(t, site, word, scratch);
		if (site->flags & SITE_TIME)
			cell(CELL_TIME).value = time_of(&h);
	}
	for (const u16 *n = (const u16 *)(site + 1), *last = n + 2 * site->loads; n != last; n += 2)
		cell(n[1]).value = h.word[n[0]];
	run(&h, scratch);

	signal_fence();
	r->busy = NULL;
}
