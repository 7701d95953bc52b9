/* What the listers of all interpreters share.
 *
 * An interpreter keeps its calls in a list of its own. One native call of its evaluation loop
 * executes any number of them, which are a run. A lister adds each call, and ends each run with an
 * address in the native frame that executes it. src/runtime/interleave.rs then puts the run in that
 * frame's place. */
#ifndef LISTER_H
#define LISTER_H

#include "core/draft.h"

/* A larger native frame is a signal's, and spans two stacks. */
#define MAX_HOLDER_BYTES (16 << 20)

/* Where a lister may remember what it found for a thread. It must check what it reads here. */
INLINE u64 *cached_thread(struct draft *draft, u64 thread_pointer)
{
	return &draft->threads[mix(0, thread_pointer) >> (64 - CACHED_THREADS_BITS)];
}

/* Mixes in a string's length and its last TEXT_TAIL_BYTES bytes, as mix_tail in src/runtime/mark.rs
 * does. Gives 0 if they are not in memory, and for a hash of 0. */
INLINE u64 mix_text_tail(struct draft *draft, u64 hash, u64 start, u64 len_bytes)
{
	u64 end = start + len_bytes;

	if (!hash)
		return 0;
	hash = mix(hash, len_bytes);
	OPAQUE(len_bytes);
	if (len_bytes > TEXT_TAIL_BYTES)
		len_bytes = TEXT_TAIL_BYTES;
	__builtin_memset(draft->text_tail, 0, TEXT_TAIL_BYTES);
	if (!read_memory(draft->text_tail, len_bytes, end - len_bytes))
		return 0;
	for (u32 i = 0; i < TEXT_TAIL_BYTES / 8; i++)
		hash = mix(hash, draft->text_tail[i]);
	return hash;
}

/* `kind` is FRAME_CALL, or a later number that the runtime gives a meaning. Gives whether the
 * function is new. */
INLINE int add_listed_frame(struct draft *draft, u8 kind, u64 identity, u64 mark, u32 position)
{
	struct runtime_frame frame = { identity, mark, position, 0, kind, draft->sample.lister };

	draft->shown = mix(mix(mix(draft->shown, identity), mark), (u64)kind << 32 | position);
	return add_call(draft, frame);
}

INLINE int add_listed_call(struct draft *draft, u64 identity, u64 mark, u32 position)
{
	return add_listed_frame(draft, FRAME_CALL, identity, mark, position);
}

/* Gives whether the walker has recorded a frame in place of this native one, and mixes that in. */
INLINE int pass_walker_frame(struct draft *draft, u64 depth)
{
	u64 index = draft->passed_walker_frames;
	struct runtime_frame *own;

	OPAQUE(index);
	if (index >= MAX_RUNTIME_FRAMES || index >= draft->sample.runtime_frames)
		return 0;
	own = &draft->runtime_frames[index];
	if (own->stage != draft->sample.walker || own->depth != depth)
		return 0;
	draft->passed_walker_frames++;
	draft->shown = mix(mix(mix(draft->shown, own->identity), own->mark), own->position);
	return 1;
}

/* Mixes in what is shown of a native frame. Most samples differ from an earlier one only in the
 * interpreter's own functions, and are counted with it. */
GLOBAL int pass_frame(struct draft *draft, u64 depth)
{
	struct interpreter_code *code;
	u64 index, address;

	if (!draft || pass_walker_frame(draft, depth) || depth == draft->run_depth)
		return 0;
	code = VIEW(interpreter_code, draft->runtime.lister_offsets);
	index = draft->sample.kernel_frames + depth;
	OPAQUE(index);
	if (index >= MAX_NATIVE_FRAMES)
		return 0;
	address = draft->frames[index] - (depth > 0);
	if (address >= code->collector_start && address < code->collector_end)
		draft->shown = mix(draft->shown, code->collector_start);
	else if (address < code->hidden_start || address >= code->hidden_end ||
		 depth + 1 == draft->sample.user_frames)
		draft->shown = mix(draft->shown, address);
	else if (depth > 0 && address >= code->evaluator_start && address < code->evaluator_end)
		draft->shown = mix(draft->shown, code->evaluator_start);
	return 0;
}

