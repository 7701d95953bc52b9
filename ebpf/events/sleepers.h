/* Finds the threads that wait and have no stack yet, for user space to walk.
 *
 * This runs in the profiler's own thread, which can be preempted: it touches nothing per CPU. */
#ifndef SLEEPERS_H
#define SLEEPERS_H

#include "events/switch.h"

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct sleeper);
} sleeper_draft SECTION(".maps");

/* The field is an int or a byte, 0 or 1, and a kernel for one CPU has none. */
INLINE int is_on_cpu(struct task_struct *task)
{
	u8 on_cpu = 0;

	if (__builtin_preserve_field_info(task->on_cpu, 2))
		bpf_probe_read_kernel(&on_cpu, sizeof(on_cpu), &task->on_cpu);
	return on_cpu;
}

INLINE int is_waiting(struct task_struct *task)
{
	u32 state = READ(task->__state);

	return (state != TASK_RUNNING || settings.flags & WALL_CLOCK) &&
	       !(state & (TASK_DEAD | TASK_NEW)) && !is_on_cpu(task);
}

INLINE u64 switches_of(struct task_struct *task)
{
	return READ(task->nvcsw) + READ(task->nivcsw);
}

INLINE u64 new_key(struct wait_control *limits)
{
	return KEY_SLEEPER | __sync_fetch_and_add(&limits->sleepers, 1);
}

/* Opens a wait whose start was not seen, unless the thread runs meanwhile. */
INLINE void open_unseen_wait(struct task_struct *task, struct wait *wait)
{
	u64 switches = switches_of(task);
	u64 now = now_us();

	if (!is_waiting(task) || __sync_val_compare_and_swap(&wait->since_us, 0, now))
		return;
	wait->woken_us = 0;
	if (READ(task->__state) == TASK_RUNNING)
		__sync_val_compare_and_swap(&wait->woken_us, 0, NEVER_WOKEN);
	if (is_waiting(task) && switches_of(task) == switches)
		wait->began_us = 0;
	else
		__sync_val_compare_and_swap(&wait->since_us, now, 0);
}

/* Sends the time on a CPU that no tick of the clock has taken. */
INLINE void send_unsampled(struct task_struct *task, u64 run_us)
{
	if (run_us && is_waiter(task))
		send_without_stack(task, SOURCE_RUNNING, MARK_UNSAMPLED, 0, run_us);
}

/* Begins to time a thread that is running, or takes what is left of that time at the end. */
INLINE void time_runs(struct task_struct *task)
{
	struct wait_control *limits = array_entry(&wait_control, 0);

	if (limits && now_us() >= limits->until_us)
		send_unsampled(task, take_run_time(address_of(task)));
	else if (is_on_cpu(task) && is_waiter(task))
		start_running(address_of(task));
}

INLINE void describe_sleeper(struct task_struct *task, u64 key, struct sleeper *sleeper)
{
	struct registers *user = (struct registers *)sleeper->registers;
	struct sample *sample = &sleeper->sample;

	describe_waiter(task, sample);
	sample->hash = key;
	sample->time_ns = bpf_ktime_get_ns();
	if (switch_probe()->kernel_frames) {
		long bytes = bpf_get_task_stack(task, sleeper->frames, sizeof(sleeper->frames), 0);

		sample->kernel_frames = bytes > 0 ? (u64)bytes / 8 : 0;
		if (bytes <= 0 || sample->kernel_frames >= settings.max_kernel_frames)
			sample->flags |= KERNEL_STACK_CUT;
	}
	if (!has_user_stack(task))
		return;
	sample->flags |= HAS_USER_STACK;
	if (!switch_probe()->user_frames)
		return;
	sample->generation = key;
	sample->start_stack = task->mm->start_stack;
	sample->end_code = task->mm->end_code;
	bpf_probe_read_kernel(user, sizeof(*user), bpf_task_pt_regs(task));
	sample->cut = IS_32_BIT(user) ? CUT_32_BIT : CUT_HANDED_OVER;
	sleeper->stack_start = STACK_POINTER(user) - RED_ZONE_BYTES;
	sleeper->stack_end = stack_end(task, STACK_POINTER(user), 0);
	sleeper->thread_pointer = THREAD_POINTER(task);
}

INLINE void list_sleeper(void *file, struct task_struct *task)
{
	struct wait_control *limits = array_entry(&wait_control, 0);
	struct sleeper *sleeper = array_entry(&sleeper_draft, 0);
	struct wait *wait;
	u64 address = address_of(task), key;
	u32 place;

	if (!limits || !sleeper || !is_waiting(task))
		return;
	/* A wait stays open when its process comes to be ignored, and must not count as lost. */
	wait = find_wait(address);
	if (!(wait && wait->since_us) && !is_waiter(task))
		return;
	place = claim_place(address);
	wait = wait_at(address, place);
	if (!wait) {
		limits->untimed_sleepers++;
		return;
	}
	open_unseen_wait(task, wait);
	key = new_key(limits);
	if (!wait->since_us || __sync_val_compare_and_swap(&wait->key, 0, key))
		return;
	sleeper->bucket = bucket_of(address);
	sleeper->place = place;
	describe_sleeper(task, key, sleeper);
	if (wait->woken_us == NEVER_WOKEN)
		sleeper->sample.flags |= MARK_PREEMPTED;
	/* When the reader's buffer is full, the kernel shows us this task again. */
	if (bpf_seq_write(file, sleeper, sizeof(*sleeper)))
		__sync_val_compare_and_swap(&wait->key, key, 0);
}

SECTION("iter/task") int on_task(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (!task)
		return 0;
	if (settings.flags & WALL_CLOCK)
		time_runs(task);
	list_sleeper(context->meta->seq, task);
	return 0;
}

#endif
