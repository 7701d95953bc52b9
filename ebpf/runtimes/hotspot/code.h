/* Finds HotSpot's code blobs, and records the methods and stubs that frames stand for. */
#ifndef HOTSPOT_CODE_H
#define HOTSPOT_CODE_H

#include "core/runtime.h"

#define HOTSPOT_MAX_HEAPS 4
/* A hop covers up to 254 segments, and fewer where freed blocks were joined. */
#define HOTSPOT_MAX_HOPS 64
#define HOTSPOT_FREE_SEGMENT 0xff
/* How much of the end of a name is hashed. */
#define HOTSPOT_TAIL_BYTES 32

/* The kinds of runtime_frame, which src/runtime/hotspot/mod.rs explains. */
#define HOTSPOT_INTERPRETED FRAME_CALL
#define HOTSPOT_COMPILED (FRAME_CALL + 1)
#define HOTSPOT_STUB (FRAME_CALL + 2)

/* WalkerOffsets in src/runtime/hotspot/layout.rs explains these. */
struct hotspot_offsets {
	u64 code_start, collections, segment_maps[HOTSPOT_MAX_HEAPS];
	u32 heap_starts[HOTSPOT_MAX_HEAPS];
	u32 code_bytes, interpreter_start, interpreter_bytes, call_stub_return;
	u16 blob_name, blob_size, blob_frame_words, blob_frame_complete, blob_code;
	u16 compile_id, stubs, original_pc;
	u8 segment_bits, block_header_bytes, code_is_pointer, bytecode_slot;
	u8 const_method, const_pool, const_name, const_bytes;
	u8 pool_holder, pool_bytes, class_name, symbol_length, symbol_text, padding[3];
};
ASSERT_SIZE(hotspot_offsets, 112);

/* The walker's state. */
struct hotspot_state {
	/* For a hand-over: one more than the number of garbage collections so far. */
	u64 collections;
	/* The caller's sp, if the last frame was a Java method's. */
	u64 left_method_at;
	/* The blob of the cursor's frame. */
	u64 blob, blob_bytes, frame_bytes;
};

INLINE struct hotspot_offsets *hotspot_offsets(struct draft *draft)
{
	return VIEW(hotspot_offsets, draft->runtime.walker_offsets);
}

INLINE struct hotspot_state *hotspot_state(struct draft *draft)
{
	return VIEW(hotspot_state, draft->walker_state);
}

INLINE u64 hotspot_number(u64 address, u32 len_bytes)
{
	u64 number = 0;

	read_memory(&number, len_bytes, address);
	return number;
}

INLINE int hotspot_is_code(struct draft *draft, u64 address)
{
	return address - hotspot_offsets(draft)->code_start < hotspot_offsets(draft)->code_bytes;
}

INLINE int hotspot_is_interpreter(struct draft *draft, u64 address)
{
	struct hotspot_offsets *at = hotspot_offsets(draft);

	return address - at->code_start - at->interpreter_start < at->interpreter_bytes;
}

/* Gives the CodeBlob that holds `address`, or 0. Each code heap has a map with a byte for each
 * segment, which says how far to go back towards the start of its block. */
GLOBAL u64 hotspot_find_blob(struct draft *draft, u64 address)
{
	struct hotspot_offsets *at;
	u64 heap = 0, map = 0, offset, segment;

	if (!draft)
		return 0;
	at = hotspot_offsets(draft);
	offset = address - at->code_start;
	for (u32 i = 0; i < HOTSPOT_MAX_HEAPS; i++) {
		if (at->segment_maps[i] && at->heap_starts[i] <= offset) {
			heap = at->heap_starts[i];
			map = at->segment_maps[i];
		}
	}
	OPAQUE(heap);
	segment = (offset - heap) >> at->segment_bits % 32;
	for (u32 i = 0; i < HOTSPOT_MAX_HOPS; i++) {
		u8 hop;

		if (!read_memory(&hop, 1, map + segment) || hop == HOTSPOT_FREE_SEGMENT)
			break;
		if (hop == 0)
			return at->code_start + heap + (segment << at->segment_bits % 32) +
			       at->block_header_bytes;
		segment -= hop;
	}
	return 0;
}

