/* Lists the JavaScript functions that the sampled thread's native frames run, for V8.
 *
 * All of V8's frames are linked by frame pointer, so the native walker finds them. Where it was
 * stuck, this goes on along that chain. Below its frame pointer a frame has either the number of
 * its type, or a context and then the closure that it runs. Each call is a run of its own.
 *
 * The instructions of compiled code follow a header in V8's heap. That header is found from the
 * address, because the closure does not lead to code that was entered by on-stack replacement or
 * has been deoptimized.
 *
 * kind            identity             position
 * FRAME_CALL      SharedFunctionInfo   for lines, the interpreter's offset in its bytecode array
 * NODE_BASELINE   SharedFunctionInfo   NODE_IN_CODE | the offset in the code; only for lines
 * NODE_OPTIMIZED  Code                 NODE_IN_CODE | the offset, if lines or inlining need it
 * the others      0                    the address, which a perf map may name
 *
 * The collector moves and frees these objects, and all that they point to. So a mark is a hash of
 * contents, which src/runtime/node computes again from what it has read. */
#ifndef NODE_H
#define NODE_H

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
#define NODE_CODE_ALIGNMENT_BYTES 64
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
#define NODE_TAIL_BYTES 64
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
ASSERT_SIZE(node_offsets, 80);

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
	/* The start of the object in hand. Any 8-bit offset leaves room for a word. */
	u8 object[256 + 8];
	u64 tail[NODE_TAIL_BYTES / 8];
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
	return word >> 16 && !(word >> 47);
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

INLINE u64 node_join(u64 high_half, u64 low_half)
{
	return high_half >> 32 << 32 | (u32)low_half;
}

/* Mixes in a string's length and its last bytes, and nothing for another value. Gives 0 for a
 * string whose characters are elsewhere or cannot be read, and for a hash of 0. */
GLOBAL u64 node_mix_text(struct draft *draft, u64 hash, u64 text)
{
	u64 type = node_type(text), len_bytes, end, *tail;

	if (!draft || !hash)
		return 0;
	if (type >= NODE_FIRST_NONSTRING)
		return hash;
	if ((type & NODE_STRING_SHAPE) == NODE_STRING_THIN) {
		text = node_field(text, NODE_STRING_DATA);
		type = node_type(text);
	}
	if (type & NODE_STRING_SHAPE || !node_read_object(draft, text, NODE_STRING_DATA))
		return 0;
	len_bytes = NODE_FIELD(draft, u32, NODE_STRING_LENGTH);
	len_bytes <<= !(type & NODE_STRING_IS_NARROW);
	end = text - 1 + NODE_STRING_DATA + len_bytes;
	hash = mix(hash, len_bytes);
	OPAQUE(len_bytes);
	if (len_bytes > NODE_TAIL_BYTES)
		len_bytes = NODE_TAIL_BYTES;
	tail = node_state(draft)->tail;
	__builtin_memset(tail, 0, NODE_TAIL_BYTES);
	if (!read_memory(tail, len_bytes, end - len_bytes))
		return 0;
	for (u32 i = 0; i < NODE_TAIL_BYTES / 8; i++)
		hash = mix(hash, tail[i]);
	return hash;
}

/* Mixes in the start and the two names of the function whose scope this is. They follow its locals:
 * its own name, a number, the name that the parser inferred, and before V8 13 its start. */
INLINE u64 node_mix_scope(struct draft *draft, u64 hash, u64 scope)
{
	struct node_offsets *at = node_offsets(draft);
	u64 locals, names, start;

	locals = node_field(scope, NODE_SCOPE_LOCALS) >> 32;
	names = scope + at->scope_names + 8 * (locals + (locals < NODE_MANY_LOCALS ? locals : 1));
	start = node_field(names, 16);
	hash = node_mix_text(draft, hash, start);
	if (at->scope_names > NODE_SCOPE_START)
		start = node_field(scope, NODE_SCOPE_START);
	else if (start & 1)
		start = node_field(names, 24);
	return node_mix_text(draft, hash ? mix(hash, start) : 0, node_field(names, 0));
}

/* Gives 0 unless it is a SharedFunctionInfo of JavaScript. The high half is a hash of the script's
 * number and of the function's in it. 16 bits each stand for the function's name and the script's,
 * or are 0 if that was not hashed. Leaves the object's present address in the state. */
