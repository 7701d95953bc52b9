/* Hashes a sample, so that samples which read the same in the output share a counter. */
#ifndef HASH_H
#define HASH_H

#include "maps.h"

#define FIRST_KEY_WORD (__builtin_offsetof(struct sample, generation) / 8)
#define HEADER_WORDS (sizeof(struct sample) / 8)
#define DRAFT_WORDS (sizeof(struct draft) / 8)
/* Or lower, but then far from the core kernel: see src/sampler/kernel_names.rs. */
#define MODULES_START 0xffffffffc0000000ULL
#define MAX_CORE_TEXT_BYTES (64 << 20)
#define CACHED_FUNCTIONS_BITS 9
/* A function with a longer name is told apart by each address. */
#define KERNEL_NAME_BYTES 96

struct kernel_functions {
	u64 name[KERNEL_NAME_BYTES / 8];
	/* A search of the kernel's symbols takes longer than the rest of a sample. */
	struct cached_function {
		u64 address, hash;
	} slots[1 << CACHED_FUNCTIONS_BITS];
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct kernel_functions);
} kernel_functions SECTION(".maps");

static const char function_format[] = "%ps";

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

/* A hash of the name of the kernel's function at `address`, or else the address. */
GLOBAL u64 kernel_function(u64 address)
{
	struct kernel_functions *known = array_entry(&kernel_functions, 0);
	struct cached_function *cached;
	u64 hash = settings.seed, argument = address, len_bytes;

	if (!known)
		return address;
	cached = &known->slots[mix(0, address) >> (64 - CACHED_FUNCTIONS_BITS)];
	if (cached->address == address)
		return cached->hash;
	__builtin_memset(known->name, 0, sizeof(known->name));
	len_bytes = bpf_snprintf((char *)known->name, sizeof(known->name), function_format,
				 &argument, sizeof(argument));
	if (len_bytes >= sizeof(known->name))
		return address;
	for (u32 i = 0; i < KERNEL_NAME_BYTES / 8; i++)
		hash = mix(hash, known->name[i]);
	*cached = (struct cached_function){ address, hash };
	return hash;
}

/* A function of a module or a BPF program can come back at another address, where the address of
 * the sample that was sent would no longer name it. The root frame is in the core kernel. */
INLINE int is_leaf_in_core_kernel(struct draft *draft)
{
	u64 root = draft->sample.kernel_frames - 1, leaf = draft->frames[0];

	OPAQUE(root);
	return root < MAX_KERNEL_FRAMES && leaf < MODULES_START &&
	       leaf < draft->frames[root] + MAX_CORE_TEXT_BYTES;
}

/* Sets the sample's hash, which has its top bit set. */
GLOBAL int hash_sample(void)
{
	struct draft *draft = array_entry(&drafts, 0), *state = draft;
	struct sample *sample = &draft->sample;
	u64 words, leaf;
	u16 user_frames;

	if (!draft)
		return 0;
	words = draft_words(draft);
	leaf = draft->frames[0];
	user_frames = sample->user_frames;
	sample->hash = settings.seed;
	/* What is not shown is set aside for the hash, but is sent. */
	if (settings.probes[sample->probe % MAX_PROBES].flags & NAMES_ONLY) {
		if (is_leaf_in_core_kernel(draft))
			draft->frames[0] = kernel_function(leaf);
		if (sample->python_words && draft->shown) {
			sample->hash = draft->shown;
			sample->user_frames = 0;
			words = HEADER_WORDS + sample->kernel_frames;
		}
	}
	bpf_loop(words - FIRST_KEY_WORD, hash_word, &state, 0);
	draft->frames[0] = leaf;
	sample->user_frames = user_frames;
	sample->hash |= 1ULL << 63;
	return 0;
}

#endif