struct holder_search {
	struct draft *draft;
	u64 address;
};

static long try_holder(UNUSED u32 round, struct holder_search *search)
{
	struct draft *draft = search->draft;
	u64 depth = draft->list_depth;
	u32 start, len_bytes;

	OPAQUE(depth);
	if (depth >= MAX_USER_FRAMES || depth >= draft->sample.user_frames)
		return LOOP_STOP;
	start = draft->stack_pointers[depth];
	len_bytes = draft->stack_pointers[depth + 1] - start;
	if (search->address && (u32)search->address - start < len_bytes &&
	    len_bytes < MAX_HOLDER_BYTES)
		return LOOP_STOP;
	pass_frame(draft, depth);
	draft->list_depth++;
	return LOOP_GO_ON;
}

/* Moves on to the native frame that holds `address`, and gives whether there is one. No frame holds
 * the address 0. */
GLOBAL int find_holder(struct draft *draft, u64 address)
{
	struct holder_search search = { draft, address };

	if (!draft)
		return 0;
	REPEAT(MAX_USER_FRAMES, try_holder, &search);
	return draft->list_depth < draft->sample.user_frames;
}

/* Ends a run with the native frame that holds `address`, or past those, with the address. */
GLOBAL int end_run(struct draft *draft, u64 address)
{
	struct runtime_frame end = { .identity = address, .kind = FRAME_RUN_AT_ADDRESS };
	int is_held;

	if (!draft)
		return 0;
	is_held = find_holder(draft, address);
	if (is_held)
		end = (struct runtime_frame){ .depth = draft->list_depth,
					      .kind = FRAME_RUN_AT_DEPTH };
	end.stage = draft->sample.lister;
	draft->run_depth = draft->list_depth;
	draft->shown = mix(draft->shown, is_held);
	add_runtime_frame(draft, end);
	return 0;
}

/* Ends a run of an interpreter whose list does not lead to the native stack. Such runs are paired
 * with the native frames of the evaluation loop by their order. */
INLINE void end_run_in_order(struct draft *draft)
{
	draft->shown = mix(draft->shown, 0);
	add_runtime_frame(draft, (struct runtime_frame){ .kind = FRAME_RUN_AT_ADDRESS,
							 .stage = draft->sample.lister });
}

INLINE void begin_list(struct draft *draft, u64 seed)
{
	u64 depth = draft->sample.user_frames;

	OPAQUE(depth);
	if (depth <= MAX_USER_FRAMES)
		draft->stack_pointers[depth] = draft->cursor.sp;
	draft->list_depth = 0;
	draft->run_depth = -1;
	draft->passed_walker_frames = 0;
	draft->shown = seed;
}

/* A step adds at most a call and the end of its run. */
INLINE long list_next(struct draft *draft, int (*step)(struct draft *))
{
	int outcome = LIST_TOO_DEEP;

	if (draft->sample.runtime_frames < MAX_RUNTIME_FRAMES - 1)
		outcome = step(draft);
	if (outcome == GO_ON)
		return LOOP_GO_ON;
	draft->sample.flags |= outcome;
	return LOOP_STOP;
}

INLINE void end_list(struct draft *draft)
{
	find_holder(draft, 0);
	if (draft->sample.flags & (LIST_BROKEN | LIST_TOO_DEEP))
		draft->shown = 0;
}

/* Defines NAME_list, which adds the thread's calls to a draft that has its native frames. */
#define DEFINE_LIST(name)                                                    \
	static long name##_list_next(UNUSED u32 round, struct draft **draft) \
	{                                                                    \
		return list_next(*draft, name##_step);                       \
	}                                                                    \
	GLOBAL int name##_list(struct draft *draft, u64 seed)                \
	{                                                                    \
		if (!draft || !name##_find_thread(draft))                    \
			return 0;                                            \
		begin_list(draft, seed);                                     \
		struct draft *state = draft;                                 \
		REPEAT(MAX_RUNTIME_FRAMES, name##_list_next, &state);        \
		end_list(draft);                                             \
		return 0;                                                    \
	}

#endif
