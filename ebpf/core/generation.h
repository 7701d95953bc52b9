/* Numbers the states of each process's executable mappings.
 *
 * A generation is never reused, and within one an address always means the same code. That is
 * what lets a sample be counted without its time. */
#ifndef GENERATION_H
#define GENERATION_H

#include "core/filter.h"
#include "core/rules.h"

struct space {
	/* 0 once the mappings have changed. */
	u64 generation;
	/* These two tell a process from the one before it with the same PID, and across an exec. */
	u64 start_time;
	u64 exec_id;
};

/* The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct space);
} spaces SECTION(".maps");

/* A new generation makes the sample urgent, because user space may not know its process yet. */
INLINE u64 current_generation(struct task_struct *task, struct draft *draft)
{
	u32 tgid = draft->sample.tgid;
	struct space *known = bpf_map_lookup_elem(&spaces, &tgid);
	struct space now = {
		.start_time = task->group_leader->start_time,
		.exec_id = task->self_exec_id,
	};

	if (known && known->start_time == now.start_time && known->exec_id == now.exec_id) {
		u64 generation = known->generation;

		if (generation)
			return generation;
	}
	now.generation = unique_number(&draft->sample);
	bpf_map_update_elem(&spaces, &tgid, &now, 0);
	draft->is_urgent = 1;
	return now.generation;
}

/* Whether the table has the generation's mappings, and no generated code over the whole range. */
INLINE int is_new_code(u64 generation, u64 start, u64 end)
{
	struct unwind_table *table = array_entry(&unwind_table, 0);
	u64 range = look_up(generation);
	struct mapping *mapping;

	if (!table || !range)
		return 0;
	mapping = &table->mappings[find_mapping(range, start) % MAX_MAPPINGS];
	return mapping->file != FILE_GENERATED || start < mapping->start || end > mapping->end;
}

/* Ends the generation of a thread that is mapping code, before any of that code can run.
 *
 * When perf writes the record of a new executable mapping, it wakes the reader by an irq_work,
 * which interrupts the thread inside its system call. Only watched processes have such records, and
 * irq_work is otherwise rare, so no other process pays for this. User space also ends a generation
 * when a record gives an address another meaning, which covers the rarer ways to map code. */
INLINE void note_new_code(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct registers *user = bpf_task_pt_regs(task);
	u64 call = SYSCALL_NUMBER(user), start;
	struct runtime *runtime;
	struct space *known;
	u32 tgid;

	if (!(IS_MMAP(call) || IS_MPROTECT(call)) || !(SYSCALL_ARGUMENT_2(user) & PROT_EXEC))
		return;
	start = SYSCALL_ARGUMENT_0(user);
	tgid = visible_tgid(task);
	known = bpf_map_lookup_elem(&spaces, &tgid);
	if (!known)
		return;
	/* A JIT compiler keeps its generation when it fills the addresses that it has reserved, or
	 * flips its pages between writable and executable. */
	runtime = bpf_map_lookup_elem(&runtimes, &tgid);
	if (runtime && start - runtime->code_start < runtime->code_bytes &&
	    SYSCALL_ARGUMENT_3(user) & MAP_ANONYMOUS && IS_MMAP(call))
		return;
	if (IS_MMAP(call) ||
	    is_new_code(known->generation, start, start + SYSCALL_ARGUMENT_1(user)))
		known->generation = 0;
}

#endif
