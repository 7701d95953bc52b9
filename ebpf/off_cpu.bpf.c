/* The object for --off-cpu: the sampler with these programs, which a CPU recording never sees. */
#define OFF_CPU
#include "sampler.bpf.c" /* NOLINT(bugprone-suspicious-include) */

#include "off_cpu.h"
#include "sleepers.h"

SECTION("raw_tracepoint/sched_switch") int on_switch(u64 *arguments)
{
	note_switch(arguments);
	return 0;
}

SECTION("raw_tracepoint/sched_exit_tp") int on_run(void)
{
	note_running();
	return 0;
}

/* Takes on_run's place if there is a minimum. Attached to sys_exit before Linux 6.16. */
SECTION("raw_tracepoint/sched_exit_tp") int on_resume(void *context)
{
	walk_late(context, note_running());
	return 0;
}

SECTION("iter/task") int on_task(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (task)
		list_sleeper(context->meta->seq, task);
	return 0;
}
