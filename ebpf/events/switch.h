/* Times each wait from the switch away from a thread to the switch back, and finds its stack.
 *
 * User memory can be read only in the thread's own context, so the stack is walked as it leaves.
 * With WALL_CLOCK, a thread that is preempted waits too, and a wake-up splits a wait in two.
 * After a wait below the minimum, the next walk is put off until that wait has proved long.
 *
 * The programs that use the workspace cannot be preempted. A clock that interrupts one has its own.
 * A ring wakes its reader by irq_work, which is safe under the run queue's lock. */
#ifndef SWITCH_H
#define SWITCH_H

#include "core/entry.h"
#include "events/waits.h"

/* What an entry leaves for the finish. */
struct switch_event {
	/* The thread whose stack is walked, and the one that it leaves the CPU to. */
	u64 waiter, next;
	/* When the wait began, or 0 for a walk that was put off. */
	u64 began_us;
	u64 is_preempted;
};

INLINE const volatile struct probe *switch_probe(void)
{
	return &settings.probes[settings.first_probes[SOURCE_SWITCH] % MAX_PROBES];
}

/* The profiler's own waits are left out: reading about them would cause more of them. */
INLINE int is_waiter(struct task_struct *task)
{
	struct control *state = array_entry(&control, 0);
	u32 tgid = visible_tgid(task);

	return state && tgid != 0 && tgid != settings.own_tgid && is_wanted(task, tgid, state) &&
	       !is_ignored(task, tgid);
}

INLINE void describe_waiter(struct task_struct *task, struct sample *sample)
{
	describe_task(task, settings.first_probes[SOURCE_SWITCH], sample);
	sample->flags = IN_KERNEL;
	sample->header = record_header(RECORD_SAMPLE, SOURCE_SWITCH);
}

/* Walks the current thread's stack, and goes on in switch_finish. */
INLINE void walk_waiter(void *context, struct switch_event event, u32 kernel_frames)
{
	struct workspace *workspace = workspace_of(SOURCE_SWITCH);
	struct control *state = array_entry(&control, 0);
	struct draft *draft;

	if (!state || !workspace)
		return;
	*VIEW(switch_event, workspace->event) = event;
	draft = &workspace->draft;
	describe_waiter(bpf_get_current_task_btf(), &draft->sample);
	draft->sample.table = state->table & 1;
	if (event.is_preempted)
		draft->sample.flags |= MARK_PREEMPTED;
	if (kernel_frames)
		take_kernel_stack(context, kernel_frames, draft);
	go_to_walker(context, &switch_stages, draft);
}

/* Whether the thread will pass the hook for walks that were put off, with this user stack. */
INLINE int may_put_off(struct task_struct *task, const struct wait_control *limits)
{
	struct registers *user = bpf_task_pt_regs(task);

	if (limits->late_hook == LATE_AT_SYSCALL_EXIT)
		return has_user_stack(task) && IN_SYSCALL(user);
	return limits->late_hook == LATE_AT_RESUME;
}

INLINE void open_wait(struct wait *wait, u64 key, u64 began_us, int is_runnable)
{
	wait->woken_us = is_runnable ? NEVER_WOKEN : 0;
	wait->key = key;
	wait->began_us = began_us;
	__sync_lock_test_and_set(&wait->since_us, began_us);
}

/* Gives the time if the wait is to be opened once its stack has been walked, and else 0. `now` is 0
 * if the clock has not been read. */
GLOBAL u64 begin_wait(u64 address, u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait_control *limits = array_entry(&wait_control, 0);
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct wait *wait;

	if (!cpu || !limits || !is_waiter(task))
		return 0;
	now = now ?: now_us();
	if (now >= limits->until_us)
		return 0;
	wait = wait_at(address, claim_place(address));
	if (!wait) {
		cpu->untimed_waits++;
		return 0;
	}
	/* The end of its last wait was not seen. */
	cpu->untimed_waits += wait->since_us != 0;
	wait->put_off = wait->was_short && may_put_off(task, limits);
	wait->key = 0;
	if (!wait->put_off)
		return now;
	open_wait(wait, 0, now, 0);
	return 0;
}

