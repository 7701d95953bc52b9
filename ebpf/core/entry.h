/* The first and the last step for every event that samples the current thread at once. */
#ifndef ENTRY_H
#define ENTRY_H

#include "core/count.h"
#include "core/facts.h"
#include "core/operands.h"
#include "core/stages.h"

/* Whether this probe wants the current thread. */
GLOBAL int is_sampled(u32 index)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct control *state = array_entry(&control, 0);
	u32 tgid = visible_tgid(task);

	return state && is_wanted(task, tgid, state) &&
	       passes(&settings.probes[index % MAX_PROBES], task, tgid) && !is_ignored(task, tgid);
}

/* What an entry knows of its event. */
struct event {
	u32 source, lane, probe, is_in_kernel;
	u64 weight;
	/* The address of the registers or the record, for the probe's operands. */
	u64 base;
};

static long raise_kernel_frame(u32 step, struct draft **draft)
{
	u64 index = (*draft)->sample.kernel_frames - 1 - step;

	OPAQUE(index);
	if (index < 2 || index >= MAX_KERNEL_FRAMES)
		return LOOP_STOP;
	(*draft)->frames[index] = (*draft)->frames[index - 1];
	return LOOP_GO_ON;
}

/* The kernel walks by frame pointers, and so misses a caller that is still in the link register. */
GLOBAL int add_kernel_caller(struct draft *draft, u64 link, u64 most)
{
	struct draft *raised = draft;

	if (!draft || !draft->sample.kernel_frames || most < 2)
		return 0;
	if (draft->sample.kernel_frames < most)
		draft->sample.kernel_frames++;
	bpf_loop(MAX_KERNEL_FRAMES, raise_kernel_frame, &raised, 0);
	draft->frames[1] = link;
	return 0;
}

/* Walks the stacks, and goes on in the finish among `stages`. */
INLINE void take_sample(void *context, void *stages, struct event event)
{
	struct workspace *workspace = workspace_in(event.source, event.lane);
	struct cpu_state *lane = state_in(event.source, event.lane);
	struct control *state = array_entry(&control, 0);
	u32 kernel_frames = settings.probes[event.probe % MAX_PROBES].kernel_frames;
	struct sample *sample;

	if (!lane || !state || !workspace)
		return;
	/* The table must be read after user space can see this. */
	FENCED_INCREMENT(&lane->sequence);
	lane->taken++;

	sample = &workspace->draft.sample;
	describe_task(bpf_get_current_task_btf(), event.probe, sample);
	sample->header = (struct record_header){ RECORD_SAMPLE, event.source, event.lane };
	sample->table = state->table & 1;
	sample->weight = event.weight;
	if (settings.flags & WITH_OPERANDS)
		note_operands(sample, event.base);
	if (event.is_in_kernel) {
		sample->flags |= IN_KERNEL;
		if (kernel_frames)
			take_kernel_stack(context, kernel_frames, &workspace->draft);
		if (HAS_LINK_REGISTER && event.source == SOURCE_KPROBE &&
		    settings.probes[event.probe % MAX_PROBES].flags & AT_ENTRY)
			add_kernel_caller(&workspace->draft,
					  LINK_REGISTER((struct registers *)context),
					  kernel_frames);
	}
	go_to_walker(context, stages, &workspace->draft);
}

INLINE void finish_sample(struct workspace *workspace)
{
	struct sample *sample = &workspace->draft.sample;
	struct cpu_state *lane = state_of(sample);
	u64 weight = sample->weight;

	if (!lane)
		return;
	if (!deliver(workspace)) {
		if (!(settings.probes[sample->probe % MAX_PROBES].flags & LOSES_WEIGHT))
			weight = 1;
		lane->lost += weight;
	}
	/* The entry has counted 1, so that a sample which never gets here is missed. */
	lane->taken += weight - 1;
	leave_lane(lane);
}

/* Sends weight that has no stack, from any context. Gives 0 if there is no room. */
INLINE int send_without_stack(struct task_struct *task, u32 source, u16 mark, u64 key, u64 weight)
{
	struct sample *sample = bpf_ringbuf_reserve(&ring, sizeof(*sample), 0);

	if (!sample) {
		turn_away(source, weight);
		return 0;
	}
	describe_task(task, settings.first_probes[source % MAX_SOURCES], sample);
	sample->header = record_header(RECORD_SAMPLE, source);
	sample->hash = key;
	sample->time_ns = bpf_ktime_get_ns();
	sample->weight = weight;
	sample->flags = mark;
	bpf_ringbuf_submit(sample, wakeup(0));
	return 1;
}

#endif
