/* Keeps each thread's open wait where both BPF and user space can end it.
 *
 * Whoever replaces `since_us` atomically owns the time up to then, so none counts twice. */
#ifndef WAITS_H
#define WAITS_H

#include "core/count.h"

SHARED_ARRAY(wait_control, struct wait_control, 1);
/* The loader sets the length to WAIT_BUCKETS if waits are timed. */
SHARED_ARRAY(waits, struct wait_bucket, 1);

INLINE u32 bucket_of(u64 task)
{
	return mix(settings.seed, task) % WAIT_BUCKETS;
}

/* Gives the place in the task's bucket that `owner` has, or WAITS_PER_BUCKET. */
GLOBAL u32 find_place(u64 task, u64 owner)
{
	struct wait_bucket *bucket = array_entry(&waits, bucket_of(task));

	for (u32 place = 0; bucket && place < WAITS_PER_BUCKET; place++)
		if (bucket->tasks[place] == owner)
			return place;
	return WAITS_PER_BUCKET;
}

/* Like find_place, but takes a free place if the task has none. */
GLOBAL u32 claim_place(u64 task)
{
	struct wait_bucket *bucket = array_entry(&waits, bucket_of(task));
	u32 known = find_place(task, task);

	if (known < WAITS_PER_BUCKET)
		return known;
	for (u32 place = 0; bucket && place < WAITS_PER_BUCKET; place++) {
		u64 before = __sync_val_compare_and_swap(&bucket->tasks[place], 0, task);

		if (before == 0 || before == task)
			return place;
	}
	return WAITS_PER_BUCKET;
}

INLINE struct wait *wait_at(u64 task, u64 place)
{
	struct wait_bucket *bucket = array_entry(&waits, bucket_of(task));

	OPAQUE(place);
	return bucket && place < WAITS_PER_BUCKET ? &bucket->waits[place] : NULL;
}

INLINE struct wait *find_wait(u64 task)
{
	return wait_at(task, find_place(task, task));
}

INLINE void free_place(u64 task)
{
	struct wait_bucket *bucket = array_entry(&waits, bucket_of(task));
	u64 place = find_place(task, task);

	OPAQUE(place);
	if (!bucket || place >= WAITS_PER_BUCKET)
		return;
	bucket->waits[place] = (struct wait){};
	__sync_lock_test_and_set(&bucket->tasks[place], 0);
}

INLINE u64 now_us(void)
{
	return bpf_ktime_get_ns() / 1000;
}

/* The length of the part of a span that lies within the recording. */
GLOBAL u64 recorded_us(u64 start_us, u64 end_us)
{
	struct wait_control *limits = array_entry(&wait_control, 0);

	if (!limits)
		return 0;
	start_us = start_us > limits->from_us ? start_us : limits->from_us;
	end_us = end_us < limits->until_us ? end_us : limits->until_us;
	return end_us > start_us ? end_us - start_us : 0;
}

/* Takes the thread's time on a CPU since the last call. A switch may interrupt this. */
GLOBAL u64 take_run_time(u64 task)
{
	struct wait *wait = find_wait(task);
	u64 since, now, run_us = 0;

	if (!wait)
		return 0;
	since = *(volatile u64 *)&wait->running_since_us;
	now = now_us();
	if (since && !wait->since_us &&
	    __sync_val_compare_and_swap(&wait->running_since_us, since, now) == since)
		run_us = recorded_us(since, now);
	return run_us + __sync_lock_test_and_set(&wait->ran_us, 0);
}

/* For a thread that is on a CPU, and may not have been seen to get there. */
GLOBAL int start_running(u64 task)
{
	struct wait *wait = wait_at(task, claim_place(task));

	if (wait && !wait->since_us)
		__sync_val_compare_and_swap(&wait->running_since_us, 0, now_us());
	return 0;
}

GLOBAL int stop_running(u64 task, u64 now)
{
	struct wait *wait = find_wait(task);
	u64 since = wait ? __sync_lock_test_and_set(&wait->running_since_us, 0) : 0;

	if (since)
		__sync_fetch_and_add(&wait->ran_us, recorded_us(since, now));
	return 0;
}

/* Adds to the counter of the stack `key`, or else sends the time. A key of 0 loses it. */
GLOBAL int charge(u64 key, u64 weight_us)
{
	struct cpu_state *cpu = cpu_of(SOURCE_SWITCH);
	struct control *state = array_entry(&control, 0);
	struct waited record = { record_header(RECORD_WAITED, SOURCE_SWITCH), key, weight_us };

	if (!cpu || !state || weight_us == 0)
		return 0;
	cpu->taken += weight_us;
	if (key && raise_counter(key, table_of(SOURCE_SWITCH, state->table & 1), weight_us))
		return 0;
	if (!key || bpf_ringbuf_output(&ring, &record, sizeof(record), wakeup(0)))
		cpu->lost += weight_us;
	return 0;
}

#endif