/* `now` is 0 if the clock has not been read. */
GLOBAL int end_wait(u64 task, u64 now)
{
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct wait_control *limits = array_entry(&wait_control, 0);
	struct wait *wait = find_wait(task);
	u64 since, key, weight_us;

	if (!cpu || !limits || !wait)
		return 0;
	since = __sync_lock_test_and_set(&wait->since_us, 0);
	if (!since)
		return 0;
	key = __sync_lock_test_and_set(&wait->key, 0);
	now = now ?: now_us();
	weight_us = recorded_us(since, now);
	if (settings.flags & WALL_CLOCK) {
		u64 woken = wait->woken_us;
		u64 runnable_us = woken ? recorded_us(since > woken ? since : woken, now) : 0;

		charge(key ? key | KEY_WOKEN : 0, runnable_us);
		weight_us -= runnable_us;
		wait->running_since_us = now;
	}
	wait->was_short = now - wait->began_us < limits->min_us;
	if (wait->was_short)
		cpu->short_us += weight_us;
	else if (wait->put_off) /* User space may not have read a sleeper's stack in time. */
		__sync_fetch_and_add(&wait->owed_us, weight_us);
	else
		charge(key, weight_us);
	wait->put_off = 0;
	return 0;
}

GLOBAL int forget_thread(u64 task)
{
	struct wait *wait = find_wait(task);

	if (wait) {
		charge(0, __sync_lock_test_and_set(&wait->owed_us, 0));
		free_place(task);
	}
	return 0;
}

/* The arguments are `preempt`, `prev` and `next`. A fourth, the state, came only in Linux 5.18. */
SECTION("raw_tracepoint/sched_switch") int on_switch(u64 *arguments)
{
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct switch_event event = { .waiter = arguments[1], .next = arguments[2] };
	u32 state = bpf_get_current_task_btf()->__state;
	u64 now = 0;

	if (!cpu)
		return 0;
	FENCED_INCREMENT(&cpu->sequence);
	event.is_preempted = state == TASK_RUNNING || (u8)arguments[0];
	/* One reading ends the thread's run and begins its wait, so that no time is left out. */
	if (settings.flags & WALL_CLOCK && find_wait(event.waiter)) {
		now = now_us();
		stop_running(event.waiter, now);
	}
	if (state & TASK_DEAD)
		forget_thread(event.waiter);
	else if (!event.is_preempted || settings.flags & WALL_CLOCK)
		event.began_us = begin_wait(event.waiter, now);
	if (event.began_us) {
		walk_waiter(arguments, event, switch_probe()->kernel_frames);
		return 0;
	}
	end_wait(event.next, now);
	FENCED_INCREMENT(&cpu->sequence);
	return 0;
}

/* Gives the current thread's wait, ended. The switch to a thread is traced as the one before it,
 * and a sandbox's kernel may run no BPF as its own threads: then the wait is still open. */
INLINE struct wait *note_running(void)
{
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct wait *wait = find_wait(bpf_get_current_task());

	if (cpu && wait && wait->since_us) {
		FENCED_INCREMENT(&cpu->sequence);
		end_wait(bpf_get_current_task(), 0);
		FENCED_INCREMENT(&cpu->sequence);
	}
	return wait;
}

SECTION("raw_tracepoint/sched_exit_tp") int on_run(void)
{
	note_running();
	return 0;
}

/* Takes on_run's place if there is a minimum, and walks the stack of a wait that has proved long.
 * Attached to sys_exit before Linux 6.16. */
SECTION("raw_tracepoint/sched_exit_tp") int on_resume(void *context)
{
	struct wait *wait = note_running();
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct wait_control *limits = array_entry(&wait_control, 0);
	u32 kernel_frames = switch_probe()->kernel_frames;

	if (!cpu || !limits || !wait || !wait->owed_us)
		return 0;
	/* By then the kernel frames that blocked have returned. */
	if (limits->late_hook == LATE_AT_SYSCALL_EXIT)
		kernel_frames = 0;
	FENCED_INCREMENT(&cpu->sequence);
	walk_waiter(context, (struct switch_event){ .waiter = bpf_get_current_task() },
		    kernel_frames);
	return 0;
}

/* Makes the stack known to user space, without weight: a wait's time is added when it ends. */
SECTION("raw_tracepoint/stage") int switch_finish(void)
{
	struct workspace *workspace = workspace_of(SOURCE_SWITCH);
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct switch_event *event;
	struct wait *wait;
	u64 key;

	if (!workspace || !cpu)
		return 0;
	event = VIEW(switch_event, workspace->event);
	/* A stack that is handed over has no hash, and keeps this unique key. */
	workspace->draft.sample.hash = unique_number(&workspace->draft.sample);
	key = deliver(workspace) ? workspace->draft.sample.hash : 0;
	wait = find_wait(event->waiter);
	if (wait && event->began_us) {
		open_wait(wait, key, event->began_us, (int)event->is_preempted);
		end_wait(event->next, 0);
	} else if (wait) {
		charge(key, __sync_lock_test_and_set(&wait->owed_us, 0));
	}
	FENCED_INCREMENT(&cpu->sequence);
	return 0;
}

#endif
