/* Tells one program of a PID from the next, and drops the samples of those that nobody wants. */
#ifndef IGNORED_H
#define IGNORED_H

#include "core/maps.h"

/* Only user space writes it. The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, struct ignored_key);
	MAP_TYPE(value, u8);
} ignored SECTION(".maps");

/* Leaves it alone unless processes are to be identified. */
INLINE void note_incarnation(struct task_struct *task, struct incarnation *incarnation)
{
	struct task_struct *leader;

	if (!(settings.flags & IDENTIFY))
		return;
	leader = task->group_leader;
	incarnation->start_time = leader->start_time;
	incarnation->exec_id = task->self_exec_id;
	incarnation->membership = (u64)READ(leader->cgroups) ^ settings.seed;
}

INLINE int is_ignored(struct task_struct *task, u32 tgid)
{
	struct ignored_key key = { .tgid = tgid };

	note_incarnation(task, &key.incarnation);
	return settings.flags & IDENTIFY && bpf_map_lookup_elem(&ignored, &key);
}

#endif