GLOBAL u64 node_function_mark(struct draft *draft, u64 function)
{
	u64 script, scope, number, key, hash;
	struct node_offsets *at;

	if (!draft)
		return 0;
	at = node_offsets(draft);
	if (!node_read_object(draft, function, at->function_number + sizeof(u32)))
		return 0;
	node_state(draft)->function = node_moved(function, NODE_FIELD(draft, u64, 0));
	script = NODE_FIELD(draft, u64, at->function_script);
	number = NODE_FIELD(draft, u32, at->function_number);
	if (!node_read_object(draft, script, NODE_SCRIPT_ID + 8))
		return 0;
	/* Before V8 12, a debugger's or a coverage tool's data stands between the two. */
	if (NODE_FIELD(draft, u64, NODE_DEBUG_INFO_FUNCTION) == function) {
		script = NODE_FIELD(draft, u64, NODE_DEBUG_INFO_SCRIPT);
		node_read_object(draft, script, NODE_SCRIPT_ID + 8);
	}
	number = mix(NODE_FIELD(draft, u64, NODE_SCRIPT_ID), number) | 1ULL << 63;
	key = node_key(draft, function, number);
	if (node_is_cached(draft, key))
		return node_join(number, *node_cached(draft, key));

	scope = node_field(function, at->function_scope);
	if (node_type(script) != at->script_type || node_type(function) != at->function_type ||
	    node_type(scope) != at->scope_type)
		return 0;
	hash = node_field(node_field(script, NODE_SCRIPT_SOURCE), NODE_STRING_LENGTH - 4) >> 32;
	hash = node_mix_scope(draft, hash + 1, scope);
	hash = hash >> 48 << 16;
	hash |= node_mix_text(draft, 1, node_field(script, NODE_SCRIPT_NAME)) >> 48;
	*node_cached(draft, key) = node_join(key, hash);
	return node_join(number, hash);
}

INLINE u64 node_deopt_field(struct draft *draft, u8 index)
{
	return node_field(node_state(draft)->deopt, NODE_ARRAY_DATA + 8 * index);
}

/* The function that the optimized code in hand was compiled for. */
GLOBAL u64 node_function_of_code(struct draft *draft)
{
	u64 function;

	if (!draft)
		return 0;
	function = node_deopt_field(draft, node_offsets(draft)->deopt_function);
	if (node_offsets(draft)->is_function_wrapped)
		return node_field(function, NODE_WRAPPER_FUNCTION);
	return function;
}

/* A digest of 0 stays so: it says that a name was not hashed. */
INLINE void node_mix_function(struct draft *draft, u64 function)
{
	struct node_state *state = node_state(draft);
	u64 mark = node_function_mark(draft, function);

	state->digest = state->digest && (u16)(mark >> 16) ? mix(state->digest, mark >> 16) : 0;
	state->file_digest =
		state->file_digest && (u16)mark ? mix(state->file_digest, (u16)mark) : 0;
}

/* An inlined call has the position of the call, and the index of its function among the literals.
 * That is negative for the outer function. A weak reference has a second low bit. */
static long node_mix_inlining(u32 index, struct draft **draft)
{
	struct node_state *state = node_state(*draft);
	u64 call = state->inlinings + NODE_ARRAY_DATA + (u64)index * NODE_INLINING_BYTES;
	u64 literal = (u32)node_field(call, 8);

	if (state->digest)
		state->digest = mix(state->digest, node_field(call, 0));
	if (!(literal >> 31))
		node_mix_function(
			*draft, node_field(state->literals, NODE_ARRAY_DATA + 8 * literal) & ~2ULL);
	return LOOP_GO_ON;
}

/* The high half is a hash of the compilation's number. 16 bits stand for the names of the code's
 * functions and 15 for those of their scripts, or are 0. The lowest bit says whether any function
 * is inlined. */
GLOBAL u64 node_code_mark(struct draft *draft)
{
	struct draft *marked = draft;
	struct node_state *state;
	struct node_offsets *at;
	u64 number, key, calls;

	if (!draft)
		return 0;
	at = node_offsets(draft);
	state = node_state(draft);
	number = mix(1, node_deopt_field(draft, at->deopt_id));
	key = node_key(draft, state->code, number);
	if (node_is_cached(draft, key))
		return node_join(number, *node_cached(draft, key));

	state->digest = state->file_digest = 1;
	node_mix_function(draft, node_function_of_code(draft));
	state->literals = node_deopt_field(draft, at->deopt_literals);
	state->inlinings = node_deopt_field(draft, at->deopt_inlinings);
	calls = (node_field(state->inlinings, NODE_ARRAY_LENGTH) >> 32) / NODE_INLINING_BYTES;
	if (calls > NODE_MARKED_INLININGS)
		calls = NODE_MARKED_INLININGS;
	REPEAT(calls, node_mix_inlining, &marked);
	calls = state->digest >> 48 << 16 | state->file_digest >> 49 << 1 | (calls > 0);
	*node_cached(draft, key) = node_join(key, calls);
	return node_join(number, calls);
}

