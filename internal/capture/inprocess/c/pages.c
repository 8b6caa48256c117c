// The page map, which lets a hit read memory without the kernel and without a fault.
//
// A page gets a mark when the kernel has read it for the runtime, unless it lies
// in an unsafe range or a system call has changed any mapping meanwhile. A hit
// tests the mark and loads in one restartable sequence. A call that could make
// the page fault first clears its mark, and restarts all sequences.
#include "runtime.h"

enum { MEMBARRIER_RSEQ = 1 << 7, MEMBARRIER_REGISTER_RSEQ = 1 << 8, RSEQ_UNREGISTER = 1 };

// Registering takes milliseconds once a process has several threads.
void start_page_map(void)
{
	kept.section[1] = (u64)copy_start, kept.section[2] = copy_end - copy_start, kept.section[3] = (u64)copy_abort;
	kept.kernel_reads = sys(membarrier, MEMBARRIER_REGISTER_RSEQ) != 0;
	add_unsafe((u64)region, REGION_SIZE);
}

// A reader may still rely on a mark that is gone, until the next barrier.
static void replace_mark(u64 *mark, u64 new)
{
	increase(wiped.removing, 1);
	__atomic_store_n(mark, new, __ATOMIC_SEQ_CST);
	increase(wiped.removed, 1);
}

void begin_change(u64 start, u64 size)
{
	increase(wiped.changing, 1);
	increase(wiped.changes, 1);
	if (settings.omit & OMIT_FORGETTING)
		return;
	start &= UNTAGGED, size = whole_pages(size);
	u64 first = start & -PAGE, pages = size / PAGE + 2;
	for (u64 i = 0; load(wiped.removing) && i < min(pages, MARKS); i++) {
		u64 *mark = pages < MARKS ? mark_of(first + i * PAGE) : &wiped.marks[i];
		u64 page = __atomic_load_n(mark, __ATOMIC_SEQ_CST) & -PAGE;
		if (page && page >= first && (page < start || page - start < size))
			replace_mark(mark, 0);
	}
	u32 removed = load(wiped.removed);
	if (load(wiped.removing) != load(wiped.settled) && sys(membarrier, MEMBARRIER_RSEQ) == 0)
		store(wiped.settled, removed);
}

void end_change(void)
{
	increase(wiped.changes, 1);
	increase(wiped.changing, -1);
}

void stop_page_map(void)
{
	store(kept.kernel_reads, true);
	begin_change(0, -PAGE);
	end_change();
}

// The three functions on unsafe ranges are called during a change. A range may be too large.

void add_unsafe(u64 start, u64 size)
{
	size = whole_pages(size);
	if (is_unsafe(start, 1))
		for (u32 i = 0; i < load(kept.unsafe_count); i++)
			if (kept.unsafe[i].start <= start && start + size <= kept.unsafe[i].end)
				return;
	for (u32 i = 0; i < length_of(kept.unsafe); i++) {
		if (!exchange(kept.unsafe[i].end, 0, 1))
			continue;
		kept.unsafe[i].start = start;
		store(kept.unsafe[i].end, start + size);
		for (u32 count; (count = load(kept.unsafe_count)) <= i;)
			exchange(kept.unsafe_count, count, i + 1);
		return;
	}
	stop_page_map();
}

void remove_unsafe(u64 start, u64 size)
{
	u64 end = whole_pages(start + size);
	for (u32 i = 0; i < load(kept.unsafe_count); i++) {
		struct range *r = &kept.unsafe[i];
		u64 to = load(r->end), from = r->start;
		if (start <= from && from < to && from < end)
			to <= end ? exchange(r->end, to, 0) : exchange(r->start, from, end);
		else if (from < start && start < to && to <= end)
			exchange(r->end, to, start);
	}
}

bool is_unsafe(u64 start, u64 size)
{
	for (u32 i = 0; i < load(kept.unsafe_count); i++)
		if (start < kept.unsafe[i].end && kept.unsafe[i].start < start + size)
			return !(settings.omit & OMIT_FILES);
	return false;
}

// A thread can have only one area, so the program's own takes the place of this one.
void give_up_rseq(struct thread *t)
{
	struct rseq *had = t->rseq;
	t->rseq = NULL, t->rseq_tried = true;
	if (had == &t->own_rseq)
		sys(rseq, had, sizeof *had, RSEQ_UNREGISTER, RSEQ_SIGNATURE);
}

static void register_rseq(struct thread *t)
{
	u64 mask = block_signals();
	if (!t->rseq_tried) {
		t->rseq_tried = true, t->own_rseq = (struct rseq){ .cpu = -1 };
		if (sys(rseq, &t->own_rseq, sizeof t->own_rseq, 0, RSEQ_SIGNATURE) == 0)
			t->rseq = &t->own_rseq;
	}
	restore_signals(mask);
}

RARE bool read_unmarked(struct thread *t, u8 *into, u64 from, u64 size)
{
	u64 page = from & -PAGE, *mark = mark_of(page);
	u32 changes = load(wiped.changes);
	bool quiet = !load(wiped.changing);
	if (!kernel_copy(t, into, from, size))
		return false;
	if (!quiet || page >> 52 || load(kept.kernel_reads) || load(*mark) == page || is_unsafe(page, PAGE))
		return true;
	if (!t->rseq_tried)
		register_rseq(t);
	// No reader takes this for a mark, but a change that begins from now on clears it.
	u64 pending = page | (changes % (PAGE - 1) + 1);
	replace_mark(mark, pending);
	if (__atomic_load_n(&wiped.changes, __ATOMIC_SEQ_CST) == changes)
		exchange(*mark, pending, page);
	return true;
}
