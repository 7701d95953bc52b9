/* The entry and the finish for perf events: clocks, and counters that overflow. Each weighs 1. */
#ifndef CLOCK_H
#define CLOCK_H

#include "core/entry.h"

INLINE void take_perf_sample(struct registers *interrupted, u32 source, u32 probe, u64 weight)
{
	struct event event = { source, bpf_get_smp_processor_id(),
			       probe,  !IN_USER_MODE(interrupted),
			       weight, 0 };

	if (settings.flags & WITH_OPERANDS)
		event.base = (u64)READ(((struct bpf_perf_event_data_kern *)interrupted)->regs);
	take_sample(interrupted, &clock_stages, event);
}

SECTION("perf_event") int on_sample(struct registers *interrupted)
{
	u32 probe = bpf_get_attach_cookie(interrupted);

	if (is_sampled(probe))
		take_perf_sample(interrupted, SOURCE_CLOCK, probe, 1);
	return STAGE_RESULT(SOURCE_CLOCK);
}

SECTION("perf_event") int clock_finish(void)
{
	struct workspace *workspace = workspace_of(SOURCE_CLOCK);

	if (workspace)
		finish_sample(workspace);
	return STAGE_RESULT(SOURCE_CLOCK);
}

#endif
