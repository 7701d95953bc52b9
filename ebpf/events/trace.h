/* The entries and the finishes for tracepoints, kprobes and uprobes. The last two have one type of
 * program, and so are one source. */
#ifndef TRACE_H
#define TRACE_H

#include "core/entry.h"

/* A call that is under way. Its stack pointer at the entry is the same at the return. */
struct call {
	u32 tgid, probe;
	u64 sp;
};

/* The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, struct call);
	MAP_TYPE(value, u8);
} calls SECTION(".maps");

/* The profiler's own events are left out: handling them would cause more of them. */
GLOBAL int is_traced(u32 probe)
{
	struct control *state = array_entry(&control, 0);

	return state && state->is_tracing && is_sampled(probe) &&
	       visible_tgid(bpf_get_current_task_btf()) != settings.own_tgid;
}

/* Gives whether the probe fires. */
GLOBAL int match_call(u64 cookie, u64 sp)
{
	struct call call = { visible_tgid(bpf_get_current_task_btf()), cookie % MAX_PROBES, sp };
	u8 nothing = 0;

	if (cookie & COOKIE_NEEDS_CALL)
		return !bpf_map_delete_elem(&calls, &call);
	if (bpf_map_update_elem(&calls, &call, &nothing, 0))
		turn_away(SOURCE_KPROBE, 1);
	return 0;
}

INLINE void take_traced_sample(void *context, void *stages, u32 source, u32 probe)
{
	u64 base = address_of(context);
	u32 is_in_kernel = !(settings.probes[probe % MAX_PROBES].flags & IN_USER_CODE);
	struct event event = { source, claim_lane(source, base), probe, is_in_kernel, 1, base };

	if (event.lane == NO_LANE)
		turn_away(source, 1);
	else
		take_sample(context, stages, event);
}

SECTION("tracepoint") int on_tracepoint(void *record)
{
	u32 probe = bpf_get_attach_cookie(record);

	if (is_traced(probe))
		take_traced_sample(record, &tracepoint_stages, SOURCE_TRACEPOINT, probe);
	return STAGE_RESULT(SOURCE_TRACEPOINT);
}

SECTION("kprobe") int on_kprobe(struct registers *registers)
{
	u64 cookie = bpf_get_attach_cookie(registers);
	u32 probe = cookie % MAX_PROBES;

	if (is_traced(probe) && (cookie == probe || match_call(cookie, STACK_POINTER(registers))))
		take_traced_sample(registers, &kprobe_stages, SOURCE_KPROBE, probe);
	return STAGE_RESULT(SOURCE_KPROBE);
}

#define DEFINE_FINISH(source, section, number, unused)                         \
	SECTION(section) int source##_finish(void *context)                    \
	{                                                                      \
		struct workspace *workspace = find_workspace(number, context); \
		if (workspace)                                                 \
			finish_sample(workspace);                              \
		return STAGE_RESULT(number);                                   \
	}
EACH_TRACING_SOURCE(DEFINE_FINISH, )

#endif
