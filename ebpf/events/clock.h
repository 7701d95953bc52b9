/* The entry and the finish for perf events: clocks, and counters that overflow. Each weighs 1. */
#ifndef CLOCK_H
#define CLOCK_H

#include "core/count.h"
#include "core/facts.h"
#include "core/ignored.h"
#include "core/stages.h"

/* Every stage returns 0, because the perf event has no buffer to write the sample to. */
SECTION("perf_event") int on_sample(struct registers *interrupted)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct workspace *workspace = workspace_of(SOURCE_CLOCK);
	struct cpu_state *cpu = cpu_of(SOURCE_CLOCK);
	struct control *state = array_entry(&control, 0);
	u32 index = bpf_get_attach_cookie(interrupted) % MAX_PROBES;
	const volatile struct probe *probe = &settings.probes[index];
	u32 tgid = visible_tgid(task);
	struct ignored_key key = { .tgid = tgid };
	struct sample *sample;

	if (!cpu || !state || !workspace || !is_wanted(task, tgid, state) ||
	    !passes(probe, task, tgid) || is_ignored(task, &key))
		return 0;
	/* Atomic for its barrier: the table must be read after user space can see this. */
	__sync_fetch_and_add(&cpu->sequence, 1);
	cpu->taken++;

	sample = &workspace->draft.sample;
	*sample = (struct sample){ .tgid = tgid, .table = state->table & 1, .probe = index };
	sample->header = record_header(RECORD_SAMPLE, SOURCE_CLOCK);
	sample->tid = visible_tid(task);
	sample->incarnation = key.incarnation;
	note_facts(probe, task, interrupted, sample);
	if (!IN_USER_MODE(interrupted)) {
		sample->flags |= IN_KERNEL;
		if (probe->kernel_frames)
			take_kernel_stack(interrupted, probe->kernel_frames, &workspace->draft);
	}
	go_to_walker(interrupted, &clock_stages, SOURCE_CLOCK, &workspace->draft);
	return 0;
}

SECTION("perf_event") int clock_finish(void)
{
	struct workspace *workspace = workspace_of(SOURCE_CLOCK);
	struct cpu_state *cpu = cpu_of(SOURCE_CLOCK);

	if (!workspace || !cpu)
		return 0;
	if (!deliver(workspace, 1))
		cpu->lost++;
	__sync_fetch_and_add(&cpu->sequence, 1);
	return 0;
}

#endif
