/* Steps through the functions in which Go's runtime changes stacks.
 *
 * A thread runs a goroutine on that goroutine's stack, and the scheduler, the collector and C on
 * its system stack. The runtime saves where it left each one, in g.sched.sp. All other Go functions
 * have native rules, which src/runtime/go/rules.rs takes from the pclntab. */
#ifndef GO_H
#define GO_H

#include "core/runtime.h"

/* Offsets in runtime.g and runtime.m. The system stack has a g too: m.g0. */
#define GO_G_STACK 0
#define GO_G_M 48
#define GO_G_SCHED_SP 56
#define GO_G_SCHED_PC 64
#define GO_G_SCHED_LINK_1_25 88
#define GO_G_SCHED_LINK_1_18 96
#define GO_M_G0 0
#define GO_M_CURG_1_25 184
#define GO_M_CURG_1_18 192

/* How much is copied of a goroutine's stack that the thread has left without saying where. */
#define GO_LEFT_GOROUTINE_BYTES (64 << 10)
/* How much is copied of the system stack, under a signal handler. */
#define GO_LEFT_SYSTEM_BYTES (8 << 10)

/* Values of rule.cfa_plus, which StackSwitch in src/runtime/go/rules.rs explains. The rule's
 * cfa_offset is the size of the frame. */
#define GO_INJECTED 0
#define GO_FRAME_POINTER 1
#define GO_EXECUTE 2
#define GO_MCALL 3
#define GO_SYSTEM_STACK 4
#define GO_MORE_STACK 5
#define GO_CALLBACK 6
#define GO_CGO_CALL_16 7
#define GO_CGO_CALL_64 8

struct go_offsets {
	/* Where the running g is kept, from the thread pointer; 0 if that is not known. */
	s64 g_offset;
	/* The offset of g.labels, or 0 if there are none to read. */
	u32 labels_offset, labels_are_map;
};

#ifdef AARCH64_H
#include "runtimes/go/aarch64.h"
#else
#include "runtimes/go/x86_64.h"
#endif

/* The two stacks of a thread, as they were when the cursor's frame ran. All 0 until first needed.
 */
struct go_thread {
	/* The bounds of its goroutine's stack; 0 if it runs none. */
	u64 low, high;
	/* Where the goroutine's stack was left, and where the system stack is entered. */
	u64 goroutine_sp, goroutine_ip, system_sp;
	/* The top of the system stack, or 0 if that is a stack of libc's. */
	u64 system_end;
	/* The link register that was saved with goroutine_ip. */
	u64 goroutine_link;
};

INLINE struct go_thread *go_thread(struct draft *draft)
{
	return VIEW(go_thread, draft->walker_state);
}

INLINE int go_on_goroutine(const struct go_thread *go, u64 sp)
{
	return sp >= go->low && sp < go->high;
}

/* Gives 0 unless `g` is a runtime.g: its m must have a g0 that points back. */
GLOBAL u64 go_m_of(u64 g)
{
	u64 m = g < PAGE_BYTES || g % 8 ? 0 : word_at(g + GO_G_M);
	u64 g0 = m < PAGE_BYTES || m % 8 ? 0 : word_at(m + GO_M_G0);

	return g0 && word_at(g0 + GO_G_M) == m ? m : 0;
}

/* Gives m.curg, or 0. */
GLOBAL u64 go_goroutine_of(u64 m)
{
	u64 g = m ? word_at(m + GO_M_CURG_1_25) : 0;

	if (g && word_at(g + GO_G_M) == m)
		return g;
	g = m ? word_at(m + GO_M_CURG_1_18) : 0;
	return g && word_at(g + GO_G_M) == m ? g : 0;
}

/* Fills in the thread, if `g` is a runtime.g. */
GLOBAL int go_read_thread(struct draft *draft, u64 g)
{
	u64 m = go_m_of(g), g0;
	struct go_thread *go;

	if (!draft || !m)
		return 0;
	g0 = word_at(m + GO_M_G0);
	go = go_thread(draft);
	*go = (struct go_thread){ .system_sp = word_at(g0 + GO_G_SCHED_SP) };
	if (GO_LACKS_LIBC(draft->thread_pointer, m))
		go->system_end = word_at(g0 + GO_G_STACK + 8);
	g = go_goroutine_of(m);
	if (g) {
		go->low = word_at(g + GO_G_STACK);
		go->high = word_at(g + GO_G_STACK + 8);
		go->goroutine_sp = word_at(g + GO_G_SCHED_SP);
		go->goroutine_ip = word_at(g + GO_G_SCHED_PC);
		if (HAS_LINK_REGISTER)
			go->goroutine_link = word_at(g + (word_at(m + GO_M_CURG_1_25) == g
								  ? GO_G_SCHED_LINK_1_25
								  : GO_G_SCHED_LINK_1_18));
	}
	return 1;
}

/* The running g is a thread-local variable, and Go code also has it in a register. `hint` is a
 * third place to look, or 0. */
GLOBAL int go_find_thread(struct draft *draft, u64 hint)
{
	if (!draft)
		return 0;
	if (go_thread(draft)->system_sp)
		return 1;
	if (!go_read_thread(draft, go_local_g(draft)) &&
	    !go_read_thread(draft, GO_G_REGISTER(&draft->registers)) && hint)
		go_read_thread(draft, word_at(hint));
	return go_thread(draft)->system_sp != 0;
}

/* What go_own_sp gives in place of an address. */
#define GO_STOP 0
#define GO_ROOT 1
#define GO_UNREAD 2
/* The caller is where the goroutine was left. */
#define GO_RESUME 3

