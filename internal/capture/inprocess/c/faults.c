// A fault in a moved instruction reaches the program's handler with the address that
// the instruction came from, so that the handler can name it and unwind from it.
// The kernel is given a thunk in the handler's place. Package patch has the rest.
#include "runtime.h"

#if defined(__x86_64__)

enum { SIGBUS = 7, SIGFPE = 8, SIGSEGV = 11, SA_RESTORER = 0x4000000, RESTORER_SIZE = 9, THUNK_SIZE = 16, JUMP = 0xe9 };

// The words of a signal frame: the return address, the ucontext, whose reserved words
// keep the way back, and the siginfo.
enum { RETURN = 0, CONTEXT_PC = 22, OLD_PLACE = 35, COPY, LENGTH, FAULT_ADDRESS = 41 };

struct action { u64 handler, flags, restorer, mask; };
struct moved_fault { int distance; u32 copy; };

bool is_fault_signal(u32 signal) { return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE; }

// A handler keeps its thunk for good, since a child of vfork shares this table but has its own handlers.
bool wrap_handler(u64 from, u64 into[4])
{
	struct action *a = (struct action *)into;
	if (!kernel_copy(current_thread(), a, from, sizeof *a) || a->handler < PAGE || !(a->flags & SA_RESTORER))
		return false;
	for (u32 i = 0; i < FAULT_THUNKS; i++)
		if (exchange(kept.handlers[i], 0, a->handler) || load(kept.handlers[i]) == a->handler)
			return a->handler = (u64)fault_thunks + i * THUNK_SIZE, true;
	return false;
}

void unwrap_handler(unaligned *action)
{
	u64 i = (*action - (u64)fault_thunks) / THUNK_SIZE;
	if (i < FAULT_THUNKS)
		*action = kept.handlers[i];
}

static const struct moved_fault *find_fault(const struct object *o, u64 offset)
{
	const struct moved_fault *table = (const struct moved_fault *)(o->area + o->faults);
	for (u32 low = 0, high = o->fault_count; low < high;) {
		u32 middle = (low + high) / 2;
		if (table[middle].copy >> 4 == offset)
			return &table[middle];
		if (table[middle].copy >> 4 < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

static bool has_shadow_stack(void)
{
	u64 pointer = 0;
	__asm__ volatile("rdsspq %0" : "+r"(pointer));
	return pointer;
}

// Reports whether package patch has put a jump after the restorer.
static bool leads_back(u64 restorer)
{
	const struct object *o = object_at(restorer);
	const u8 *jump = (const u8 *)restorer + RESTORER_SIZE;
	if (!o || *(const unaligned *)(restorer + 1) != 0x050f0000000fc0c7 || *jump != JUMP)
		return false;
	return (u64)jump + 5 + (int)*(const unaligned *)(jump + 1) - o->area < o->area_size;
}

// Returns the program's handler. Something other than the kernel may have called the thunk.
u64 fault_hook(u64 *frame, u64 *context, u32 thunk)
{
	for (const struct object *o = kept.objects; context == frame + 1 && o < kept.objects + load(kept.object_count); o++) {
		u64 pc = frame[CONTEXT_PC];
		const struct moved_fault *m = load(o->end) > 1 && pc - o->area < o->area_size ? find_fault(o, pc - o->area) : NULL;
		if (!m || has_shadow_stack() || !leads_back(frame[RETURN]))
			continue;
		frame[RETURN] += RESTORER_SIZE, frame[COPY] = pc, frame[LENGTH] = m->copy & 15;
		frame[CONTEXT_PC] = frame[OLD_PLACE] = (u64)m + m->distance;
		if (frame[FAULT_ADDRESS] == pc)
			frame[FAULT_ADDRESS] = frame[OLD_PLACE];
		break;
	}
	return kept.handlers[thunk];
}

// The handler has returned, to try the instruction again, to skip it, or to go elsewhere.
void handler_returns(u64 *context)
{
	u64 *frame = context - 1, skipped = frame[CONTEXT_PC] - frame[OLD_PLACE];
	if (skipped == 0 || skipped == frame[LENGTH])
		frame[CONTEXT_PC] = frame[COPY] + skipped;
}

#else

bool is_fault_signal(u32 signal) { return (void)signal, false; }
bool wrap_handler(u64 from, u64 into[4]) { return (void)from, (void)into, false; }
void unwrap_handler(unaligned *action) { (void)action; }
void handler_returns(u64 *context) { (void)context; }

#endif
