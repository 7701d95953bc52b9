/* Reads the pprof labels of the goroutine that a thread runs: m.curg.labels, as Go's own profiler.
 *
 * That points to a labelMap of runtime/pprof/label.go, which never changes once a goroutine has it.
 * Only BPF has this code, and go.h includes it. */
#ifndef GO_LABELS_H
#define GO_LABELS_H

#include "core/labels.h"

/* Before Go 1.24, a labelMap is a map[string]string. These are from runtime/map.go. */
#define GO_BUCKET_CELLS 8
#define GO_BUCKET_KEYS 8
#define GO_BUCKET_VALUES 136
#define GO_BUCKET_OVERFLOW 264
#define GO_BUCKET_BYTES 272
/* A cell with a lower top hash is empty, or has moved to a new bucket. */
#define GO_MIN_TOP_HASH 5
/* A map of MAX_LABELS entries has at most this many buckets. */
#define GO_MAX_BUCKETS 4

/* Anything larger is not what it is taken for. */
#define GO_PLAUSIBLE_LABELS (1 << 16)
#define GO_PLAUSIBLE_TEXT_BYTES (1 << 30)

struct go_string {
	u64 bytes, len_bytes;
};

struct go_slice {
	u64 items, len, capacity;
};

struct go_map {
	u64 count;
	u8 flags, log2_buckets;
	u16 overflows;
	u32 seed;
	u64 buckets, old_buckets;
};

/* `key_at` and `value_at` are the addresses of two strings' headers. */
GLOBAL int go_add_label(struct draft *draft, u64 key_at, u64 value_at)
{
	struct go_string key = {}, value = {};
	struct label *label;

	if (!draft || !read_memory(&key, sizeof(key), key_at) ||
	    !read_memory(&value, sizeof(value), value_at) ||
	    (key.len_bytes | value.len_bytes) >= GO_PLAUSIBLE_TEXT_BYTES)
		return 0;
	label = add_label(draft);
	if (label) {
		read_label_text(&label->key, key.bytes, key.len_bytes);
		read_label_text(&label->value, value.bytes, value.len_bytes);
	}
	return 0;
}

/* Since Go 1.24, a labelMap is a slice of pairs of strings. Gives how many there are. */
GLOBAL u64 go_add_slice(struct draft *draft, u64 address)
{
	struct go_slice slice = {};

	if (!read_memory(&slice, sizeof(slice), address) || slice.len > slice.capacity ||
	    slice.capacity > GO_PLAUSIBLE_LABELS)
		return 0;
	for (u64 i = 0; slice.len <= MAX_LABELS && i < MAX_LABELS && i < slice.len; i++) {
		u64 pair = slice.items + i * 2 * sizeof(struct go_string);

		go_add_label(draft, pair, pair + sizeof(struct go_string));
	}
	return slice.len;
}

/* Gives the bucket's overflow bucket, or 0. */
GLOBAL u64 go_add_bucket(struct draft *draft, u64 bucket)
{
	u64 top_hashes = 0;

	if (!bucket || !read_word(&top_hashes, bucket))
		return 0;
	for (u64 i = 0; i < GO_BUCKET_CELLS; i++) {
		u64 cell = bucket + i * sizeof(struct go_string);

		if ((u8)(top_hashes >> 8 * i) >= GO_MIN_TOP_HASH)
			go_add_label(draft, cell + GO_BUCKET_KEYS, cell + GO_BUCKET_VALUES);
	}
	return word_at(bucket + GO_BUCKET_OVERFLOW);
}

/* MAX_LABELS entries fill at most a bucket and one overflow bucket. */
GLOBAL int go_add_buckets(struct draft *draft, u64 first, u64 count)
{
	for (u64 i = 0; first && i < GO_MAX_BUCKETS && i < count; i++)
		go_add_bucket(draft, go_add_bucket(draft, first + i * GO_BUCKET_BYTES));
	return 0;
}

/* A map that has grown may still have entries in its old buckets. Gives how many there are. */
GLOBAL u64 go_add_map(struct draft *draft, u64 address)
{
	struct go_map map = {};
	u64 buckets;

	if (!read_memory(&map, sizeof(map), word_at(address)) || map.count > GO_PLAUSIBLE_LABELS)
		return 0;
	buckets = 1ULL << map.log2_buckets % 32;
	if (map.count <= MAX_LABELS) {
		go_add_buckets(draft, map.buckets, buckets);
		go_add_buckets(draft, map.old_buckets, buckets / 2);
	}
	return map.count;
}

/* A thread that C started may have any g in the register, so that must also own the stack. */
GLOBAL u64 go_own_m(struct draft *draft)
{
	u64 m, g, sp;

	if (!draft)
		return 0;
	m = go_m_of(go_local_g(draft));
	if (m)
		return m;
	g = GO_G_REGISTER(&draft->registers);
	sp = STACK_POINTER(&draft->registers);
	return sp >= word_at(g + GO_G_STACK) && sp < word_at(g + GO_G_STACK + 8) ? go_m_of(g) : 0;
}

INLINE void go_find_labels(struct draft *draft)
{
	struct go_offsets *offsets = VIEW(go_offsets, draft->runtime.walker_offsets);
	u64 g, labels;

	if (!offsets->labels_offset || !(settings.flags & WITH_LABELS) ||
	    !(settings.probes[draft->sample.probe % MAX_PROBES].flags & WANT_LABELS))
		return;
	g = go_goroutine_of(go_own_m(draft));
	labels = g ? word_at(g + offsets->labels_offset) : 0;
	if (labels)
		end_labels(draft, offsets->labels_are_map ? go_add_map(draft, labels)
							  : go_add_slice(draft, labels));
}

#endif
