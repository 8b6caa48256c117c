// The table of threads. Every thread is in it under its ID, which takes a system
// call to learn, and also under its thread pointer if no other thread has that.
#include "runtime.h"

enum { FREED = 1, MAX_PROBES = 256 };

static u64 id_key(u32 tid) { return (u64)tid << 2 | 3; }

static struct slot *slot_after(u64 key, u32 n) { return &wiped.slots[(first_slot(key) - wiped.slots + n) % length_of(wiped.slots)]; }

static struct slot *find_slot(u64 key)
{
	for (u32 n = 0; key && n < MAX_PROBES && slot_after(key, n)->key; n++)
		if (slot_after(key, n)->key == key)
			return slot_after(key, n);
	return NULL;
}

static struct slot *add_slot(u64 key, struct thread *t)
{
	for (u32 n = 0; key > FREED && n < MAX_PROBES; n++) {
		struct slot *s = slot_after(key, n);
		u64 old = load(s->key);
		if (old <= FREED && exchange(s->key, old, key)) {
			s->sole = s->owner = t;
			return s;
		}
	}
	return NULL;
}

static void remove_slot(struct slot *s)
{
	if (s) {
		s->sole = s->owner = NULL;
		store(s->key, FREED);
	}
}

// A pointer that other threads share stays in the table, so that none claims it.
static void forget_pointer(struct thread *t)
{
	if (t->by_pointer && !t->by_pointer->sole)
		t->by_pointer->owner = NULL;
	else
		remove_slot(t->by_pointer);
	t->by_pointer = NULL;
}

// Gives a thread its IDs, and tells sonde if it is the first of a new process.
static void identify(struct thread *t, u32 tid, u32 life, u32 parent)
{
	t->outer_tid = t->tid = tid, t->outer_pid = t->pid = sys(getpid, 0), t->life = life;
	struct message *m = kept.nested ? new_message(t, REQUEST_IDENTIFY) : NULL;
	if (m) {
		volatile u64 unique = increase(shared.control.serial, 1) ^ settings.token;
		m->args[0] = (u64)region, m->args[1] = (u64)&unique, m->args[2] = unique;
		u64 ids = ask(m) ? m->answer : 0;
		t->outer_pid = ids >> 32, t->outer_tid = ids;
		free_message(m);
	}
	if (parent && settings.children && (m = new_message(t, NOTICE_FORKED))) {
		m->life = life, m->args[0] = parent;
		post_notice(m);
	}
	if (kept.ignored || (parent && !settings.children))
		t->life = 0;
}

// Clears all but the memory that the thread has allocated.
static void reset(struct thread *t)
{
	for (struct recorder *r = &t->recorder; r; r = r->inner)
		r->busy = NULL, r->stop = 0, r->committing = false, r->out = (struct writer){};
	t->calls.begun = t->lent = t->borrowing = false, t->calls.out = (struct writer){};
	t->by_id = t->by_pointer = NULL, t->child = NULL, t->go_stack = NULL, t->named = 0;
}

static void begin_process(struct thread *t, u32 tid)
{
	u32 parent = kept.life;
	kept.life = increase(shared.control.serial, 1);
	kept.ignored |= !settings.children;
	identify(t, tid, kept.life, parent);
	store(wiped.born, 2);
}

static struct thread *claim(u32 tid, struct thread *sharer)
{
	long index = take_bit(wiped.thread_taken, THREADS);
	if (index < 0)
		return NULL;
	struct thread *t = &kept.threads[index];
	reset(t);
	t->rseq = NULL, t->rseq_tried = false, t->calls.state = t->roots = 0;
	if (!(t->by_id = add_slot(id_key(tid), t))) {
		clear_bit(wiped.thread_taken, index);
		return NULL;
	}
	if (exchange(wiped.born, 0, 1)) { // The runtime has not seen the fork.
		begin_process(t, tid);
	} else if (sharer && sharer->pid != sys(getpid, 0)) {
		identify(t, tid, increase(shared.control.serial, 1), kept.life);
		t->rseq_tried = true;
		inherit_calls(t, &sharer->calls);
		if ((t->borrowing = sharer->lent))
			sharer->child = t;
	} else {
		identify(t, tid, kept.life, 0);
	}
	return t;
}

RARE struct thread *find_thread(void)
{
	u64 pointer = thread_key();
	struct slot *by_pointer = find_slot(pointer);
	if (by_pointer && by_pointer->sole)
		return by_pointer->sole;
	long tid = sys(gettid, 0);
	if (failed(tid))
		return NULL;
	struct slot *by_id = find_slot(id_key(tid));
	if (by_id && (!pointer || by_pointer) && !by_id->owner->child)
		return by_id->owner;

	u64 mask = block_signals();
	by_pointer = find_slot(pointer), by_id = find_slot(id_key(tid));
	struct thread *t = by_id ? by_id->owner : claim(tid, by_pointer ? by_pointer->owner : NULL);
	if (t && t->child) { // It runs again, so its child has gone.
		release_thread(t->child);
		t->child = NULL, t->lent = false;
		if (t->by_pointer)
			t->by_pointer->sole = t;
	}
	if (t && !by_pointer) {
		forget_pointer(t);
		t->by_pointer = add_slot(pointer, t);
	}
	restore_signals(mask);
	return t;
}

// Prepares for a child that gets the same memory and thread pointer.
void share_pointer(struct thread *t, bool vfork)
{
	if (t->by_pointer) {
		t->lent = vfork && (t->lent || t->by_pointer->sole);
		t->by_pointer->sole = NULL;
	}
}

// The caller has blocked signals.
void release_thread(struct thread *t)
{
	if (!t->borrowing) { // Sonde may have taken back the streams of a process that is gone.
		for (struct recorder *r = &t->recorder; r; r = r->inner)
			end_stream(&r->out);
		end_stream(&t->calls.out);
	}
	if (t->go_stack)
		store(*t->go_stack, 0);
	forget_pointer(t);
	remove_slot(t->by_id);
	clear_bit(wiped.thread_taken, t - kept.threads);
}

// Makes the thread that has forked the first of the child. The caller has blocked signals.
void begin_child(struct thread *t)
{
	u32 index = t - kept.threads, tid = sys(gettid, 0);
	wiped.thread_taken[index / 64] = 1ul << index % 64;
	reset(t);
	t->by_id = add_slot(id_key(tid), t), t->by_pointer = add_slot(thread_key(), t);
	begin_process(t, tid);
}
