/* Lists the sampled thread's CRuby frames, after its native ones.
 *
 * Each thread runs one fiber at a time, whose execution context has an array of control frames. A
 * frame has an environment, whose last three words are a method entry, the enclosing environment
 * and flags. The thread is interrupted, so its frames hold still, whoever has the GVL.
 *
 * Nothing in a frame leads to the native stack. So no run is ended here. A call's position has two
 * flags instead, by which src/runtime/ruby/runs.rs finds its place among the native frames.
 *
 * A call of Ruby code has its instruction sequence as the identity, and a call of a C method has
 * the ID of its name. The mark is the class that owns the method. Both have a hash in their high
 * bits. */
#ifndef RUBY_H
#define RUBY_H

#include "core/runtime.h"
#include "runtimes/ruby/layout.h"
#include "runtimes/ruby/threads.h"

/* The kinds of calls besides FRAME_CALL, which runs an instruction sequence. */
#define RUBY_METHOD (FRAME_CALL + 1)
#define RUBY_COLLECTION (FRAME_CALL + 2)
#define RUBY_OTHER_LAYOUT (FRAME_CALL + 3)

/* Bits of a position. The call is the first that a native call of rb_vm_exec runs. */
#define RUBY_BEGINS_RUN (1U << 31)
/* The call is of a C method whose code is outside the interpreter. */
#define RUBY_IN_EXTENSION (1U << 30)
/* The position of RUBY_OTHER_LAYOUT has both, which no other call has. */
#define RUBY_POSITION_FLAGS (RUBY_BEGINS_RUN | RUBY_IN_EXTENSION)

/* Blocks within blocks, as they are written in one method. */
#define RUBY_MAX_NESTING 256
/* Frames in a row that are not shown. More than a few are rare. */
#define RUBY_MAX_SKIPPED 64
/* The lowest three bits of an object's address are 0. */
#define RUBY_ADDRESS_BITS (USER_ADDRESS_BITS - 3)

INLINE u64 ruby_pack(u64 address, u64 hash)
{
	return address >> 3 | hash >> RUBY_ADDRESS_BITS << RUBY_ADDRESS_BITS;
}

/* Reads the first words of an object into the state. Gives its type, or 0. */
INLINE u64 ruby_read_object(struct ruby_state *state, u64 object)
{
	u64 flags;

	if (!object || !read_memory(state->object, sizeof(state->object), object))
		return 0;
	flags = state->object[0];
	return flags & ((flags & RUBY_TYPE_MASK) == RUBY_IMEMO ? RUBY_IMEMO_MASK : RUBY_TYPE_MASK);
}

/* Gives whether the state's environment has a method entry, which is then the state's object. A
 * method that has used a special variable such as $~ has one more object in between. */
INLINE int ruby_read_method(struct ruby_state *state)
{
	u64 type = ruby_read_object(state, state->environment.method);

	if (type == RUBY_SPECIAL_VARIABLES)
		type = ruby_read_object(state, state->object[RUBY_SPECIAL_VARIABLES_METHOD]);
	return type == RUBY_METHOD_ENTRY;
}

INLINE int ruby_read_environment(struct ruby_state *state, u64 address)
{
	return read_memory(&state->environment, sizeof(state->environment), address - 16) &&
	       state->environment.flags & RUBY_IS_FLAGS;
}

static long ruby_leave_block(UNUSED u32 round, struct draft **draft)
{
	struct ruby_state *state = ruby_state(*draft);

	if (state->environment.flags & RUBY_IS_LOCAL ||
	    !ruby_read_environment(state, state->environment.outer & ~3ULL))
		return LOOP_STOP;
	return LOOP_GO_ON;
}

/* A word of a class that differs for another class at the same address. */
INLINE u64 ruby_class_stamp(struct draft *draft, u64 class)
{
	return class ? word_at(class + ruby_offsets(draft)->class_stamp) : 0;
}

/* Adds the method of the state's environment by its name. Gives 0 if there is none. */
GLOBAL int ruby_add_method(struct draft *draft, int is_in_c)
{
	u64 owner, definition, id, function;
	struct ruby_offsets *at;
	struct ruby_state *state;
	u32 position = 0;

	if (!draft)
		return 0;
	at = ruby_offsets(draft);
	state = ruby_state(draft);
	if (!ruby_read_method(state))
		return 0;
	owner = state->object[RUBY_ENTRY_OWNER];
	definition = state->object[RUBY_ENTRY_DEFINITION];
	id = word_at(definition + at->definition_id);
	if (is_in_c) {
		function = word_at(definition + RUBY_DEFINITION_FUNCTION_BYTES);
		if (function < at->code.hidden_start || function >= at->code.hidden_end)
			position = RUBY_IN_EXTENSION;
	} else if (state->environment.flags & RUBY_FINISHES) {
		position = RUBY_BEGINS_RUN;
	}
	add_listed_frame(draft, RUBY_METHOD, id,
			 ruby_pack(owner, mix(1, ruby_class_stamp(draft, owner))), position);
	return 1;
}

/* A hash of a String. It is 0 if that is not in memory, as one in the binary's data can be. */
GLOBAL u64 ruby_hash_string(struct draft *draft, u64 string)
{
	u64 flags, len_bytes, start, embedded;
	struct ruby_state *state;

	if (!draft)
		return 0;
	state = ruby_state(draft);
	if (ruby_read_object(state, string) != RUBY_STRING)
		return 0;
	flags = state->object[0];
	len_bytes = state->object[RUBY_STRING_LENGTH];
	start = state->object[RUBY_STRING_POINTER];
	if (!(flags & RUBY_NOT_EMBEDDED)) {
		embedded = ruby_offsets(draft)->string_embedded;
		start = string + embedded;
		/* Before 3.2 the bytes take the place of the length, which is then in the flags. */
		if (embedded == RUBY_STRING_LENGTH * 8ULL)
			len_bytes = flags >> 14 & 31;
	}
	return mix_text_tail(draft, 1, start, len_bytes);
}