/* Gives whether a search ends here: code starts at `start`, or memory does. Code that has the
 * state's pc becomes the code in hand.
 */
GLOBAL int node_try_header(struct draft *draft, u64 start)
{
	struct node_state *state;
	struct node_offsets *at;
	u64 code, map;

	if (!draft)
		return 0;
	at = node_offsets(draft);
	state = node_state(draft);
	code = start - at->header_bytes + 1;
	if (!read_word(&map, code - 1))
		return 1;
	if (!node_is_address(map) || node_type_by_map(map) != at->header_type)
		return 0;
	/* Before V8 11, the header is the Code object itself. */
	if (at->header_type != at->code_type)
		code = node_field(code, NODE_HEADER_CODE);
	if (!node_read_object(draft, code, (at->code_size | 7) + 9) ||
	    state->pc - start >= NODE_FIELD(draft, u32, at->code_size))
		return 1;
	state->start = start;
	state->code = node_moved(code, NODE_FIELD(draft, u64, 0));
	state->kind = NODE_FIELD(draft, u8, at->code_flags) & NODE_CODE_KIND_MASK;
	state->deopt = NODE_FIELD(draft, u64, at->code_deopt);
	return 1;
}

/* Only instructions lie between an address and its header, so the first header is the one. */
static long node_search_header(u32 round, struct draft **draft)
{
	struct node_state *state = node_state(*draft);
	u64 start = (state->pc / NODE_CODE_ALIGNMENT_BYTES - round) * NODE_CODE_ALIGNMENT_BYTES;

	if (++state->tried_headers > NODE_MAX_TRIED_HEADERS || node_try_header(*draft, start))
		return LOOP_STOP;
	return LOOP_GO_ON;
}

/* Before V8 11, a regular expression's frame has its input where others have their type. */
INLINE int node_is_like_regexp(struct draft *draft)
{
	u64 slot = node_state(draft)->frame_type, type = node_offsets(draft)->regexp_frame;

	return type ? slot == 2 * type : node_type(slot) < NODE_FIRST_NONSTRING;
}

/* Gives whether the state's pc is in code of V8's heap. The builtins are in a file instead. */
GLOBAL int node_find_code(struct draft *draft)
{
	struct draft *searched = draft;
	struct node_state *state;
	u64 *cached, site, len_bytes = 0;

	if (!draft)
		return 0;
	state = node_state(draft);
	state->code = 0;
	if (state->pc == state->other_pc)
		return 0;
	cached = node_cached(draft, mix(state->pc / NODE_CODE_ALIGNMENT_BYTES, draft->sample.tgid));
	if (state->pc - *cached < NODE_MAX_CODE_BYTES)
		node_try_header(draft, *cached);
	if (state->code)
		return 1;
	site = find_site(draft, state->pc);
	/* Until the table has the process's mappings, only a frame like V8's is worth a search. */
	if (site == RULE_GENERATED)
		len_bytes = NODE_MAX_CODE_BYTES;
	else if (site == RULE_UNKNOWN && find_site(draft, 0) == RULE_UNKNOWN &&
		 (state->function || node_is_like_regexp(draft)))
		len_bytes = NODE_MAX_DOUBTFUL_BYTES;
	REPEAT(len_bytes / NODE_CODE_ALIGNMENT_BYTES, node_search_header, &searched);
	if (state->code)
		*cached = state->start;
	else
		state->other_pc = state->pc;
	return state->code != 0;
}

/* Gives 0 for a slot that the frame in hand has not filled yet. */
GLOBAL u64 node_slot(struct draft *draft, s64 offset)
{
	struct node_state *state;
	u64 word = 0;

	if (!draft)
		return 0;
	state = node_state(draft);
	if (state->fp + offset - state->sp < MAX_GENERATED_FRAME_BYTES)
		read_stack(draft, &word, state->fp + offset);
	return word;
}

/* A frame's type is stored doubled. */
INLINE int node_is_type_in(u64 types, u64 slot)
{
	return slot % 2 == 0 && slot / 2 < 64 && types >> slot / 2 % 64 & 1;
}

