/* Keeps the labels that a runtime finds for a sample, and bounds how many a process can have.
 *
 * Labels are part of a sample's hash. A label that differs for each request would therefore make
 * every sample a new stack. So a process gets only so many new values and sets in each epoch. One
 * that it goes on using stays known, and never counts again. */
#ifndef LABELS_H
#define LABELS_H

#include "core/maps.h"

/* An epoch is 2^36 ns, about 69 seconds. */
#define LABEL_EPOCH_BITS 36
/* These are above the bounds of src/profile/label_limiter.rs, which decides what is shown. */
#define NEW_VALUES_PER_KEY 256
#define NEW_SETS_PER_PROCESS 1024
#define USES_PER_BUCKET 8

/* Processors write it without a lock. A race can only let one more value in. */
struct label_bucket {
	/* One that was not touched in this epoch or the last is free. */
	struct label_use {
		u32 fingerprint;
		u16 epoch, count;
	} uses[USES_PER_BUCKET];
};

/* The loader sets the length to LABEL_BUCKETS if labels are wanted. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct label_bucket);
} label_uses SECTION(".maps");

/* Gives how often `hash` was touched in this epoch, or 0 if it is not known and not to be added.
 * A hash that has no room counts as known, so a full table costs time and no labels. */
GLOBAL int touch_label(u64 hash, int adds)
{
	struct label_bucket *bucket = array_entry(&label_uses, hash % LABEL_BUCKETS);
	/* The first epoch is 2, so that zeros are free. */
	u16 epoch = (bpf_ktime_get_ns() >> LABEL_EPOCH_BITS) + 2;
	u64 free = USES_PER_BUCKET;

	for (u32 i = 0; bucket && i < USES_PER_BUCKET; i++) {
		struct label_use *use = &bucket->uses[i];

		if (use->fingerprint == hash >> 32) {
			use->count = use->epoch == epoch ? use->count + (use->count < 0xffff) : 1;
			use->epoch = epoch;
			return use->count;
		}
	}
	for (u32 i = 0; bucket && i < USES_PER_BUCKET && free == USES_PER_BUCKET; i++)
		if ((u16)(epoch - bucket->uses[i].epoch) > 1)
			free = i;
	OPAQUE(free);
	if (free >= USES_PER_BUCKET || !bucket)
		return 1;
	if (adds)
		bucket->uses[free] = (struct label_use){ hash >> 32, epoch, 1 };
	return adds;
}

/* Whether `item` is known, or `group` may have one more that is new. */
GLOBAL int admit_label(u64 item, u64 group, int most)
{
	return touch_label(item, 0) || (touch_label(group, 1) <= most && touch_label(item, 1));
}

/* Text that is not in memory is left to user space: a constant's page may never have been used. */
GLOBAL int read_label_text(struct label_text *text, u64 address, u64 len_bytes)
{
	if (!text)
		return 0;
	*text = (struct label_text){ .len_bytes = MAX_LABEL_BYTES + 1 };
	OPAQUE(len_bytes);
	if (len_bytes > MAX_LABEL_BYTES)
		len_bytes = MAX_LABEL_BYTES;
	else
		text->len_bytes = len_bytes;
	if (!read_memory(text->bytes, len_bytes, address))
		text->unread_address = address;
	return 0;
}

GLOBAL u64 hash_label_text(struct label_text *text, u64 hash)
{
	for (u32 i = 0; text && i < sizeof(*text) / 8; i++)
		hash = mix(hash, ((u64 *)text)[i]);
	return hash;
}

/* Gives NULL if there is no room. */
INLINE struct label *add_label(struct draft *draft)
{
	u64 index = draft->label_count++;

	if (index >= MAX_LABELS)
		return NULL;
	OPAQUE(index);
	return &draft->labels[index % MAX_LABELS];
}

/* Gives the hash of a label, after it has taken away a value that has no room. */
GLOBAL u64 bound_label(struct draft *draft, u64 index, u64 process)
{
	struct label *label;
	u64 key, hash;

	if (!draft || index >= MAX_LABELS || index >= draft->label_count)
		return 0;
	OPAQUE(index);
	label = &draft->labels[index % MAX_LABELS];
	key = hash_label_text(&label->key, process);
	hash = hash_label_text(&label->value, key);
	if (admit_label(hash, key, NEW_VALUES_PER_KEY))
		return hash;
	label->value.len_bytes = LABEL_NO_ROOM;
	return mix(key, LABEL_NO_ROOM);
}

/* Ends the labels of a sample that should have `count` of them. If some could not be read, it gets
 * none. Their hash is a sum, because their order means nothing. */
GLOBAL int end_labels(struct draft *draft, u64 count)
{
	u64 process, hash = 0;

	if (!draft)
		return 0;
	if (count <= MAX_LABELS && count != draft->label_count)
		count = draft->label_count = 0;
	if (!count)
		return 0;
	process = mix(settings.seed, draft->sample.tgid);
	for (u32 i = 0; i < MAX_LABELS; i++)
		hash += bound_label(draft, i, process);
	if (count > MAX_LABELS || !admit_label(mix(process, hash), process, NEW_SETS_PER_PROCESS)) {
		draft->labels[0].key.len_bytes = LABEL_NO_ROOM;
		draft->label_count = 1;
		hash = process;
	}
	draft->labels_hash = hash;
	return 0;
}

#endif
