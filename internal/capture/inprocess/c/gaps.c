// The rare parts of recording a thread's calls: its start, a fork, a new chunk,
// a gap. They run with signals blocked.
#include "calls.h"

// Makes room for so many frames and one more. The old ones stay, since an
// interrupted hook may still write there.
static bool move_frames(struct calls *c, const struct frame *from, u32 used)
{
	struct frame *new = c->frames;
	if (c->capacity <= used) {
		u32 capacity = used < 64 ? 128 : used <= MAX_DEPTH / 4 ? 4 * used : MAX_DEPTH + 1;
		if (capacity <= used || !(new = allocate(capacity * sizeof *new)))
			return false;
		c->capacity = capacity;
	}
	if (new != from)
		memcpy(new, from, used * sizeof *new);
	c->frames = new, c->state = turned(c->state);
	return true;
}

RARE bool grow_frames(struct calls *c)
{
	if (depth_of(c->state) == MAX_DEPTH)
		return false;
	u64 mask = block_signals();
	bool grown = move_frames(c, c->frames, depth_of(c->state) + 1);
	restore_signals(mask);
	return grown;
}

// Tells the stream of the open calls that it does not show.
static bool resume(struct thread *t)
{
	struct calls *c = &t->calls;
	c->time = next_time(t);
	if (!put(&c->out, TAG_TIME, c->time) || !put(&c->out, TAG_LOST, load(c->out.stream->lost)) || !put(&c->out, TAG_KEEP, c->keep))
		return false;
	const struct frame *top = &c->frames[depth_of(c->state)], *f = top;
	while (f > c->frames && f->level > c->keep)
		f--;
	while (f++ < top) {
		if (!f->recorded)
			continue;
		if (settings.sites && (f->slot < f[-1].slot || f->site != f[-1].site) && !put(&c->out, TAG_SITE, f->site))
			return false;
		if (!put(&c->out, c->inheriting ? TAG_INHERIT : TAG_REOPEN, f->function))
			return false;
		c->keep++;
	}
	return true;
}

static void refill(struct thread *t)
{
	struct calls *c = &t->calls;
	struct writer *w = &c->out;
	w->count = count_of(c->state), w->freed = load(shared.control.freed);
	bool room = (w->stream || open_stream(w, t)) && put_name(w);
	if (!w->losing)
		c->keep = c->frames[depth_of(c->state)].level;
	w->losing = !room || (w->losing && !resume(t)) || !next_chunk(w);
	c->inheriting = false;

	c->stop = w->losing ? w->count : stop_after(w->count);
	c->state = (u64)w->count << 32 | (u32)turned(c->state);
	if (w->stream) {
		store(w->stream->count, w->count);
		store(w->stream->keep, w->losing ? c->keep + 1 : 0);
	}
}

RARE void make_room(struct thread *t)
{
	u64 mask = block_signals();
	refill(t);
	restore_signals(mask);
}

void inherit_calls(struct thread *t, const struct calls *parent)
{
	u32 depth = depth_of(parent->state);
	if (parent->begun && move_frames(&t->calls, parent->frames, depth + 1))
		t->calls.state = depth;
}

// The thread may have open calls already, from its parent.
RARE bool begin_calls(struct thread *t)
{
	static const struct frame outermost = { .sp = -1, .slot = -1 };
	if (t && !t->life)
		return false;
	u64 mask = block_signals();
	struct calls *c = t && !kept.timeless ? &t->calls : NULL;
	if (c && !c->begun && (depth_of(c->state) || move_frames(c, &outermost, 1))) {
		c->state = depth_of(c->state), c->floor = c->keep = 0, c->out.losing = c->inheriting = c->begun = true;
		refill(t);
	}
	restore_signals(mask);
	if (!c || !c->begun)
		increase(shared.control.strays, 1);
	return c && c->begun;
}

RARE bool judge(u64 function)
{
	const struct object *o = object_at(function);
	const u32 *flips = (const u32 *)(tables + (o ? o->verdicts : 0));
	u32 low = 0;
	for (u32 high = o ? o->verdict_count : 0; low < high;) {
		u32 middle = (low + high) / 2;
		if (flips[middle] <= function - o->start)
			low = middle + 1;
		else
			high = middle;
	}
	store(*verdict_of(function), function << 1 | !(low % 2));
	return !(low % 2);
}
