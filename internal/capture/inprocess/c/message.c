// Notices and requests to sonde.
#include "runtime.h"

enum { NAP = 50, PATIENCE = 1000 }; // milliseconds

static void ring(void)
{
	increase(shared.control.bell, 1);
	if (load(shared.control.sleeping))
		sys(futex, &shared.control.bell, FUTEX_WAKE, 1);
}

struct message *new_message(const struct thread *t, u32 kind)
{
	if (!is_open() || kept.ignored)
		return NULL;
	long index = t ? take_bit(shared.control.message_taken, MESSAGES) : -1;
	if (index < 0) {
		increase(shared.control.unheard, 1);
		return NULL;
	}
	struct message *m = &shared.message[index];
	m->kind = kind, m->life = kept.life, m->version = kept.version, m->pid = t->outer_pid, m->tid = t->outer_tid, m->answer = 0;
	sys(prctl, PR_GET_NAME, m->name);
	return m;
}

void free_message(struct message *m)
{
	store(m->state, 0);
	clear_bit(shared.control.message_taken, m - shared.message);
}

// Sonde looks for notices often enough, unless they pile up.
void post_notice(struct message *m)
{
	m->time = kept.timeless ? 0 : now();
	store(m->state, STATE_NOTICE);
	if (m - shared.message >= MESSAGES / 8)
		ring();
}

void notify(u32 kind, u64 a, u64 b, u64 c)
{
	struct message *m = new_message(current_thread(), kind);
	if (m) {
		m->args[0] = a, m->args[1] = b, m->args[2] = c;
		post_notice(m);
	}
}

// A sonde that is stopped gets a second, unless it has begun to change the process.
bool await_answer(struct message *m, u32 state)
{
	const volatile u32 *pulse = &settings.pulse;
	u32 seen = *pulse, silence = load(shared.control.absent) == seen + 1 ? PATIENCE : 0;
	__atomic_store_n(&m->state, state, __ATOMIC_SEQ_CST);
	ring();
	for (u32 found; (found = load(m->state)) != STATE_ANSWERED;) {
		if (!is_open() || (found != state && found != STATE_BEGUN))
			return false;
		if (silence >= PATIENCE && exchange(m->state, state, 0)) {
			store(shared.control.absent, seen + 1);
			increase(shared.control.unheard, 1);
			return false;
		}
		long woken = await(&m->state, found, NAP);
		silence += woken == -ETIMEDOUT ? NAP : woken == -EPERM ? PATIENCE : 0;
		if (*pulse != seen && woken != -EPERM)
			seen = *pulse, silence = 0;
	}
	return true;
}

bool ask(struct message *m) { return await_answer(m, STATE_REQUEST); }

u64 request(u32 kind, u64 a, u64 b, u64 c)
{
	u64 mask = block_signals(), answer = NOT_SENT;
	struct message *m = new_message(current_thread(), kind);
	if (m) {
		m->args[0] = a, m->args[1] = b, m->args[2] = c;
		answer = ask(m) ? m->answer : 0;
		free_message(m);
	}
	restore_signals(mask);
	return answer;
}
