/* Steps through the functions in which Go's runtime changes stacks. src/unwind/go/passage.rs
 * explains them, and must find the same frames. */
#ifndef GO_H
#define GO_H

#include "rules.h"

/* Offsets in runtime.g and runtime.m. The system stack has a g too: m.g0. */
#define G_STACK 0
#define G_M 48
#define G_SCHED_SP 56
#define G_SCHED_PC 64
#define M_G0 0
#define M_CURG_1_25 184
#define M_CURG_1_18 192

/* Gives 0 if it cannot be read. */
INLINE u64 word_at(u64 address)
{
	u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), address);
	return word;
}

/* Fills in the draft's Go thread, if `g` is a runtime.g: its m must have a g0 that points back. */
GLOBAL int read_go_thread(u64 g)
{
	struct draft *draft = array_entry(&drafts, 0);
	u64 m = g < PAGE_BYTES || g % 8 ? 0 : word_at(g + G_M);
	u64 g0 = m < PAGE_BYTES || m % 8 ? 0 : word_at(m + M_G0);

	if (!draft || !g0 || word_at(g0 + G_M) != m)
		return 0;
	draft->go = (struct go_thread){ .system_sp = word_at(g0 + G_SCHED_SP) };
	/* Without libc, thread-local storage is a field of the m, and says nothing about stacks. */
	draft->go_system_end = draft->tls - m < M_CURG_1_18 ? word_at(g0 + G_STACK + 8) : 0;
	g = word_at(m + M_CURG_1_25);
	if (!g || word_at(g + G_M) != m)
		g = word_at(m + M_CURG_1_18);
	if (g && word_at(g + G_M) == m) {
		draft->go.low = word_at(g + G_STACK);
		draft->go.high = word_at(g + G_STACK + 8);
		draft->go.goroutine_sp = word_at(g + G_SCHED_SP);
		draft->go.goroutine_ip = word_at(g + G_SCHED_PC);
	}
	return 1;
}

/* The running g is the last thread-local variable unless C has some too; then the table gives its
 * place. Go code also has it in r14. `hint` is a third place to look, or 0. */
GLOBAL int find_go_thread(u64 hint)
{
	struct draft *draft = array_entry(&drafts, 0);
	u64 below;

	if (!draft)
		return 0;
	if (draft->go.system_sp)
		return 1;
	below = look_up(KEY_GO_TLS | draft->sample.generation);
	if (!read_go_thread(word_at(draft->tls - (below ? below : 8))) &&
	    !read_go_thread(draft->r14) && hint)
		read_go_thread(word_at(hint));
	return draft->go.system_sp != 0;
}

INLINE int on_goroutine(const struct go_thread *go, u64 sp)
{
	return sp >= go->low && sp < go->high;
}

/* What go_frame gives in place of an address. */
#define GO_STOP 0
#define GO_ROOT 1
#define GO_UNKNOWN_THREAD 2
/* The caller is where the goroutine was left. */
#define GO_RESUME 3

/* What sp would be, had the function not set it. Not for GO_FRAME_POINTER. */
GLOBAL u64 go_frame(u64 passage, u64 frame_bytes)
{
	struct draft *draft = array_entry(&drafts, 0);
	u64 saved_at = passage == GO_CGO_CALL_64 ? 40 : 0, sp, resumed;
	struct go_thread *go;

	if (!draft)
		return GO_STOP;
	go = &draft->go;
	sp = draft->cursor.sp;
	if (passage == GO_INJECTED)
		return sp;
	if (passage == GO_MCALL && !draft->cursor.interrupted)
		return GO_ROOT;
	/* asmcgocall keeps the g beside the sp that it saves. */
	if (!find_go_thread(passage >= GO_CGO_CALL_16 ? sp + saved_at + 8 : 0))
		return passage == GO_EXECUTE ? sp : GO_UNKNOWN_THREAD;
	resumed = on_goroutine(go, go->goroutine_sp) ? go->goroutine_sp : GO_STOP;

	switch (passage) {
	case GO_EXECUTE:
		go->low = go->high = 0;
		return sp;
	case GO_MCALL:
		return on_goroutine(go, sp) ? sp : GO_ROOT;
	case GO_SYSTEM_STACK:
	case GO_MORE_STACK:
		if (sp != go->system_sp)
			return draft->cursor.interrupted ? sp : GO_STOP;
		if (passage == GO_SYSTEM_STACK)
			return resumed;
		if (!go->high)
			return GO_ROOT;
		return resumed ? GO_RESUME : GO_STOP;
	case GO_CALLBACK:
		if (on_goroutine(go, sp)) {
			go->goroutine_sp = sp + frame_bytes;
			sp = go->system_sp;
		}
		if (sp == go->system_sp)
			go->system_sp = word_at(sp);
		return sp;
	default:
		if (on_goroutine(go, sp))
			return sp;
		if (go->system_sp - sp < (passage == GO_CGO_CALL_64 ? 64 : 16) + 16)
			return resumed;
		return draft->cursor.interrupted ? GO_STOP : word_at(sp + saved_at);
	}
}

#endif
