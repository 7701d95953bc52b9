/* Times each wait from the switch away from a thread to the switch back, and finds its stack.
 *
 * User memory can be read only in the thread's own context, so the stack is walked as it leaves.
 * After a wait below the minimum, the next walk is put off until that wait has proved long.
 *
 * No sampling program is loaded beside these, and those that use the draft cannot be preempted.
 * A ring wakes its reader by irq_work, which is safe under the run queue's lock. */
#ifndef OFF_CPU_H
#define OFF_CPU_H

#include "facts.h"
#include "handover.h"
#include "ignored.h"
#include "waits.h"

INLINE u64 now_us(void)
{
	return bpf_ktime_get_ns() / 1000;
}

/* The profiler's own waits are left out: reading about them would cause more of them. */
INLINE int is_waiter(struct task_struct *task, const struct wait_control *limits)
{
	struct control *state = array_entry(&control, 0);
	u32 tgid = visible_tgid(task);
	struct ignored_key key = { .tgid = tgid };

	return state && tgid != 0 && tgid != limits->own_tgid && is_wanted(task, tgid, state) &&
	       !is_ignored(task, &key);
}

INLINE void describe_waiter(struct task_struct *task, struct sample *sample)
{
	struct ignored_key key = {};

	is_ignored(task, &key);
	/* A compound literal would be built on the stack, which Linux 6.1 finds too large. */
	__builtin_memset(sample, 0, sizeof(*sample));
	sample->flags = IN_KERNEL;
	sample->incarnation = key.incarnation;
	sample->tgid = visible_tgid(task);
	sample->tid = visible_tid(task);
	sample->cpu = bpf_get_smp_processor_id();
	note_facts(&settings.probes[0], task, NULL, sample);
}

/* Makes the current thread's stack known to user space. Gives its key, or 0 if the ring is full. */
INLINE u64 introduce_stack(void *context, struct cpu_state *cpu, u32 kernel_frames)
{
	struct control *state = array_entry(&control, 0);
	struct draft *draft = array_entry(&drafts, 0);
	int urgent;

	if (!state || !draft)
		return 0;
	describe_waiter(bpf_get_current_task_btf(), &draft->sample);
	draft->sample.table = state->table & 1;
	if (kernel_frames)
		take_kernel_stack(context, kernel_frames, draft);
	urgent = take_user_stack(settings.probes[0].user_frames);
	draft->sample.time_ns = bpf_ktime_get_ns();
	/* A stack that is handed over has no hash, and keeps this unique key. */
	draft->sample.hash = ++cpu->generations << 16 | draft->sample.cpu;
	return deliver(0, urgent) ? draft->sample.hash : 0;
}

/* Whether the thread will pass the hook for walks that were put off, with this user stack. */
INLINE int may_put_off(struct task_struct *task, const struct wait_control *limits)
{
	struct registers *user = bpf_task_pt_regs(task);

	if (limits->late_hook == LATE_AT_SYSCALL_EXIT)
		return has_user_stack(task) && IN_SYSCALL(READ(user->orig_ax), READ(user->ax));
	return limits->late_hook == LATE_AT_RESUME;
}

INLINE void begin_wait(void *context, u64 address, struct cpu_state *cpu,
		       struct wait_control *limits)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait *wait;
	u64 now = now_us();

	if (now >= limits->until_us || !is_waiter(task, limits))
		return;
	wait = wait_at(address, claim_place(address));
	if (!wait) {
		cpu->untimed_waits++;
		return;
	}
	/* The end of its last wait was not seen. */
	cpu->untimed_waits += wait->since_us != 0;
	wait->put_off = wait->was_short && may_put_off(task, limits);
	wait->key = 0;
	if (!wait->put_off)
		wait->key = introduce_stack(context, cpu, settings.probes[0].kernel_frames);
	wait->began_us = now;
	__sync_lock_test_and_set(&wait->since_us, now);
}

GLOBAL int end_wait(u64 task)
{
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct wait_control *limits = array_entry(&wait_control, 0);
	struct wait *wait = find_wait(task);
	u64 since, now, end, key, weight_us;

	if (!cpu || !limits || !wait)
		return 0;
	since = __sync_lock_test_and_set(&wait->since_us, 0);
	if (!since)
		return 0;
	key = __sync_lock_test_and_set(&wait->key, 0);
	now = now_us();
	since = since > limits->from_us ? since : limits->from_us;
	end = now < limits->until_us ? now : limits->until_us;
	weight_us = end > since ? end - since : 0;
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
INLINE void note_switch(u64 *arguments)
{
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct wait_control *limits = array_entry(&wait_control, 0);
	u32 state = bpf_get_current_task_btf()->__state;

	if (!cpu || !limits)
		return;
	__sync_fetch_and_add(&cpu->sequence, 1);
	if (state & TASK_DEAD)
		forget_thread(arguments[1]);
	else if (state != TASK_RUNNING && !(u8)arguments[0])
		begin_wait(arguments, arguments[1], cpu, limits);
	end_wait(arguments[2]);
	__sync_fetch_and_add(&cpu->sequence, 1);
}

/* Gives the current thread's wait, ended. The switch to a thread is traced as the one before it,
 * and a sandbox's kernel may run no BPF as its own threads: then the wait is still open. */
INLINE struct wait *note_running(void)
{
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct wait *wait = find_wait(bpf_get_current_task());

	if (cpu && wait && wait->since_us) {
		__sync_fetch_and_add(&cpu->sequence, 1);
		end_wait(bpf_get_current_task());
		__sync_fetch_and_add(&cpu->sequence, 1);
	}
	return wait;
}

/* Walks the stack of a wait that has proved long. */
INLINE void walk_late(void *context, struct wait *wait)
{
	struct cpu_state *cpu = array_entry(&cpus, bpf_get_smp_processor_id());
	struct wait_control *limits = array_entry(&wait_control, 0);
	u32 kernel_frames = settings.probes[0].kernel_frames;
	u64 key;

	if (!cpu || !limits || !wait || !wait->owed_us)
		return;
	/* By then the kernel frames that blocked have returned. */
	if (limits->late_hook == LATE_AT_SYSCALL_EXIT)
		kernel_frames = 0;
	__sync_fetch_and_add(&cpu->sequence, 1);
	key = introduce_stack(context, cpu, kernel_frames);
	charge(key, __sync_lock_test_and_set(&wait->owed_us, 0));
	__sync_fetch_and_add(&cpu->sequence, 1);
}

#endif
