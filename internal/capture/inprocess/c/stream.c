// Takes streams and chunks from the shared pool, and writes to them.
#include "runtime.h"

// How long a thread waits for sonde to free a stretch of chunks, in milliseconds.
// A reader that is slower than that is held up by its output, and events are lost instead.
enum { PATIENCE = 250, NAP = 10 };

static long take_chunk(void)
{
	struct control *c = &shared.control;
	for (u32 waited = 0;;) {
		u32 freed = load(c->freed);
		long chunk = take_bit(c->chunk_taken, CHUNKS);
		if (chunk % STRETCH == STRETCH - 1) {
			increase(c->filled, 1);
			sys(futex, &c->filled, FUTEX_WAKE, 1);
		}
		if (chunk >= 0 || load(c->impatient) || !is_open())
			return chunk;
		long woken = await(&c->freed, freed, NAP);
		waited += woken == -ETIMEDOUT ? NAP : woken == -EPERM ? PATIENCE : 0;
		if (waited >= PATIENCE)
			store(c->impatient, 1);
	}
}

bool open_stream(struct writer *w, const struct thread *t)
{
	long chunk = t->outer_tid ? take_chunk() : -1;
	if (chunk < 0)
		return false;
	long index = take_bit(shared.control.stream_taken, STREAMS);
	if (index < 0) {
		clear_bit(shared.control.chunk_taken, chunk);
		return false;
	}
	struct stream *s = &shared.stream[index];
	s->count = s->keep = s->ended = 0, s->lost = 0, s->first = chunk, s->pid = t->outer_pid, s->tid = t->outer_tid, s->life = t->life;
	store(s->ready, 1);
	w->chunk = shared.pool[chunk], w->count = 0, w->stream = s;
	return true;
}

void end_stream(struct writer *w)
{
	if (w->stream)
		store(w->stream->ended, 1);
	w->stream = NULL;
}

void count_lost(struct writer *w, u64 events) { increase(*(w->stream ? &w->stream->lost : &shared.control.strays), events); }

// Makes sure that the next word is not a chunk's last.
bool next_chunk(struct writer *w)
{
	if (w->count % CHUNK_WORDS != CHUNK_WORDS - 1)
		return true;
	long chunk = take_chunk();
	if (chunk < 0)
		return false;
	w->chunk[CHUNK_WORDS - 1] = chunk;
	w->chunk = shared.pool[chunk];
	w->count++;
	return true;
}

bool put(struct writer *w, u8 tag, u64 number)
{
	if (!next_chunk(w))
		return false;
	w->chunk[w->count++ % CHUNK_WORDS] = number << 8 | tag;
	return true;
}

RARE bool was_renamed(const struct writer *w)
{
	u64 name[2] = { w->name[0], w->name[1] };
	sys(prctl, PR_GET_NAME, name);
	return name[0] != w->name[0] || name[1] != w->name[1];
}

bool put_name(struct writer *w)
{
	u64 name[3] = { w->name[0], w->name[1] };
	sys(prctl, PR_GET_NAME, name);
	if (name[0] == w->name[0] && name[1] == w->name[1])
		return true;
	for (int i = 0; i < 3; i++)
		if (!put(w, TAG_NAME + 2 * i, *(const unaligned *)((const u8 *)name + 7 * i)))
			return false;
	w->name[0] = name[0], w->name[1] = name[1];
	return true;
}

static bool put_words(struct writer *w, const u64 *words, u32 count)
{
	while (count && next_chunk(w)) {
		u32 at = w->count % CHUNK_WORDS, n = min(count, CHUNK_WORDS - 1 - at);
		memcpy(&w->chunk[at], words, 8 * n);
		w->count += n, words += n, count -= n;
	}
	return !count;
}

// Gives back the chunks that a writer has taken since it was as before.
static void undo(struct writer *w, const struct writer *before)
{
	u64 index = before->chunk[CHUNK_WORDS - 1] % CHUNKS;
	for (u32 n = (w->count - (before->count & -CHUNK_WORDS)) / CHUNK_WORDS; n; n--) {
		u64 next = shared.pool[index][CHUNK_WORDS - 1] % CHUNKS;
		clear_bit(shared.control.chunk_taken, index);
		index = next;
	}
	*w = *before;
}

void finish_commit(struct recorder *r)
{
	signal_fence();
	if (r->committing)
		r->out = r->next, r->stop = r->next.count;
	signal_fence();
	r->committing = false;
}

// It works on a copy of the writer, so that a handler that never returns leaves the stream sound.
RARE bool write_record(struct thread *t, struct recorder *r, const u64 *words, u32 size, bool steady)
{
	enum { NAME_INTERVAL = 250000 }; // Only another thread can change it unseen.
	u32 freed = load(shared.control.freed);
	if (r->out.full && r->out.freed == freed)
		return false;
	bool written = r->out.stream || open_stream(&r->out, t);
	struct writer w = r->out;
	if (written) {
		bool named = steady && !w.losing && w.count >= CHUNK_WORDS && r->time - r->named < NAME_INTERVAL;
		r->named = named ? r->named : r->time;
		written = (named || put_name(&w)) && (!w.losing || put(&w, TAG_LOST, load(w.stream->lost))) && put_words(&w, words, size);
		if (!written)
			undo(&w, &r->out);
	}
	w.full = w.losing = !written, w.freed = freed;
	r->next = w;
	signal_fence();
	r->committing = true;
	finish_commit(r);
	if (written) {
		r->stop = stop_after(w.count);
		store(w.stream->count, w.count);
	}
	return written;
}
