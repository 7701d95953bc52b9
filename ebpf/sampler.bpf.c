/* The BPF programs: one takes samples, the others keep its view of the processes true. */
#include "count.h"
#include "facts.h"
#include "filter.h"
#include "generation.h"
#include "handover.h"
#include "ignored.h"
#include "python.h"
#include "walk.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

/* Kernel threads and the workers of io_uring, vhost and KVM never were in user space. A task inside
 * exec or exit has registers that no longer match its memory. */
INLINE int has_user_stack(struct task_struct *task)
{
	return task->mm &&
	       !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER | PF_EXITING)) &&
	       !is_in_execve(task);
}

INLINE void take_kernel_stack(void *context, u64 most, struct draft *draft)
{
	long bytes = bpf_get_stack(context, draft->frames, MAX_KERNEL_FRAMES * 8, 0);
	u32 frames = bytes > 0 ? (u64)bytes / 8 : 0;

	if (frames == 0 || frames >= settings.max_kernel_frames)
		draft->sample.flags |= KERNEL_STACK_CUT;
	draft->sample.kernel_frames = frames < most ? frames : most;
}

/* Gives whether the sample is urgent: the process's generation is new, or some Python code is. */
GLOBAL int take_user_stack(u32 most)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct draft *draft = array_entry(&drafts, 0);
	struct sample *sample = &draft->sample;
	int new_generation = 0, is_python;

	if (!cpu || !draft || !has_user_stack(task))
		return 0;
	sample->flags |= HAS_USER_STACK;
	if (most == 0)
		return 0;
	sample->start_stack = task->mm->start_stack;
	sample->end_code = task->mm->end_code;
	sample->exec_pages = task->mm->exec_vm;
	sample->generation = current_generation(task, sample->tgid, cpu, &new_generation);
	is_python = runs_python(sample->tgid);
	/* Most of an interpreter's native frames are not shown, so any may be among the first few.
	 */
	walk_user_stack(task, is_python ? MAX_USER_FRAMES : most, draft);
	if (sample->cut == CUT_HANDED_OVER && !hand_over(task, draft)) {
		add_frame(draft, draft->cursor.ip - !draft->cursor.interrupted);
		sample->cut = CUT_OVERLOAD;
	}
	return (is_python && walk_python_stack()) || new_generation;
}

/* Gives 0 if the sample is lost. */
GLOBAL int deliver(int one_by_one, int urgent)
{
	struct draft *draft = array_entry(&drafts, 0);

	if (!draft)
		return 0;
	if (draft->sample.cut == CUT_HANDED_OVER)
		return send(draft, 1);
	return one_by_one ? send(draft, urgent) : count(draft, urgent);
}

SECTION("perf_event") int on_sample(struct registers *interrupted)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct control *state = array_entry(&control, 0);
	struct draft *draft = array_entry(&drafts, 0);
	u32 index = bpf_get_attach_cookie(interrupted) % MAX_PROBES;
	const volatile struct probe *probe = &settings.probes[index];
	u32 tgid = visible_tgid(task);
	struct ignored_key key = { .tgid = tgid };
	struct sample *sample;
	int urgent;

	if (!cpu || !state || !draft || !is_wanted(task, tgid, state) || !passes(probe, task, tgid))
		return 0;
	if (is_ignored(task, &key))
		return 0;
	/* Atomic for its barrier: the table must be read after user space can see this. */
	__sync_fetch_and_add(&cpu->sequence, 1);
	cpu->taken++;

	sample = &draft->sample;
	*sample = (struct sample){ .tgid = tgid, .table = state->table & 1, .probe = index };
	sample->cpu = bpf_get_smp_processor_id();
	sample->tid = visible_tid(task);
	sample->incarnation = key.incarnation;
	note_facts(probe, task, interrupted, sample);
	if (!IN_USER_MODE(interrupted->cs)) {
		sample->flags |= IN_KERNEL;
		if (probe->kernel_frames)
			take_kernel_stack(interrupted, probe->kernel_frames, draft);
	}
	urgent = take_user_stack(probe->user_frames);
	/* After the generation, so that every mapping of the generation is older than this. */
	sample->time_ns = bpf_ktime_get_ns();

	/* User space may not know a new generation's process yet, and must look while it lives. */
	if (!deliver((probe->flags & ONE_BY_ONE) != 0, urgent))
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

SECTION("raw_tracepoint/irq_work_entry") int on_irq_work(void)
{
	note_new_code();
	return 0;
}
