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