/* What sp would be, had the function not set it. Not for GO_FRAME_POINTER. */
GLOBAL u64 go_own_sp(struct draft *draft, u64 kind, u64 frame_bytes)
{
	u64 saved_at = kind == GO_CGO_CALL_64 ? 40 : 0, sp, resumed;
	struct go_thread *go;

	if (!draft)
		return GO_STOP;
	go = go_thread(draft);
	sp = draft->cursor.sp;
	if (kind == GO_INJECTED)
		return sp;
	if (kind == GO_MCALL && !draft->cursor.interrupted)
		return GO_ROOT;
	/* asmcgocall keeps the g beside the sp that it saves. */
	if (!go_find_thread(draft, kind >= GO_CGO_CALL_16 ? sp + saved_at + GO_CGO_SAVED_G : 0))
		return kind == GO_EXECUTE ? sp : GO_UNREAD;
	resumed = go_on_goroutine(go, go->goroutine_sp) ? go->goroutine_sp : GO_STOP;

	switch (kind) {
	case GO_EXECUTE:
		go->low = go->high = 0;
		return sp;
	case GO_MCALL:
		return go_on_goroutine(go, sp) ? sp : GO_ROOT;
	case GO_SYSTEM_STACK:
	case GO_MORE_STACK:
		if (sp != go->system_sp &&
		    (kind != GO_MORE_STACK || sp + GO_MORE_STACK_BYTES != go->system_sp))
			return draft->cursor.interrupted ? sp : GO_STOP;
		if (kind == GO_SYSTEM_STACK)
			return resumed;
		if (!go->high)
			return GO_ROOT;
		/* morestack saves its caller's place. Its return address is not copied to the
		 * larger stack. */
		return resumed ? GO_RESUME : GO_STOP;
	case GO_CALLBACK:
		if (go_on_goroutine(go, sp)) {
			go->goroutine_sp = sp + frame_bytes;
			sp = go->system_sp;
		}
		if (sp == go->system_sp && !read_word(&go->system_sp, sp + GO_CALLBACK_SAVED_SP))
			return GO_UNREAD;
		return sp;
	default:
		if (go_on_goroutine(go, sp))
			return sp;
		if (go->system_sp - sp < (kind == GO_CGO_CALL_64 ? 64U : 16U) + 16)
			return resumed;
		if (draft->cursor.interrupted)
			return GO_STOP;
		/* It was called on the system stack, and has only aligned that. */
		return read_word(&resumed, sp + saved_at + GO_CGO_SAVED_SP) ? resumed : GO_UNREAD;
	}
}

GLOBAL int go_leave_switch(struct draft *draft)
{
	struct cursor *cursor;
	struct rule rule;
	u64 cfa;

	if (!draft)
		return CUT_NO_RULE;
	cursor = &draft->cursor;
	rule = draft->rule;
	if (rule.cfa_plus == GO_FRAME_POINTER) {
		if (!load_bp(draft))
			return CUT_STACK_MISSING;
		if (!cursor->bp)
			return CUT_NO_RULE;
		cfa = GO_CFA_BY_BP(cursor->bp, rule.cfa_offset);
	} else {
		cfa = go_own_sp(draft, rule.cfa_plus, rule.cfa_offset);
		if (cfa == GO_ROOT)
			return CUT_NONE;
		if (cfa == GO_RESUME) {
			cursor->ip = go_thread(draft)->goroutine_ip;
			cursor->sp = go_thread(draft)->goroutine_sp;
			/* The function has no frame yet. */
			cursor->interrupted = HAS_LINK_REGISTER;
			cursor->link = go_thread(draft)->goroutine_link;
			return GO_ON;
		}
		if (cfa == GO_STOP || cfa == GO_UNREAD)
			return cfa == GO_STOP ? CUT_NO_RULE : CUT_STACK_MISSING;
		cfa += rule.cfa_offset;
	}
	return go_return(draft, cfa);
}

INLINE int go_step(struct draft *draft)
{
	return draft->rule.kind == RULE_RUNTIME ? go_leave_switch(draft) : NOT_OWN;
}

INLINE int go_find_stacks(struct draft *draft)
{
	return go_find_thread(draft, 0);
}

/* A walk may go from a signal handler's stack to the system stack, and between that and the
 * goroutine's. */
GLOBAL int go_copy_stacks(struct draft *draft, u64 sp)
{
	struct go_thread *go;
	u64 start;

	if (!draft)
		return 0;
	go = go_thread(draft);
	if (go_on_goroutine(go, sp)) {
		copy_stack(draft, sp, go->high);
		return copy_stack(draft, go->system_sp, go->system_end);
	}
	if (go->system_end && go->system_sp - sp < GO_LEFT_SYSTEM_BYTES) {
		copy_stack(draft, sp, go->system_end);
	} else {
		copy_stack(draft, sp, 0);
		if (go->system_sp - sp >= GO_LEFT_SYSTEM_BYTES)
			copy_stack(draft, go->system_sp - GO_LEFT_SYSTEM_BYTES, go->system_end);
	}
	if (!go->high)
		return 0;
	start = go->low;
	if (go->high - go->low > GO_LEFT_GOROUTINE_BYTES)
		start = go->high - GO_LEFT_GOROUTINE_BYTES;
	if (go_on_goroutine(go, go->goroutine_sp) && go->goroutine_sp < start)
		start = go->goroutine_sp;
	return copy_stack(draft, start, go->high);
}

#ifdef __bpf__
#include "runtimes/go/labels.h"
WALKER_WITH_LABELS(go, go_find_labels)
#else
WALKER(go)
#endif

#endif
