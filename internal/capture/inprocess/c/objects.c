// The loaded files. Sonde patches each while the thread that has mapped it waits.
#include "runtime.h"

static u64 map_area(const struct object *o)
{
	long area = sys(mmap, o->area, o->area_size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return failed(area) ? 0 : area;
}

static void remember(const struct object *o)
{
	for (u32 i = 0; i < MAX_OBJECTS; i++) {
		struct object *free = &kept.objects[i];
		if (!exchange(free->end, 0, 1))
			continue;
		free->start = o->start, free->area = o->area, free->area_size = o->area_size, free->data = o->data;
		free->verdicts = o->verdicts, free->verdict_count = o->verdict_count;
		free->faults = o->faults, free->fault_count = o->fault_count;
		store(free->end, o->end);
		for (u32 count; (count = load(kept.object_count)) <= i;)
			exchange(kept.object_count, count, i + 1);
		return;
	}
}

// Generated code may make system calls that no hook sees.
void code_made(void)
{
	if (!kept.trusted && !kept.kernel_reads)
		stop_page_map();
}

// A compiler at run time makes code again and again, and a copy comes early.
void check_copies(u64 start, u64 size, u64 target)
{
	enum { MAX_SEARCHES = 64 };
	if (target ? !kept.copied || !object_at(target) : kept.trusted || kept.searches >= MAX_SEARCHES)
		return;
	u64 answer = request(REQUEST_COPIED, start, size, target);
	kept.searches += !(answer & (ANSWER_OBJECT | NOT_SENT)), kept.copied |= !!(answer & ANSWER_OBJECT);
}

// Goes on until sonde is done with one mapping, and returns its last answer. The
// first answer has the mapping's range in the arguments.
static u64 negotiate(struct message *m)
{
	u64 area = 0, area_size = 0;
	for (bool answered = ask(m);; answered = ask(m)) {
		// Sonde may have died amid its writes. None of this code has run yet, so the
		// file's own pages can come back.
		if (area && (!answered || m->answer & ANSWER_RESTORE))
			sys(madvise, m->args[0], m->args[1], MADV_DONTNEED);
		if (!answered) {
			stop_page_map();
			return 0;
		}
		if (!(m->answer & ANSWER_AREA))
			break;
		if (area)
			sys(munmap, area, area_size);
		area_size = m->object.area_size, m->object.area = area = map_area(&m->object);
		m->kind = REQUEST_AREA;
	}
	if (area)
		add_unsafe(area, area_size); // It goes without a hook.
	if (m->answer & ANSWER_OBJECT) {
		remember(&m->object);
		increase(kept.version, 1);
	}
	kept.trusted |= !!(m->answer & ANSWER_TRUSTED);
	if (m->answer & ANSWER_UNWATCHED)
		stop_page_map();
	return m->answer;
}

void load_object(struct thread *t, u64 start, u64 size, u64 offset, u64 fd, u64 protection)
{
	struct message *m = new_message(t, REQUEST_MAPPED);
	if (!m) {
		stop_page_map();
		return;
	}
	m->args[0] = start, m->args[1] = size, m->args[2] = offset, m->args[3] = fd, m->args[4] = protection;
	if (!(negotiate(m) & ANSWER_OBJECT))
		code_made();
	free_message(m);
}

void data_mapped(u64 start, u64 size)
{
	for (struct object *o = kept.objects; o < kept.objects + load(kept.object_count); o++)
		if (o->data && o->data - start < size && load(o->end) > 1 && request(REQUEST_DATA, o->start, 0, 0) != NOT_SENT)
			o->data = 0;
}

// It is called before the range is unmapped, when no other object can have its
// addresses yet. Code that is unmapped without its data may be back in a moment, in huge pages.
void unload_objects(u64 start, u64 size)
{
	for (struct object *o = kept.objects; o < kept.objects + load(kept.object_count); o++) {
		u64 end = load(o->end);
		if (end <= 1 || o->start < start || end > whole_pages(start + size) || !exchange(o->end, end, 1))
			continue;
		u64 mask = block_signals();
		notify(NOTICE_UNLOADED, o->start, 0, 0);
		increase(kept.version, 1);
		if (o->area) {
			remove_unsafe(o->area, o->area_size);
			sys(munmap, o->area, o->area_size);
		}
		if (o->verdict_count)
			memset(kept.verdicts, 0, sizeof kept.verdicts);
		store(o->end, 0);
		restore_signals(mask);
	}
}

const struct object *object_at(u64 address)
{
	for (const struct object *o = kept.objects; o < kept.objects + load(kept.object_count); o++)
		if (address < load(o->end) && o->start <= address)
			return o;
	return NULL;
}

// The stub calls this before the program's first instruction.
void start(const struct startup *startup, u64 sp)
{
	u64 mask = block_signals();
	sys(madvise, &kept, SHARED_AT - KEPT_AT, MADV_NOHUGEPAGE);
	sys(madvise, &wiped, REGION_SIZE - WIPED_AT, MADV_DONTDUMP);
	sys(madvise, &wiped, SHARED_AT - WIPED_AT, MADV_WIPEONFORK);
	kept.life = startup->life, kept.nested = startup->nested, kept.first_stack = sp, wiped.born = 2;
	start_page_map();
	struct message *m = new_message(current_thread(), REQUEST_START);
	for (u64 done = 0, answer = ANSWER_MORE; m && answer & ANSWER_MORE; done++) {
		m->kind = REQUEST_START, m->version = kept.version, m->args[0] = (u64)region, m->args[1] = done;
		answer = negotiate(m);
		// The kernel keeps the executable from being truncated, but not the loader or the vDSO's data.
		if (done && answer & ANSWER_OBJECT)
			add_unsafe(m->object.start, m->object.end - m->object.start);
	}
	if (m)
		free_message(m);
	else
		stop_page_map();
	restore_signals(mask);
}
