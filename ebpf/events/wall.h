/* Completes the timing of waits to all of a thread's life: its birth, wake-ups, runs and exit.
 *
 * Time on a CPU is measured from the switches too. A tick of the clock takes all of it that the
 * thread has had since its last tick, so the total is exact and only the stacks are sampled. */
#ifndef WALL_H
#define WALL_H

#include "events/clock.h"
#include "events/sleepers.h"

SECTION("perf_event") int on_running(struct registers *interrupted)
{
	u32 probe = bpf_get_attach_cookie(interrupted);
	u64 task = bpf_get_current_task(), run_us;

	if (!is_waiter(bpf_get_current_task_btf()))
		return STAGE_RESULT(SOURCE_RUNNING);
	start_running(task);
	run_us = take_run_time(task);
	if (run_us)
		take_perf_sample(interrupted, SOURCE_RUNNING, probe, run_us);
	return STAGE_RESULT(SOURCE_RUNNING);
}

/* This can interrupt the other programs, so it only notes the time. */
SECTION("raw_tracepoint/sched_wakeup") int on_wakeup(u64 *arguments)
{
	struct wait *wait = find_wait(arguments[0]);

	if (wait && wait->since_us)
		__sync_val_compare_and_swap(&wait->woken_us, 0, now_us());
	return 0;
}

/* A new thread waits for a CPU before it has a stack. */
SECTION("tp_btf/sched_wakeup_new") int on_birth(struct task_struct **arguments)
{
	struct wait_control *limits = array_entry(&wait_control, 0);
	struct task_struct *task = arguments[0];
	u64 address = address_of(task), key;
	struct wait *wait;

	if (!limits || now_us() >= limits->until_us || !is_waiter(task))
		return 0;
	wait = wait_at(address, claim_place(address));
	key = new_key(limits);
	if (!send_without_stack(task, SOURCE_SWITCH, MARK_PREEMPTED, key, 0))
		key = 0;
	if (wait)
		open_wait(wait, key, now_us(), 1);
	return 0;
}

/* A COMMAND becomes a target by its exec. */
SECTION("raw_tracepoint/sched_process_exec") int on_exec(void)
{
	if (is_waiter(bpf_get_current_task_btf()))
		start_running(bpf_get_current_task());
	return 0;
}

SECTION("raw_tracepoint/sched_process_exit") int on_exit(void)
{
	send_unsampled(bpf_get_current_task_btf(), take_run_time(bpf_get_current_task()));
	return 0;
}

#endif
