// The hook before each system call that may change memory, threads or the program.
// It makes a call itself if it needs the result. It goes on after sonde has ended,
// since a hit may still be reading then.
#include "runtime.h"

enum {
	CLONE_VM = 0x100, CLONE_VFORK = 0x4000, CLONE_SETTLS = 0x80000, CLONE_NEWPID = 0x20000000,
	MREMAP_FIXED = 2, MADV_HWPOISON = 100, IPC_STAT = 2, RSEQ_UNREGISTER = 1,
	PR_SET_SECCOMP = 22, PR_SET_TSC = 26, PR_TSC_SIGSEGV = 2, PR_SET_SYSCALL_USER_DISPATCH = 59,
	PR_SET_TAGGED_ADDR_CTRL = 55, PR_MTE_TCF_MASK = 6,
	MCL_CURRENT = 1, MCL_FUTURE = 2, MCL_ONFAULT = 4,
};

// A system call of the program's.
struct call {
	union {
		u64 all[7];
		struct { u64 number, a, b, c, d, e, f; };
	};
	u64 *word;
	bool made;
};

static long make(struct call *c)
{
	c->made = true;
	return c->word[RESULT] = system_call(c->number, c->a, c->b, c->c, c->d, c->e, c->f);
}

static void on_mmap(struct call *c)
{
	bool anonymous = c->d & MAP_ANONYMOUS, private = !(c->d & MAP_SHARED), fixed = c->d & MAP_FIXED;
	bool unsafe = !anonymous || !private || c->d & MAP_HUGETLB;
	if (!unsafe && !fixed && !(c->c & PROT_EXEC))
		return;
	begin_change(c->a, fixed ? c->b : 0);
	long start = make(c);
	if (!failed(start) && unsafe)
		add_unsafe(start, c->d & MAP_HUGETLB ? c->b + (1 << 30) : c->b);
	end_change();
	if (failed(start))
		return;
	if (!anonymous && fixed)
		data_mapped(start, c->b);
	if (!(c->c & PROT_EXEC))
		return;
	u64 mask = block_signals();
	if (anonymous) {
		code_made();
		notify(NOTICE_CODE, start, c->b, c->c);
	} else {
		load_object(current_thread(), start, c->b, c->f, c->e, c->c | (u64)!private << 32);
	}
	restore_signals(mask);
}

static void on_exit(struct thread *t)
{
	block_signals(); // A handler's hit would put the thread back in the table.
	if (t && !t->borrowing) {
		give_up_rseq(t);
		release_thread(t);
	}
}

static void on_munmap(struct call *c)
{
	if (c->a != whole_pages(c->a) || !c->b || c->a + c->b < c->a)
		return;
	begin_change(c->a, c->b);
	bool unsafe = is_unsafe(c->a, c->b);
	if (unsafe) {
		unload_objects(c->a, c->b);
		remove_unsafe(c->a, c->b);
	}
	if (failed(make(c)) && unsafe)
		add_unsafe(c->a, c->b);
	end_change();
}

static void on_mprotect(struct call *c)
{
	if (c->c & PROT_EXEC && !object_at(c->a) && c->a < kept.first_stack - (1 << 20)) {
		code_made();
		check_copies(c->a, c->b, 0);
	} else if (c->c & PROT_EXEC) {
		check_copies(c->a, c->b, c->a);
	}
	bool keyed = c->number == SYS_pkey_mprotect && (int)c->d > 0;
	if (c->c & PROT_READ && !keyed)
		return;
	begin_change(c->a, c->c >> 24 ? -PAGE - c->a : c->b);
	make(c);
	if (keyed) // A thread may deny itself access with one instruction.
		add_unsafe(c->a, c->b);
	if (c->c >> 24) // The range grows to that of its mapping.
		stop_page_map();
	end_change();
}

