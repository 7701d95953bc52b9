/* Counts a sample in the kernel if its stack has crossed to user space before, else sends it.
 *
 * A counter exists only for a stack that was sent. So a full table degrades to sending every
 * sample, and a full ring to a counted loss; neither can merge or hide one. */
#ifndef COUNT_H
#define COUNT_H

#include "hash.h"

#ifdef OFF_CPU
/* A wait's time is added when it ends. */
#define SAMPLE_WEIGHT 0
#else
#define SAMPLE_WEIGHT 1
#endif

/* User space switches tables at half full, where a longer run of taken slots is rare. */
#define MAX_SLOTS_TRIED 8

/* Two open-addressed tables. One counts while user space empties the other. */
SHARED_ARRAY(counters, struct counter, 2 * COUNTERS_PER_TABLE);

INLINE struct counter *slot(u64 hash, u32 table, u32 step)
{
	u32 index = (hash + step) % COUNTERS_PER_TABLE;

	return array_entry(&counters, table * COUNTERS_PER_TABLE + index);
}

INLINE int raise_counter(u64 hash, u32 table, u64 weight)
{
	for (u32 step = 0; step < MAX_SLOTS_TRIED; step++) {
		struct counter *counter = slot(hash, table, step);

		if (!counter || counter->hash == 0)
			return 0;
		if (counter->hash == hash) {
			__sync_fetch_and_add(&counter->count, weight);
			return 1;
		}
	}
	return 0;
}

INLINE void add_counter(const struct sample *sample)
{
	for (u32 step = 0; step < MAX_SLOTS_TRIED; step++) {
		struct counter *counter = slot(sample->hash, sample->table, step);
		u64 before;

		if (!counter)
			return;
		before = __sync_val_compare_and_swap(&counter->hash, 0, sample->hash);
		if (before == 0 || before == sample->hash)
			return;
	}
}

/* The reader comes by on a timer, unless the record is urgent or the ring is filling up. */
INLINE u64 wakeup(int urgent)
{
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.ring_bytes / 4)
		urgent = 1;
	return urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

INLINE int send(struct draft *draft, int urgent)
{
	u64 flags = wakeup(urgent);
	u64 bytes = draft_words(draft) * 8;

	OPAQUE(bytes);
	if (bytes > sizeof(*draft))
		return 0;
	return !bpf_ringbuf_output(&ring, draft, bytes, flags);
}

/* Gives 0 if the sample is lost. */
INLINE int count(struct draft *draft, int urgent)
{
	hash_sample();
	if (raise_counter(draft->sample.hash, draft->sample.table, SAMPLE_WEIGHT))
		return 1;
	if (!send(draft, urgent))
		return 0;
	add_counter(&draft->sample);
	return 1;
}

#endif
