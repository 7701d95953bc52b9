/* Walks the user stack by frame pointers. */
#ifndef WALK_H
#define WALK_H

#include "maps.h"
#include "x86_64.h"

struct walk {
	struct draft *draft;
	u64 ip, sp, bp;
};

static long step(u32 depth, struct walk *walk)
{
	struct draft *draft = walk->draft;
	u64 index = (u64)draft->sample.kernel_frames + depth;
	u64 saved[2];

	OPAQUE(index);
	if (index >= MAX_KERNEL_FRAMES + MAX_USER_FRAMES)
		return LOOP_STOP;
	draft->frames[index] = walk->ip;
	draft->sample.user_frames = depth + 1;
	/* The ABI has the outermost frame clear its frame pointer. */
	if (walk->bp == 0) {
		draft->sample.cut = CUT_NONE;
		return LOOP_STOP;
	}
	if (walk->bp < walk->sp || bpf_probe_read_user(saved, sizeof(saved), walk->bp)) {
		draft->sample.cut = CUT_NO_CALLER;
		return LOOP_STOP;
	}
	walk->sp = walk->bp + sizeof(saved);
	walk->bp = saved[0];
	walk->ip = saved[1];
	return LOOP_GO_ON;
}

INLINE void walk_user_stack(struct task_struct *task, struct draft *draft)
{
	struct registers *user = bpf_task_pt_regs(task);
	struct walk walk = { draft, READ(user->ip), READ(user->sp), READ(user->bp) };

	if (IS_32_BIT(READ(user->cs))) {
		walk.bp = 0;
		bpf_loop(1, step, &walk, 0);
		draft->sample.cut = CUT_32_BIT;
		return;
	}
	draft->sample.cut = CUT_TOO_DEEP;
	bpf_loop(MAX_USER_FRAMES, step, &walk, 0);
}

#endif