static void on_mremap(struct call *c)
{
	if (c->d & MREMAP_FIXED)
		check_copies(c->a, c->b, c->e);
	begin_change(c->a, c->b);
	begin_change(c->e, c->d & MREMAP_FIXED ? c->c : 0);
	long start = make(c);
	if (!failed(start) && is_unsafe(c->a, c->b + 1))
		add_unsafe(start, c->c);
	end_change();
	end_change();
}

static void change(struct call *c, u64 start, u64 size)
{
	begin_change(start, size);
	make(c);
	end_change();
}

static void on_brk(struct call *c)
{
	u64 end = c->a ? system_call(SYS_brk, 0, 0, 0, 0, 0, 0) : 0;
	if (c->a < end)
		change(c, c->a, end - c->a + whole_pages(1));
}

static void on_shmat(struct call *c)
{
	u64 status[14];
	if (c->b || sys(shmctl, c->a, IPC_STAT, status))
		return stop_page_map();
	begin_change(0, 0);
	long start = make(c);
	if (!failed(start))
		add_unsafe(start, status[6]);
	end_change();
}

static void on_clone(struct call *c)
{
	struct thread *t = current_thread();
	u64 args[6] = {}; // struct clone_args, up to the stack
	if (c->number == SYS_clone3 && !kernel_copy(t, args, c->a, sizeof args))
		args[0] = CLONE_VM; // It is taken for the kind that needs the most care.
	else if (c->number != SYS_clone3)
		args[0] = c->number == SYS_clone ? c->a : c->number == (u64)SYS_vfork ? CLONE_VM | CLONE_VFORK : 0;
	u64 flags = args[0], stack = c->number == SYS_clone ? c->b : args[5];
	kept.nested |= !!(flags & CLONE_NEWPID);
	bool own_key = thread_pointer() ? flags & CLONE_SETTLS : go_thread() && stack;
	if (!t || (flags & CLONE_VM && own_key))
		return;
	if (flags & CLONE_VM)
		return share_pointer(t, flags & CLONE_VFORK);
	if (stack || flags & CLONE_VFORK) // The child then speaks up at its first hook.
		return;
	u64 mask = block_signals();
	if (make(c) == 0)
		begin_child(t);
	restore_signals(mask);
}

