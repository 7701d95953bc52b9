/* The layout of V8's objects, the lister's state, and reading an object. */
#ifndef NODE_HEAP_H
#define NODE_HEAP_H

#include "core/runtime.h"

#define NODE_BASELINE (FRAME_CALL + 1)
#define NODE_OPTIMIZED (FRAME_CALL + 2)
#define NODE_REGEXP (FRAME_CALL + 3)
#define NODE_WASM (FRAME_CALL + 4)
#define NODE_STUB (FRAME_CALL + 5)
#define NODE_IN_CODE (1U << 31)

/* Offsets from the frame pointer (V8's src/execution/frame-constants.h). */
#define NODE_FRAME_CONTEXT (-8)
#define NODE_FRAME_CLOSURE (-16)
#define NODE_FRAME_BYTECODE (-32)
#define NODE_FRAME_BYTECODE_OFFSET (-40)
/* A frame that calls C++ has its sp in the closure's place. */
#define NODE_MAX_EXIT_FRAME_BYTES 4096

/* Offsets that are the same in all versions. src/runtime/node/layout.rs checks those that V8
 * publishes. */
#define NODE_MAP_TYPE 12
#define NODE_HEADER_CODE 8
#define NODE_ARRAY_LENGTH 8
#define NODE_ARRAY_DATA 16
#define NODE_STRING_LENGTH 12
#define NODE_STRING_DATA 16
#define NODE_SCRIPT_SOURCE 8
#define NODE_SCRIPT_NAME 16
#define NODE_SCRIPT_ID 64
#define NODE_DEBUG_INFO_FUNCTION 8
#define NODE_DEBUG_INFO_SCRIPT 24
#define NODE_WRAPPER_FUNCTION 8
#define NODE_SCOPE_LOCALS 24
#define NODE_SCOPE_START 32
#define NODE_INLINING_BYTES 16
/* A scope with this many locals has their names in a table of their own. */
#define NODE_MANY_LOCALS 75
/* Parts of a string's type. */
#define NODE_FIRST_NONSTRING 0x80
#define NODE_STRING_SHAPE 7
#define NODE_STRING_THIN 5
#define NODE_STRING_IS_NARROW 8
#define NODE_CODE_KIND_MASK 15
#define NODE_NO_TYPE 0xffff

/* How far a header may lie before an address, and how many places one sample may try in all. */
#define NODE_MAX_CODE_BYTES (1 << 20)
#define NODE_MAX_TRIED_HEADERS 16384
/* The same for an address that may as well be a builtin's, which has no header. */
#define NODE_MAX_DOUBTFUL_BYTES (64 << 10)
/* How much of the stack is searched for V8's frames, after code without frame pointers. */
#define NODE_MAX_SEARCHED_WORDS 4096
/* How many of a code object's inlined calls, and how much of the end of a name, are hashed. */
#define NODE_MARKED_INLININGS 64
#define NODE_EARLIER_CALLS 32
/* A hash that is kept for later samples expires after 2^32 ns. */
#define NODE_EXPIRY_BITS 32

/* Layout in src/runtime/node/layout.rs explains these. */
struct node_offsets {
	struct interpreter_code code;
	u64 wasm_frames, exit_frames;
	u16 header_type, code_type, function_type, script_type, scope_type, bytecode_type;
	u8 closure_function, function_scope, function_script, function_number, scope_names;
	u8 header_bytes, code_deopt, code_flags, code_size, baseline_kind, regexp_kind;
	u8 deopt_literals, deopt_id, deopt_function, deopt_inlinings, is_function_wrapped;
	u8 bytecode_data, bytecode_positions, has_breakable_bit, regexp_frame;
};
ASSERT_SIZE(node_offsets, 96);

struct node_state {
	/* The frame in hand. `pc` lies in its instruction. */
	u64 pc, sp, fp, depth;
	/* What it holds: the number of its type, or its function; else 0. */
	u64 frame_type, function;
	/* Past the walker's frames: the next frame, and where a search of the stack would start. */
	u64 next_pc, next_sp, next_fp, search_from;
	/* The code that has `pc`, and the last address that was in none. */
	u64 start, code, kind, deopt, other_pc, tried_headers;
	/* While a mark is computed. */
	u64 literals, inlinings, digest, file_digest;
	/* Calls of this sample: a hash of the address and the function, with the call's index in
	 * its low 16 bits. A deep stack is a recursion, and would else take a dozen reads for each
	 * frame. */
	u64 earlier[NODE_EARLIER_CALLS];
	/* The start of the object in hand. Any 8-bit offset leaves room for a word. */
	u8 object[256 + 8];
};

INLINE struct node_offsets *node_offsets(struct draft *draft)
{
	return VIEW(node_offsets, draft->runtime.lister_offsets);
}

INLINE struct node_state *node_state(struct draft *draft)
{
	return VIEW(node_state, draft->lister_state);
}

/* A pointer to an object is its address plus 1. */
INLINE u64 node_field(u64 object, u64 offset)
{
	return word_at(object - 1 + offset);
}

INLINE int node_read_object(struct draft *draft, u64 object, u8 len_bytes)
{
	return object & 1 && read_memory(node_state(draft)->object, len_bytes, object - 1);
}

INLINE void *node_field_at(struct draft *draft, u8 offset)
{
	return &node_state(draft)->object[offset];
}

#define NODE_FIELD(draft, type, offset) (*(type *)node_field_at(draft, offset))

INLINE int node_is_address(u64 word)
{
	return word >> 16 && !(word >> USER_ADDRESS_BITS);
}

/* While the collector moves an object, its first word is the address of the copy, not its map. */
GLOBAL u32 node_type_by_map(u64 map)
{
	u16 type;

	if (map % 8 == 0 && node_is_address(map))
		map = word_at(map);
	if (map % 8 != 1 || !node_is_address(map) ||
	    !read_memory(&type, sizeof(type), map - 1 + NODE_MAP_TYPE))
		return NODE_NO_TYPE;
	return type;
}

INLINE u32 node_type(u64 object)
{
	return object & 1 ? node_type_by_map(node_field(object, 0)) : NODE_NO_TYPE;
}

/* Gives the object's copy, if it is being moved. */
INLINE u64 node_moved(u64 object, u64 map)
{
	return map & 1 ? object : map + 1;
}

INLINE u64 *node_cached(struct draft *draft, u64 key)
{
	return &draft->lister_cache[key % LISTER_CACHE_WORDS];
}

/* A mark's low half takes many reads, so it is kept under this key. */
INLINE u64 node_key(struct draft *draft, u64 object, u64 high_half)
{
	u64 period = draft->sample.time_ns >> NODE_EXPIRY_BITS;

	return mix(mix(object, high_half), period << 32 | draft->sample.tgid);
}

/* The host's samples have no time, so nothing would expire. */
INLINE int node_is_cached(struct draft *draft, u64 key)
{
	return draft->sample.time_ns && *node_cached(draft, key) >> 32 == key >> 32;
}

#endif