/* Adds a call in the native frame that holds `address`. */
GLOBAL int node_add(struct draft *draft, u64 identity, u64 mark, u64 position_and_kind, u64 address)
{
	u32 position = position_and_kind;

	if (!draft)
		return 0;
	add_call(draft, (struct runtime_frame){ identity, mark, position, 0,
						position_and_kind >> 32, draft->sample.lister });
	draft->shown = mix(mix(mix(draft->shown, identity), mark), position_and_kind);
	return end_run(draft, address);
}

INLINE void node_add_kind(struct draft *draft, u64 kind, u64 address)
{
	node_add(draft, 0, 0, kind << 32 | (u32)node_state(draft)->pc, address);
}

INLINE u64 node_code_position(struct draft *draft, u64 kind)
{
	struct node_state *state = node_state(draft);

	return kind << 32 | NODE_IN_CODE | (u32)(state->pc - state->start);
}

INLINE int node_is_optimized(struct draft *draft)
{
	return node_state(draft)->code &&
	       node_state(draft)->kind > node_offsets(draft)->baseline_kind;
}

INLINE void node_add_optimized(struct draft *draft, u64 address)
{
	u64 mark = node_code_mark(draft), position = node_code_position(draft, NODE_OPTIMIZED);

	if (!(mark & 1) && !draft->wants_lines)
		position = position >> 32 << 32;
	node_add(draft, node_state(draft)->code, mark, position, address);
}

/* The interpreter saves its offset only before a call. Until then, it is in a register. */
GLOBAL u32 node_bytecode_position(struct draft *draft)
{
	u64 saved;

	if (!draft)
		return 0;
	saved = node_slot(draft, NODE_FRAME_BYTECODE_OFFSET);
	if ((u32)saved || !saved)
		return 0;
	if (node_state(draft)->sp - STACK_POINTER(&draft->registers) <= CALL_PUSHED_BYTES &&
	    node_slot(draft, NODE_FRAME_BYTECODE) == V8_BYTECODE_REGISTER(&draft->registers))
		saved = V8_BYTECODE_OFFSET_REGISTER(&draft->registers) << 32;
	return saved >> 32 & (NODE_IN_CODE - 1);
}

/* Adds the function of the frame in hand, and gives whether it has one. It is inlined because
 * end_run would else need a ninth frame, which Linux 6.12 does not allow. */
INLINE int node_add_function(struct draft *draft)
{
	u64 mark, position = (u64)FRAME_CALL << 32;
	struct node_state *state = node_state(draft);

	mark = node_function_mark(draft, state->function);
	if (!mark)
		return 0;
	if (draft->wants_lines && state->code && state->kind == node_offsets(draft)->baseline_kind)
		position = node_code_position(draft, NODE_BASELINE);
	else if (draft->wants_lines)
		position |= node_bytecode_position(draft);
	node_add(draft, state->function, mark, position, state->fp);
	return 1;
}

INLINE void node_read_frame(struct draft *draft)
{
	struct node_state *state = node_state(draft);
	u64 closure = node_slot(draft, NODE_FRAME_CLOSURE);

	state->frame_type = node_slot(draft, NODE_FRAME_CONTEXT);
	state->function = 0;
	if (state->frame_type & closure & 1)
		state->function = node_field(closure, node_offsets(draft)->closure_function);
}

/* The interrupted code may have no frame, so that the frame in hand is its caller's. Then the top
 * of the stack returns into that caller. Gives whether the frame is still to be added. */
INLINE int node_leave_leaf(struct draft *draft)
{
	struct node_state *state = node_state(draft);

	if (node_is_optimized(draft)) {
		int is_own = node_function_of_code(draft) == state->function;

		node_add_optimized(draft, state->sp);
		if (is_own)
			return 0;
		node_read_frame(draft);
	} else if (state->code && state->kind == node_offsets(draft)->regexp_kind) {
		node_add_kind(draft, NODE_REGEXP, state->sp);
	} else if (state->code) {
		return 1;
	}
	if (!state->function)
		return 0;
	state->pc = word_at(state->sp) - 1;
	node_find_code(draft);
	if (node_is_optimized(draft) && node_function_of_code(draft) != state->function)
		state->code = 0;
	return 1;
}

INLINE void node_add_frame(struct draft *draft)
{
	struct node_state *state = node_state(draft);
	struct node_offsets *at = node_offsets(draft);

	node_read_frame(draft);
	if (node_is_type_in(at->wasm_frames, state->frame_type)) {
		node_add_kind(draft, NODE_WASM, state->fp);
		return;
	}
	node_find_code(draft);
	if (state->depth == 0 && !node_leave_leaf(draft))
		return;
	if (node_is_optimized(draft))
		node_add_optimized(draft, state->fp);
	else if (state->code && state->kind == at->regexp_kind)
		node_add_kind(draft, NODE_REGEXP, state->fp);
	else if (!node_add_function(draft) && state->code && state->kind < at->baseline_kind)
		node_add_kind(draft, NODE_STUB, state->fp);
}

