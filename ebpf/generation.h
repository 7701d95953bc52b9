/* Numbers the states of each process's executable mappings.
 *
 * A generation is never reused, and within one an address always means the same code. That is
 * what lets a sample be counted without its time. */
#ifndef GENERATION_H
#define GENERATION_H

#include "filter.h"
#include "x86_64.h"

/* Processes on a CPU lately. One that is evicted merely starts a new generation. */
#define MAX_SPACES 4096

struct space {
	/* 0 once the mappings have changed. */
	u64 generation;
	/* These two tell a process from the one before it with the same PID, and across an exec. */
	u64 start_time;
	u64 exec_id;
	/* The executable pages when the generation began, and when the mmap lock was last released.
	 */
	u64 exec_vm;
	u64 exec_vm_at_release;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, MAX_SPACES);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct space);
} spaces SECTION(".maps");

/* Sets *began if the generation is new. */
INLINE u64 current_generation(struct task_struct *task, u32 tgid, struct cpu_state *cpu, int *began)
{
	struct space *known = bpf_map_lookup_elem(&spaces, &tgid);
	struct space now = {
		.start_time = task->group_leader->start_time,
		.exec_id = task->self_exec_id,
		.exec_vm = task->mm->exec_vm,
	};

	now.exec_vm_at_release = now.exec_vm;
	if (known && known->start_time == now.start_time && known->exec_id == now.exec_id) {
		u64 generation = known->generation;

		if (generation && known->exec_vm == now.exec_vm)
			return generation;
		/* Another thread may be in the middle of a change, whose end must still be seen. */
		now.exec_vm_at_release = known->exec_vm_at_release;
	}
	/* Unique without a shared counter. */
	now.generation = ++cpu->generations << 16 | bpf_get_smp_processor_id();
	bpf_map_update_elem(&spaces, &tgid, &now, 0);
	*began = 1;
	return now.generation;
}

/* Samples alone would miss a dlclose and a dlopen of the same size between two of them. */
INLINE void note_mappings(struct mm_struct *mm)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct registers *user;
	struct space *known;
	u32 tgid;

	if (task->mm != mm)
		return;
	tgid = visible_tgid(task);
	known = bpf_map_lookup_elem(&spaces, &tgid);
	if (!known)
		return;
	/* Code that is mapped straight over other code leaves exec_vm as it was. */
	user = bpf_task_pt_regs(task);
	if (known->exec_vm_at_release != task->mm->exec_vm ||
	    MAPS_OVER_CODE(READ(user->orig_ax), READ(user->dx), READ(user->r10))) {
		known->exec_vm_at_release = task->mm->exec_vm;
		known->generation = 0;
	}
}

#endif
