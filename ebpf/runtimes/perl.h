/* Lists the sampled thread's Perl frames, after its native ones.
 *
 * An interpreter has a stack of contexts, in which each sub, format and eval leads to the one
 * around it. A sort, a tied variable, a signal handler or a destructor runs on a new such stack,
 * which leads to the previous one. A context has its caller's statement, and so its caller's line.
 *
 * Nothing here leads to the native stack. So all frames are listed as one run, and the position of
 * each says how it was entered, above its line. src/runtime/perl/runs.rs splits the run by that.
 *
 * The type of each value is checked before it is read, so wrong offsets give no names. */
#ifndef PERL_H
#define PERL_H

#include "core/sent_name.h"
#include "runtimes/perl/objects.h"

/* Kinds of frame besides FRAME_CALL, which is for code that is no sub. src/runtime/perl/code.rs has
 * the same. The last is not shown, and only says how it was entered. */
#define PERL_FRAME_SUB (FRAME_CALL + 1)
#define PERL_FRAME_LEXICAL_SUB (FRAME_CALL + 2)
#define PERL_FRAME_NOTHING (FRAME_CALL + 3)

/* Kinds of code that is no sub, which are in the top byte of its identity. */
#define PERL_CODE_MAIN 0
#define PERL_CODE_REQUIRE 1
#define PERL_CODE_EVAL 2
#define PERL_CODE_SORT 3
#define PERL_CODE_REGEX 4
#define PERL_CODE_FORMAT 5
#define PERL_CODE_KIND_SHIFT 56

/* How a frame was entered, if not by Perl code. Entry in src/runtime/perl/runs.rs explains it. */
#define PERL_LINE_BITS 30
#define PERL_CALLED (1U << PERL_LINE_BITS)
#define PERL_REPEATED (2U << PERL_LINE_BITS)
#define PERL_STARTED (3U << PERL_LINE_BITS)

/* The types of contexts and of stacks. scripts/perl-offsets checks each against the headers. */
#define PERL_CONTEXT_TYPE_MASK 15
#define PERL_CONTEXT_SORT 0
#define PERL_CONTEXT_SUB 9
#define PERL_CONTEXT_FORMAT 10
#define PERL_CONTEXT_EVAL 11
#define PERL_STACK_SORT 3

/* glibc has a thread's values of pthread keys in blocks of pairs, each with its value second. */
#define PERL_GLIBC_KEYS_IN_BLOCK 32

/* The start of the file name of a string that is evaluated, "(eval ". */
#define PERL_EVAL_PREFIX 0x206c61766528ULL
/* What a part of a step gives if it has added no frame. */
#define PERL_NO_FRAME NOT_OWN
/* Of eval blocks and stacks between one frame and the next. */
#define PERL_MAX_PASSED 64

INLINE u64 perl_variable(u64 interpreter, u64 where)
{
	return word_at(interpreter + (where & 1 ? word_at(where - 1) : where));
}

INLINE int perl_read_context(struct draft *draft, u64 index)
{
	u8 len_bytes = perl_offsets(draft)->context_bytes;

	return perl_read_object(draft, perl_state(draft)->contexts + index * len_bytes, len_bytes);
}

INLINE u8 perl_context_type(struct draft *draft)
{
	return perl_state(draft)->object[0] & PERL_CONTEXT_TYPE_MASK;
}

INLINE void perl_set_statement(struct draft *draft, u64 statement)
{
	perl_state(draft)->statement = perl_state(draft)->outer_statement = statement;
}

/* Makes a stack the one in hand and the object in hand. Gives 0 if it is no stack. */
GLOBAL int perl_enter_stack(struct draft *draft, u64 stack)
{
	struct perl_state *state;
	s64 top;

	if (!draft || !perl_read_object(draft, stack, perl_offsets(draft)->stack_type + 4))
		return 0;
	state = perl_state(draft);
	top = PERL_FIELD(draft, int, stack_top);
	state->index = PERL_FIELD(draft, int, stack_top_call);
	state->contexts = PERL_FIELD(draft, u64, stack_contexts);
	state->previous_stack = PERL_FIELD(draft, u64, stack_previous);
	state->is_sort = top >= 0 && PERL_FIELD(draft, int, stack_type) == PERL_STACK_SORT;
	return state->index >= -1 && state->index <= top &&
	       perl_body(draft, *(u64 *)state->object, PERL_ARRAY);
}