/* Takes one of the walker's frames in hand. Gives whether it may be V8's. */
INLINE int node_take_walked(struct draft *draft)
{
	struct node_state *state = node_state(draft);
	u64 depth = state->depth, index = draft->sample.kernel_frames + depth;

	OPAQUE(depth);
	OPAQUE(index);
	if (depth >= MAX_USER_FRAMES || index >= MAX_NATIVE_FRAMES)
		return 0;
	state->pc = draft->frames[index] - (depth > 0);
	state->sp = state->next_sp;
	state->next_sp += (int)(draft->stack_pointers[depth + 1] - draft->stack_pointers[depth]);
	state->fp = state->next_sp - FRAME_RECORD_BYTES;
	return find_rule(draft, state->pc).kind == RULE_GENERATED;
}

INLINE int node_is_link(u64 sp, u64 fp)
{
	return fp % 8 == 0 && fp - sp < MAX_GENERATED_FRAME_BYTES;
}

/* Looks for the frame from which V8 has called C++. The thread's control block ends its stack. */
static long node_search_exit(u32 round, struct draft **draft)
{
	struct node_state *state = node_state(*draft);
	u64 fp = state->search_from + FRAME_RECORD_BYTES + 8ULL * round, word = 0;

	if (fp == (*draft)->thread_pointer || !read_stack(*draft, &word, fp + NODE_FRAME_CONTEXT))
		return LOOP_STOP;
	if (!node_is_type_in(node_offsets(*draft)->exit_frames, word) ||
	    fp - word_at(fp + NODE_FRAME_CLOSURE) > NODE_MAX_EXIT_FRAME_BYTES ||
	    !node_is_link(fp + FRAME_RECORD_BYTES, word_at(fp)))
		return LOOP_GO_ON;
	state->next_sp = state->next_fp = fp;
	return LOOP_STOP;
}

/* Takes the next frame of the chain in hand. Gives 0 at its end. Code without frame pointers can
 * break the chain before it has come to V8's frames, which are then searched for once. */
GLOBAL int node_take_linked(struct draft *draft)
{
	struct draft *searched = draft;
	struct node_state *state;

	if (!draft)
		return 0;
	state = node_state(draft);
	if (!node_is_link(state->next_sp, state->next_fp) && state->search_from) {
		REPEAT(NODE_MAX_SEARCHED_WORDS, node_search_exit, &searched);
		state->search_from = 0;
		state->next_pc = 0;
	}
	if (!node_is_link(state->next_sp, state->next_fp))
		return 0;
	state->pc = state->next_pc;
	state->sp = state->next_sp;
	state->fp = state->next_fp;
	state->next_sp = state->fp + FRAME_RECORD_BYTES;
	state->next_fp = node_slot(draft, 0);
	state->next_pc = node_slot(draft, 8) - 1;
	return 1;
}

INLINE int node_find_thread(struct draft *draft)
{
	struct node_state *state = node_state(draft);
	struct registers *user = &draft->registers;

	state->depth = state->other_pc = state->tried_headers = 0;
	state->next_sp = STACK_POINTER(user);
	/* A thread that was blocked before sampling began has had no walk. */
	if (draft->sample.user_frames == 0) {
		draft->cursor = (struct cursor){ INSTRUCTION_POINTER(user), STACK_POINTER(user),
						 FRAME_POINTER(user), 1, 0 };
		draft->bp_address = 0;
	}
	load_bp(draft);
	state->next_pc = draft->cursor.ip - !draft->cursor.interrupted;
	state->next_fp = draft->cursor.bp;
	state->search_from = draft->cursor.sp;
	return !IS_32_BIT(user);
}

/* The step for the leaf can add two calls, while the list is still empty. */
INLINE int node_step(struct draft *draft)
{
	struct node_state *state = node_state(draft);
	u64 frames = draft->sample.user_frames, calls = draft->sample.runtime_frames;

	if (state->depth < frames) {
		if (node_take_walked(draft))
			node_add_frame(draft);
	} else if ((frames && draft->sample.cut != CUT_HANDED_OVER) || !node_take_linked(draft)) {
		return 0;
	} else {
		node_add_frame(draft);
		if (draft->sample.runtime_frames != calls)
			state->search_from = 0;
	}
	state->depth++;
	return GO_ON;
}

LISTER(node)

#endif
