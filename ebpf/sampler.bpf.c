/* The BPF programs: one takes samples, the others keep its view of the processes true. */
#include "count.h"
#include "filter.h"
#include "generation.h"
#include "handover.h"
#include "walk.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

/* Kernel threads and io_uring workers never were in user space. A task inside exec or exit has
 * registers that no longer match its memory. */
INLINE int has_user_stack(struct task_struct *task)
{
	return task->mm && !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING)) &&
	       !is_in_execve(task);
}

INLINE void take_kernel_stack(void *context, struct draft *draft)
{
	long bytes = bpf_get_stack(context, draft->frames, MAX_KERNEL_FRAMES * 8, 0);
	u32 frames = bytes > 0 ? (u64)bytes / 8 : 0;

	draft->sample.kernel_frames = frames;
	if (frames == 0 || frames >= settings.max_kernel_frames)
		draft->sample.flags |= KERNEL_STACK_CUT;
}

INLINE void name_task(struct task_struct *task, struct sample *sample)
{
	bpf_probe_read_kernel(sample->process_name, 16, task->group_leader->comm);
	if (settings.flags & WANT_THREAD_NAME)
		bpf_probe_read_kernel(sample->thread_name, 16, task->comm);
}

SECTION("perf_event") int on_sample(struct registers *interrupted)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct control *state = array_entry(&control, 0);
	struct draft *draft = array_entry(&drafts, 0);
	u32 tgid = visible_tgid(task);
	struct sample *sample;
	int new_generation = 0;

	if (!cpu || !state || !draft || !is_wanted(task, tgid, state))
		return 0;
	/* Atomic for its barrier: the table must be read after user space can see this. */
	__sync_fetch_and_add(&cpu->sequence, 1);
	cpu->taken++;

	sample = &draft->sample;
	*sample = (struct sample){ .tgid = tgid, .table = state->table & 1 };
	sample->cpu = bpf_get_smp_processor_id();
	sample->tid = visible_tid(task);
	name_task(task, sample);
	if (!IN_USER_MODE(interrupted->cs)) {
		sample->flags |= IN_KERNEL;
		if (settings.flags & WANT_KERNEL_STACK)
			take_kernel_stack(interrupted, draft);
	}
	if (has_user_stack(task)) {
		sample->flags |= HAS_USER_STACK;
		if (settings.flags & WANT_USER_STACK) {
			sample->start_stack = task->mm->start_stack;
			sample->end_code = task->mm->end_code;
			sample->generation = current_generation(task, tgid, cpu, &new_generation);
			walk_user_stack(task, draft);
			if (sample->cut == CUT_HANDED_OVER && !hand_over(task, draft)) {
				add_frame(draft, draft->cursor.ip - !draft->cursor.interrupted);
				sample->cut = CUT_OVERLOAD;
			}
		}
	}
	/* After the generation, so that every mapping of the generation is older than this. */
	sample->time_ns = bpf_ktime_get_ns();

	/* User space may not know this process yet, and must look while it lives. */
	if (!(sample->cut == CUT_HANDED_OVER ? send(draft, 1) : count(draft, new_generation)))
		cpu->lost++;
	__sync_fetch_and_add(&cpu->sequence, 1);
	/* The perf event has no buffer to write the sample to. */
	return 0;
}

SECTION("raw_tracepoint/sched_process_fork") int on_fork(struct task_struct **arguments)
{
	list_child(arguments[0], arguments[1]);
	return 0;
}

/* Only the first argument is the same in all kernels. */
SECTION("raw_tracepoint/mmap_lock_released") int on_mmap_unlock(struct mm_struct **arguments)
{
	note_mappings(arguments[0]);
	return 0;
}