/* `interpreter` is 0 in an unthreaded build. */
GLOBAL int perl_enter_interpreter(struct draft *draft, u64 interpreter)
{
	struct perl_offsets *at;
	struct perl_state *state;
	s64 top;
	u16 op;

	if (!draft)
		return 0;
	at = perl_offsets(draft);
	state = perl_state(draft);
	if (!perl_enter_stack(draft, perl_variable(interpreter, at->stack)))
		return 0;
	top = PERL_FIELD(draft, int, stack_top);
	perl_set_statement(draft, perl_variable(interpreter, at->statement));
	state->has_compiled = state->package = state->package_name = 0;
	if (top == state->index)
		return 1;
	/* A context is unlinked a little before its caller's statement is restored. */
	op = perl_op_type(draft, perl_variable(interpreter, at->op));
	if ((op != at->leave_op && op != at->return_op && op != at->die_op) ||
	    !perl_read_context(draft, top))
		return 1;
	if (perl_context_type(draft) == PERL_CONTEXT_SUB)
		perl_set_statement(draft, PERL_FIELD(draft, u64, context_statement));
	else if (perl_context_type(draft) == PERL_CONTEXT_EVAL)
		state->outer_statement = PERL_FIELD(draft, u64, context_statement);
	return 1;
}

INLINE int perl_find_thread(struct draft *draft)
{
	u64 thread = draft->thread_pointer, where = perl_offsets(draft)->thread_key, key, values;

	if (!where)
		return perl_enter_interpreter(draft, 0);
	key = (u32)perl_variable(0, where);
	values = word_at(thread + GLIBC_KEY_BLOCKS + key / PERL_GLIBC_KEYS_IN_BLOCK * 8);
	if (perl_enter_interpreter(draft,
				   word_at(values + key % PERL_GLIBC_KEYS_IN_BLOCK * 16 + 8)))
		return 1;
	return perl_enter_interpreter(draft, word_at(word_at(thread + MUSL_KEYS) + key * 8));
}

/* Gives the line of the statement in hand. It is 0 if that is in another file than its frame, as it
 * can be after #line or while an exception unwinds. */
GLOBAL u64 perl_line(struct draft *draft, u64 file_hash)
{
	u64 statement;

	if (!draft || !draft->wants_lines || !file_hash)
		return 0;
	statement = perl_state(draft)->statement;
	if (perl_hash_file(draft, perl_file_of(draft, statement)) != file_hash)
		return 0;
	return word_at(statement + perl_offsets(draft)->statement_line) % (1 << PERL_LINE_BITS);
}

/* Adds code that is no sub. Its name is its kind and the file of its statement. That is sent,
 * because Perl frees the top level of a module as soon as it has run. */
GLOBAL int perl_add_code(struct draft *draft, u64 kind, u64 entry)
{
	struct perl_state *state;
	u64 file, hash, mark;

	if (!draft)
		return LIST_BROKEN;
	state = perl_state(draft);
	file = perl_file_of(draft, state->outer_statement);
	hash = perl_hash_file(draft, file);
	/* Each string that is evaluated has a new number, which would make each a new stack. */
	if (state->file[0] << 16 == PERL_EVAL_PREFIX << 16)
		hash = 0;
	/* Perl 5.32 leaves the compiler's own statement, which has no function, in the context of a
	 * BEGIN block. That has since moved on to the file that the block loads. */
	if (state->has_compiled &&
	    !word_at(state->outer_statement + perl_offsets(draft)->op_function))
		hash = 0;
	draft->name.words[0] = kind;
	__builtin_memcpy(&draft->name.words[1], state->file, PERL_FILE_BYTES);
	mark = send_name(draft, perl_offsets(draft)->seed, hash ? 1 + state->file_words : 1);
	add_named_call(draft, kind << PERL_CODE_KIND_SHIFT | (hash ? file : 0), mark,
		       entry | perl_line(draft, hash));
	return GO_ON;
}

/* `has_begun` is false while the statement is still the caller's. */
GLOBAL int perl_add_sub(struct draft *draft, u64 sub, u64 entry, u64 has_begun)
{
	struct perl_state *state;

	if (!draft || !perl_read_sub(draft, sub))
		return PERL_NO_FRAME;
	state = perl_state(draft);
	if (has_begun)
		entry |= perl_line(draft, state->file_hash);
	else if (draft->wants_lines)
		entry |= state->first_line % (1 << PERL_LINE_BITS);
	add_listed_frame(draft, state->is_lexical ? PERL_FRAME_LEXICAL_SUB : PERL_FRAME_SUB,
			 state->identity, state->mark, entry);
	return GO_ON;
}