/* The first eight letters of the names of some kinds of blob. */
#define HOTSPOT_NMETHOD 0x00646f6874656d6eULL	     /* "nmethod" */
#define HOTSPOT_NATIVE_NMETHOD 0x6e2065766974616eULL /* "native nmethod" */
#define HOTSPOT_DEOPTIMIZATION 0x696d6974706f6544ULL /* "DeoptimizationBlob" */
#define HOTSPOT_UNCOMMON_TRAP 0x6e6f6d6d6f636e55ULL  /* "UncommonTrapBlob" */
/* The same for what follows "StubRoutines (". */
#define HOTSPOT_BATCH_AT 14
#define HOTSPOT_CONTINUATION 0x61756e69746e6f63ULL /* "continuation stubs" */

INLINE u64 hotspot_blob_name(struct draft *draft, u64 blob)
{
	return word_at(blob + hotspot_offsets(draft)->blob_name);
}

/* Gives 0 for a blob that does not say. */
INLINE u64 hotspot_frame_bytes(struct draft *draft, u64 blob)
{
	u64 bytes = 8 * hotspot_number(blob + hotspot_offsets(draft)->blob_frame_words, 4);

	return bytes < MAX_GENERATED_FRAME_BYTES ? bytes : 0;
}

/* Adds a frame in place of the last native one. FRAME_RUN_AT_DEPTH hides that one. */
GLOBAL int hotspot_add(struct draft *draft, u64 kind, u64 identity, u64 mark, u64 position)
{
	if (draft)
		add_call(draft, (struct runtime_frame){ identity, mark, position,
							draft->sample.user_frames - 1, kind,
							draft->sample.walker });
	return 0;
}

/* Mixes in a Symbol's length and its last bytes. Gives 0 if they are not in memory, or for 0. */
GLOBAL u64 hotspot_mix_symbol(struct draft *draft, u64 hash, u64 symbol)
{
	u64 tail[HOTSPOT_TAIL_BYTES / 8] = {}, len_bytes, end;

	if (!draft || !hash)
		return 0;
	len_bytes = hotspot_number(symbol + hotspot_offsets(draft)->symbol_length, 2);
	end = symbol + hotspot_offsets(draft)->symbol_text + len_bytes;
	hash = mix(hash, len_bytes);
	OPAQUE(len_bytes);
	if (len_bytes > HOTSPOT_TAIL_BYTES)
		len_bytes = HOTSPOT_TAIL_BYTES;
	if (!len_bytes || !read_memory(tail, len_bytes, end - len_bytes))
		return 0;
	for (u32 i = 0; i < HOTSPOT_TAIL_BYTES / 8; i++)
		hash = mix(hash, tail[i]);
	return hash;
}

/* Adds an interpreted call. Either of the bytecode pointers may be the true one. Gives 0 if
 * `method` is no Method. */
GLOBAL int hotspot_add_method(struct draft *draft, u64 method, u64 bytecode, u64 other_bytecode)
{
	u64 constant, pool, index, place, class_name, text;
	struct hotspot_offsets *at;

	if (!draft || method % 8)
		return 0;
	at = hotspot_offsets(draft);
	constant = word_at(method + at->const_method);
	pool = word_at(constant + at->const_pool);
	index = hotspot_number(constant + at->const_name, 2);
	if (!pool || !index || (constant | pool) % 8)
		return 0;
	class_name = word_at(word_at(pool + at->pool_holder) + at->class_name);
	place = mix(mix(constant, pool), index);
	text = hotspot_mix_symbol(draft, 1, class_name);
	text = hotspot_mix_symbol(draft, text, word_at(pool + at->pool_bytes + 8 * index));
	constant += at->const_bytes;
	bytecode = ((bytecode - constant) >> 16 ? other_bytecode : bytecode) - constant;
	if (!draft->wants_lines || bytecode >> 16)
		bytecode = 0;
	hotspot_add(draft, HOTSPOT_INTERPRETED, method, place >> 32 << 32 | text >> 32, bytecode);
	return 1;
}

#endif