/* Through a function, or clang loads byte by byte. */
INLINE void *ruby_body_at(struct ruby_state *state, u8 offset)
{
	return &state->body[offset];
}

/* Adds the state's frame, which runs Ruby code. Gives 0 if it does not. This leaves the state with
 * the environment of the method in which that code is written. */
GLOBAL int ruby_add_code(struct draft *draft, u32 position)
{
	u64 owner = 0, body, label, instructions, parts, index;
	struct draft *nested = draft;
	struct ruby_offsets *at;
	struct ruby_state *state;

	if (!draft)
		return 0;
	at = ruby_offsets(draft);
	state = ruby_state(draft);
	if (!(state->environment.flags & RUBY_IS_LOCAL))
		REPEAT(RUBY_MAX_NESTING, ruby_leave_block, &nested);
	if (!(state->environment.flags & RUBY_IS_LOCAL))
		return 0;
	if (ruby_read_method(state))
		owner = state->object[RUBY_ENTRY_OWNER];
	if (ruby_read_object(state, state->frame.sequence) != RUBY_SEQUENCE)
		return 0;
	body = state->object[RUBY_SEQUENCE_BODY];
	if (!read_memory(state->body, at->body_first_line + 4, body))
		return 0;
	label = *(u64 *)ruby_body_at(state, at->body_label);
	instructions = *(u64 *)ruby_body_at(state, RUBY_BODY_INSTRUCTIONS_BYTES);
	parts = mix(mix(body, instructions), label);
	parts = mix(parts, *(u64 *)ruby_body_at(state, at->body_path));
	parts = mix(parts, *(u32 *)ruby_body_at(state, at->body_first_line));
	parts = mix(parts, ruby_class_stamp(draft, owner));
	/* YJIT sets the pc of a new frame only when that makes a call. */
	index = (state->frame.pc - instructions) / 8;
	if (draft->wants_lines && index <= *(u32 *)ruby_body_at(state, RUBY_BODY_LENGTH_BYTES))
		position |= index & ~RUBY_POSITION_FLAGS;
	add_listed_call(draft, ruby_pack(state->frame.sequence, parts),
			ruby_pack(owner, ruby_hash_string(draft, label)), position);
	return 1;
}

/* What ruby_add_frame gives. */
enum ruby_outcome {
	RUBY_UNREADABLE,
	RUBY_SKIPPED,
	RUBY_ADDED
};

GLOBAL int ruby_add_frame(struct draft *draft, u64 address)
{
	struct ruby_state *state;
	u64 flags, type;

	if (!draft)
		return RUBY_UNREADABLE;
	state = ruby_state(draft);
	if (!read_memory(&state->frame, sizeof(state->frame), address) ||
	    !ruby_read_environment(state, state->frame.environment))
		return RUBY_UNREADABLE;
	flags = state->environment.flags;
	type = flags & RUBY_FRAME_TYPE_MASK;
	/* An extension is initialized under a top-level frame that has no code. */
	if (type == RUBY_DUMMY_FRAME || type == RUBY_C_BLOCK_FRAME ||
	    (type == RUBY_TOP_FRAME && !state->frame.pc))
		return RUBY_SKIPPED;
	if (type == RUBY_C_METHOD_FRAME)
		return ruby_add_method(draft, 1) ? RUBY_ADDED : RUBY_UNREADABLE;
	if (!(flags & RUBY_IS_BLOCK_METHOD))
		return ruby_add_code(draft, flags & RUBY_FINISHES ? RUBY_BEGINS_RUN : 0)
			       ? RUBY_ADDED
			       : RUBY_UNREADABLE;
	/* One block can be the body of many methods, so define_method's name is its caller. */
	return ruby_add_code(draft, 0) && ruby_read_environment(state, state->frame.environment) &&
			       ruby_add_method(draft, 0)
		       ? RUBY_ADDED
		       : RUBY_UNREADABLE;
}

static long ruby_next_frame(UNUSED u32 round, struct draft **draft)
{
	struct ruby_state *state = ruby_state(*draft);
	u64 address = state->next_frame;

	if (address >= state->frames_end)
		return LOOP_STOP;
	state->next_frame += ruby_offsets(*draft)->frame_bytes;
	state->outcome = ruby_add_frame(*draft, address);
	/* The innermost frame is in the array a few instructions before it is filled in. */
	if (state->outcome == RUBY_UNREADABLE && address == state->first_frame)
		state->outcome = RUBY_SKIPPED;
	return state->outcome == RUBY_SKIPPED ? LOOP_GO_ON : LOOP_STOP;
}

GLOBAL int ruby_step(struct draft *draft)
{
	struct draft *skipping = draft;
	struct ruby_state *state;

	if (!draft)
		return LIST_BROKEN;
	state = ruby_state(draft);
	if (state->has_other_layout) {
		add_listed_frame(draft, RUBY_OTHER_LAYOUT, 0, 0, RUBY_POSITION_FLAGS);
		return LIST_BROKEN;
	}
	if (state->is_collecting) {
		state->is_collecting = 0;
		add_listed_frame(draft, RUBY_COLLECTION, 0, 0, 0);
		return GO_ON;
	}
	state->outcome = RUBY_SKIPPED;
	REPEAT(RUBY_MAX_SKIPPED, ruby_next_frame, &skipping);
	if (state->outcome == RUBY_ADDED)
		return GO_ON;
	if (state->outcome == RUBY_UNREADABLE || state->next_frame < state->frames_end)
		return LIST_BROKEN;
	return 0;
}

LISTER(ruby)

#endif
