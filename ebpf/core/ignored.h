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

/* Fills in the key's incarnation, if processes are to be identified. */
INLINE int is_ignored(struct task_struct *task, struct ignored_key *key)
{
	struct task_struct *leader = READ(task->group_leader);

	if (!(settings.flags & IDENTIFY))
		return 0;
	key->incarnation.start_time = READ(leader->start_time);
	key->incarnation.exec_id = task->self_exec_id;
	key->incarnation.membership = (u64)READ(leader->cgroups) ^ settings.seed;
	return bpf_map_lookup_elem(&ignored, key) != NULL;
}

#endif