// Sonde seizes the thread, to put the stub into the new program.
static void on_exec(struct call *c, u32 *go_stack)
{
	struct thread *t = current_thread();
	if (!t || !t->life || !is_open())
		return;
	bool at = c->number == SYS_execveat;
	u64 mask = block_signals();
	long fd = sys(openat, at ? c->a : (u64)AT_FDCWD, at ? c->b : c->a, O_PATH | O_CLOEXEC | (at && c->e & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
	bool doomed = !at && (fd == -ENOENT || fd == -ENOTDIR || fd == -EACCES || fd == -EFAULT);
	struct message *m = doomed ? NULL : new_message(t, REQUEST_EXEC);
	bool seized = false;
	if (m) {
		m->life = t->life, m->args[0] = at && fd == -ENOENT ? c->a : (u64)fd, m->args[1] = kept.filter_size || kept.strict;
		seized = ask(m) && m->answer & ANSWER_SEIZED;
	}
	if (fd >= 0)
		sys(close, fd);
	restore_signals(mask);
	if (seized) {
		t->go_stack = go_stack;
		make(c);
		t->go_stack = NULL;
		mask = block_signals();
		await_answer(m, STATE_RETURNED);
		restore_signals(mask);
	}
	if (m)
		free_message(m);
}

static void on_rseq(struct call *c)
{
	struct thread *t = current_thread();
	if (!t)
		return;
	u64 mask = block_signals();
	struct rseq *had = t->rseq == &t->own_rseq ? NULL : t->rseq;
	give_up_rseq(t);
	if (make(c))
		t->rseq = had;
	else if (!(c->c & RSEQ_UNREGISTER) && (u32)c->d == RSEQ_SIGNATURE)
		t->rseq = (struct rseq *)c->a;
	restore_signals(mask);
}

// The page map goes first, while the barrier is still allowed, and comes back if it stays so.
static void on_seccomp(bool strict, u64 program)
{
	struct thread *t = current_thread();
	if (!strict && !program) // It only asks whether filters exist.
		return;
	begin_change(0, -PAGE);
	u64 mask = block_signals();
	struct message *m = new_message(t, NOTICE_LIMIT);
	if (strict)
		kept.strict = kept.timeless = true;
	else
		add_filter(t, program);
	u64 local[2] = {};
	kept.kernel_reads |= !is_allowed((const u64[7]){ SYS_membarrier, 1 << 7 });
	bool limited = !is_allowed((const u64[7]){ SYS_process_vm_readv, t ? t->tid : 0, (u64)local, 1, (u64)local, 1 })
		|| !is_allowed((const u64[7]){ SYS_gettid }) || !is_allowed((const u64[7]){ SYS_futex, (u64)local, FUTEX_WAIT });
	kept.timeless |= !settings.counter && !is_allowed((const u64[7]){ SYS_clock_gettime, CLOCK_MONOTONIC, (u64)local });
	if (m && limited)
		m->args[0] = LIMIT_SECCOMP, post_notice(m);
	else if (m)
		free_message(m);
	restore_signals(mask);
	end_change();
}

static void on_prctl(struct call *c)
{
	if (c->a == PR_SET_SECCOMP) {
		on_seccomp(c->b == 1, c->b == 2 ? c->c : 0);
	} else if (c->a == PR_SET_SYSCALL_USER_DISPATCH && c->b) {
		on_seccomp(true, 0);
	} else if (c->a == PR_SET_TSC && c->b == PR_TSC_SIGSEGV && settings.counter) {
		u64 mask = block_signals();
		notify(NOTICE_LIMIT, LIMIT_CLOCK, 0, 0);
		restore_signals(mask);
		kept.timeless = true;
	} else if (c->a == PR_SET_TAGGED_ADDR_CTRL && c->b & PR_MTE_TCF_MASK) {
		stop_page_map(); // A load with the wrong tag now faults.
	} else if (c->a == PR_SET_NAME) {
		struct thread *t = current_thread();
		if (t)
			t->recorder.time = t->calls.time = t->named = 0; // After a pause, a stream looks at the name.
	}
}

// Reads a number of /proc/self/maps, and the character after it.
static u64 read_hex(long fd, char *after)
{
	u64 n = 0;
	while (*after = 0, sys(read, fd, after, 1) == 1 && *after >= '0')
		n = 16 * n + (*after >= 'a' ? *after - 'a' + 10 : *after - '0');
	return n;
}

// Locks all but the runtime's region, which would take 190 MB or pass the limit.
static void on_mlockall(struct call *c)
{
	long fd = c->a & MCL_CURRENT && c->a < 8 ? sys(openat, AT_FDCWD, "/proc/self/maps", O_CLOEXEC) : -1;
	if (fd < 0)
		return;
	long result = 0;
	for (char after; !result;) {
		u64 start = read_hex(fd, &after), end = read_hex(fd, &after);
		if (!after)
			break;
		sys(read, fd, &after, 1);
		// The kernel cannot bring in pages that may not be read, and mlockall does not mind.
		if (start - (u64)region >= REGION_SIZE && start >> 56 == 0)
			result = sys(mlock2, start, end - start, after != 'r' || c->a & MCL_ONFAULT);
		while (after != '\n' && sys(read, fd, &after, 1) == 1) {}
	}
	sys(close, fd);
	c->a &= ~MCL_CURRENT;
	c->made = true, c->word[RESULT] = result || !(c->a & MCL_FUTURE) ? result : make(c);
}

// wanted is the argument that points to the new limits. Either pointer may be null.
static void on_rlimit(struct call *c, int pid, u32 resource, u64 *wanted, u64 old)
{
	u64 raised[2];
	if (!is_memory_limit(resource) || (pid && pid != sys(getpid, 0)))
		return;
	if (*wanted && raise_limits(resource, *wanted, raised))
		*wanted = (u64)raised;
	if (make(c) == 0 && old)
		lower_limits(resource, (unaligned *)old);
}

// Go has its own way to see a fault in the old place.
static void on_sigaction(struct call *c, bool in_go)
{
	u64 wrapped[4];
	if (!is_fault_signal(c->a))
		return;
	if (c->b && !in_go && wrap_handler(c->b, wrapped))
		c->b = (u64)wrapped;
	if (make(c) == 0 && c->c)
		unwrap_handler((unaligned *)c->c);
}

static void dispatch(struct call *c, u32 *go_stack)
{
	switch ((int)c->number) {
	case SYS_mmap: return on_mmap(c);
	case SYS_munmap: return on_munmap(c);
	case SYS_mprotect: case SYS_pkey_mprotect: return on_mprotect(c);
	case SYS_mremap: return on_mremap(c);
	case SYS_brk: return on_brk(c);
	case SYS_madvise: return (int)c->c >= MADV_HWPOISON ? change(c, c->a, c->b) : (void)0; // guard pages among them
	case SYS_shmat: return on_shmat(c);
	case SYS_process_madvise: case SYS_remap_file_pages: case SYS_userfaultfd: case SYS_io_uring_setup: return stop_page_map();
	case SYS_clone: case SYS_clone3: case SYS_fork: case SYS_vfork: return on_clone(c);
	case SYS_execve: case SYS_execveat: return on_exec(c, go_stack);
	case SYS_exit: return on_exit(current_thread());
	case SYS_rseq: return on_rseq(c);
	case SYS_prctl: return on_prctl(c);
	case SYS_seccomp: return c->a <= 1 ? on_seccomp(c->a == 0 && !c->b && !c->c, c->a ? c->c : 0) : (void)0;
	case SYS_mlockall: return on_mlockall(c);
	case SYS_rt_sigaction: return on_sigaction(c, go_stack);
	case SYS_getrlimit: return on_rlimit(c, 0, c->a, &(u64){ 0 }, c->b);
	case SYS_setrlimit: return on_rlimit(c, 0, c->a, &c->b, 0);
	case SYS_prlimit64: return on_rlimit(c, c->a, c->b, &c->c, c->d);
	case SYS_unshare: kept.nested |= !!(c->a & CLONE_NEWPID); return;
	case SYS_setns: kept.nested |= !(int)c->b || c->b & CLONE_NEWPID; return;
	case SYS_exit_group: {
		struct thread *t = current_thread();
		u64 mask = settings.calls ? block_signals() : ~0ul;
		struct message *m = settings.calls && t && t->life ? new_message(t, NOTICE_LEAVING) : NULL;
		if (m)
			m->life = t->life, post_notice(m);
		restore_signals(mask);
	}
	}
}

// go_stack is the lock of the stack that the hook runs on, if that is borrowed.
void syscall_hook(u64 *word, u32 cookie, u32 *go_stack)
{
	if (unlikely(cookie == SYSCALL_WILL_EXIT))
		return on_exit(current_thread());
	if (unlikely(cookie == SYSCALL_RESUMES))
		return handler_returns((u64 *)word[SP]);
	if (unlikely(cookie == SYSCALL_UNMAPS_STACK)) { // as musl's detached threads do
		on_exit(current_thread());
		begin_change(word[ARG0], word[ARG1]);
		unmap_and_exit(word[ARG0], word[ARG1], &wiped.changing);
	}
	struct call c = { { { word[CALL_NUMBER], word[ARG0], word[ARG1], word[ARG2], word[ARG3], word[ARG4], word[ARG5] } }, word, false };
	// A call that a filter traps must come from where the program makes it. It changes nothing.
	if (likely(!kept.filter_size) || is_allowed(c.all))
		dispatch(&c, go_stack);
	else if (c.number == SYS_mmap || c.number == SYS_munmap || c.number == SYS_mprotect)
		stop_page_map(); // Its handler or supervisor may.
	word[SKIP_CALL] = !c.made;
}
