/* Counts a sample in the kernel if its stack has crossed to user space before, else sends it.
 *
 * A counter exists only for a stack that was sent. So a full table degrades to sending every
 * sample, and a full ring to a counted loss; neither can merge or hide one. */
#ifndef COUNT_H
#define COUNT_H

#include "maps.h"

#ifdef OFF_CPU
/* A wait's time is added when it ends. */
#define SAMPLE_WEIGHT 0
#else
#define SAMPLE_WEIGHT 1
#endif

/* User space switches tables at half full, where a longer run of taken slots is rare. */
#define MAX_SLOTS_TRIED 8
#define FIRST_KEY_WORD (__builtin_offsetof(struct sample, generation) / 8)
#define HEADER_WORDS (sizeof(struct sample) / 8)
#define DRAFT_WORDS (sizeof(struct draft) / 8)

/* Two open-addressed tables. One counts while user space empties the other. */
SHARED_ARRAY(counters, struct counter, 2 * COUNTERS_PER_TABLE);

INLINE u64 mix(u64 hash, u64 word)
{
	/* Odd constants with well-spread bits. Each step is a bijection of the hash. */
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
	return hash ^ hash >> 29;
}

INLINE u64 draft_words(const struct draft *draft)
{
	return HEADER_WORDS + draft->sample.kernel_frames + draft->sample.user_frames +
	       draft->sample.python_words;
}

static long hash_word(u32 step, struct draft **state)
{
	struct draft *draft = *state;
	u64 index = FIRST_KEY_WORD + step;

	OPAQUE(index);
	if (index >= DRAFT_WORDS)
		return LOOP_STOP;
	draft->sample.hash = mix(draft->sample.hash, ((u64 *)draft)[index]);
	return LOOP_GO_ON;
}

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
	struct draft *state = draft;

	draft->sample.hash = settings.seed;
	bpf_loop(draft_words(draft) - FIRST_KEY_WORD, hash_word, &state, 0);
	draft->sample.hash |= 1ULL << 63;
	if (raise_counter(draft->sample.hash, draft->sample.table, SAMPLE_WEIGHT))
		return 1;
	if (!send(draft, urgent))
		return 0;
	add_counter(&draft->sample);
	return 1;
}

#endif