/* Adds the frame of the context in hand, if it has one. */
INLINE int perl_add_context(struct draft *draft, u64 has_begun)
{
	struct perl_offsets *at = perl_offsets(draft);
	struct perl_state *state = perl_state(draft);
	u64 entry = PERL_FIELD(draft, u64, context_return) ? 0 : PERL_CALLED;
	u64 sub = PERL_FIELD(draft, u64, context_sub);
	u8 type = perl_context_type(draft), bits = state->object[0];

	if (type == PERL_CONTEXT_FORMAT)
		return perl_add_code(draft, PERL_CODE_FORMAT, entry);
	if (type == PERL_CONTEXT_SUB) {
		if (bits & at->multicall_bit)
			entry = PERL_REPEATED;
		if (bits & at->regex_bit)
			return perl_add_code(draft, PERL_CODE_REGEX, entry);
		has_begun |= PERL_FIELD(draft, u32, context_depth);
		if (perl_add_sub(draft, sub, entry, has_begun) == GO_ON)
			return GO_ON;
		/* A context has no sub while it is popped, and anything while it is pushed. */
		if (sub && draft->sample.runtime_frames)
			return LIST_BROKEN;
	} else if (type != PERL_CONTEXT_EVAL) {
		return LIST_BROKEN;
	} else if (has_begun) {
		perl_add_code(draft, bits & at->eval_text_bit ? PERL_CODE_EVAL : PERL_CODE_REQUIRE,
			      entry);
		state->has_compiled = 1;
		return GO_ON;
	}
	if (!entry)
		return PERL_NO_FRAME;
	add_listed_frame(draft, PERL_FRAME_NOTHING, 0, 0, entry);
	return GO_ON;
}

GLOBAL int perl_leave_context(struct draft *draft)
{
	struct perl_state *state;
	u64 statement;
	s64 outer;
	int outcome;

	if (!draft)
		return LIST_BROKEN;
	state = perl_state(draft);
	if (!perl_read_context(draft, state->index))
		return LIST_BROKEN;
	outer = PERL_FIELD(draft, int, context_outer);
	if (outer < -1 || outer >= state->index)
		return LIST_BROKEN;
	state->index = outer;
	statement = PERL_FIELD(draft, u64, context_statement);
	/* An eval block is a part of the sub around it, like a loop. */
	if (perl_context_type(draft) == PERL_CONTEXT_EVAL &&
	    state->object[0] & perl_offsets(draft)->eval_block_bit) {
		state->outer_statement = statement;
		return PERL_NO_FRAME;
	}
	outcome = perl_add_context(draft, statement != state->statement);
	perl_set_statement(draft, statement);
	return outcome;
}

/* Hashes the native frames. Where a run goes depends on what called each evaluation loop. */
static long perl_pass_frame(u32 depth, struct draft **passed)
{
	struct draft *draft = *passed;
	struct interpreter_code *code = &perl_offsets(draft)->code;
	u64 index = draft->sample.kernel_frames + (u64)depth, address;

	OPAQUE(index);
	if (depth + 1 >= draft->sample.user_frames || index >= MAX_NATIVE_FRAMES - 1)
		return LOOP_STOP;
	address = draft->frames[index] - (depth > 0);
	if (address >= code->evaluator_start && address < code->evaluator_end)
		draft->shown = mix(draft->shown, draft->frames[index + 1]);
	else
		pass_frame(draft, depth);
	draft->list_depth = depth + 1;
	return LOOP_GO_ON;
}

GLOBAL int perl_leave_stack(struct draft *draft)
{
	struct draft *passed = draft;
	struct perl_state *state;

	if (!draft)
		return LIST_BROKEN;
	state = perl_state(draft);
	/* A sort block is not among the calls, but at the bottom of its stack. */
	if (state->is_sort && perl_read_context(draft, 0) &&
	    perl_context_type(draft) == PERL_CONTEXT_SORT) {
		perl_add_code(draft, PERL_CODE_SORT, PERL_REPEATED);
		perl_set_statement(draft, PERL_FIELD(draft, u64, context_statement));
		state->is_sort = 0;
		return GO_ON;
	}
	if (state->previous_stack)
		return perl_enter_stack(draft, state->previous_stack) ? PERL_NO_FRAME : LIST_BROKEN;
	perl_add_code(draft, PERL_CODE_MAIN, PERL_STARTED);
	end_run_in_order(draft);
	REPEAT(MAX_USER_FRAMES, perl_pass_frame, &passed);
	return 0;
}

INLINE int perl_step(struct draft *draft)
{
	for (u32 passed = 0; passed < PERL_MAX_PASSED; passed++) {
		int outcome = perl_state(draft)->index < 0 ? perl_leave_stack(draft)
							   : perl_leave_context(draft);

		if (outcome != PERL_NO_FRAME)
			return outcome;
	}
	return LIST_TOO_DEEP;
}

LISTER(perl)

#endif
