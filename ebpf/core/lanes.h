/* Gives each event that is under way a workspace of its own.
 *
 * The program of a uprobe, and on recent kernels that of a system call, stays on its CPU but can be
 * preempted there. So those sources have several lanes on each CPU. An event claims one under the
 * address of its context, which stays the same through its tail calls. */
#ifndef LANES_H
#define LANES_H

#include "core/maps.h"

#define MAX_LANES_PER_CPU 32
#define NO_LANE 0x7fffffff

/* Gives the lane of this CPU that `owner` has, or NO_LANE. */
GLOBAL u32 find_lane(u32 source, u64 owner)
{
	u32 first = bpf_get_smp_processor_id() * settings.lanes_per_cpu;

	for (u32 i = 0; i < MAX_LANES_PER_CPU && i < settings.lanes_per_cpu; i++) {
		struct cpu_state *lane = state_in(source, first + i);

		if (lane && lane->owner == owner)
			return first + i;
	}
	return NO_LANE;
}

GLOBAL u32 claim_lane(u32 source, u64 owner)
{
	u32 first = bpf_get_smp_processor_id() * settings.lanes_per_cpu;

	for (u32 i = 0; i < MAX_LANES_PER_CPU && i < settings.lanes_per_cpu; i++) {
		struct cpu_state *lane = state_in(source, first + i);

		if (lane && !lane->owner && !__sync_val_compare_and_swap(&lane->owner, 0, owner))
			return first + i;
	}
	return NO_LANE;
}

/* Ends the handling of a sample. */
INLINE void leave_lane(struct cpu_state *lane)
{
	FENCED_INCREMENT(&lane->sequence);
	lane->owner = 0;
}

/* Counts weight as lost, from any context. */
INLINE void turn_away(u32 source, u64 weight)
{
	struct cpu_state *first = state_in(source, 0);

	if (first)
		__sync_fetch_and_add(&first->turned_away, weight);
}

/* The workspace of the event that a stage is running for. */
INLINE struct workspace *find_workspace(u32 source, void *context)
{
	if (source < SOURCE_TRACEPOINT)
		return workspace_of(source);
	return workspace_in(source, find_lane(source, address_of(context)));
}

/* What a stage returns. A clock's event has no buffer to write the sample to. At a tracepoint, 0
 * would hide the event from every other user of perf. */
#define STAGE_RESULT(source) ((source) >= SOURCE_TRACEPOINT)

#endif
