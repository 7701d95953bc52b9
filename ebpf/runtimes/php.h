/* Lists the sampled thread's PHP frames, after its native ones.
 *
 * EG(current_execute_data) is the innermost frame, and each frame points at its caller's. The
 * interpreter and both JIT compilers keep that list. One native call of execute_ex runs any number
 * of frames, of which the outermost has the flag ZEND_CALL_TOP. An internal function has a frame
 * too, but needs no execute_ex.
 *
 * A call's identity is its zend_function, its mark is a hash of its name, and its position is its
 * line. */
#ifndef PHP_H
#define PHP_H

#include "runtimes/php/function.h"

#define PHP_CALL_TOP (1 << 17)
#define PHP_OPLINE_BYTES 32
/* ZEND_FRAMELESS_ICALL_0 to ZEND_FRAMELESS_ICALL_3. */
#define PHP_FRAMELESS_OPCODES 4
/* The hybrid VM's code for such an opcode is one call, perhaps after a landing pad. */
#define PHP_MAX_CALL_BYTES 9

struct php_search {
	struct draft *draft;
	u64 start, end, depth, address;
};

static long php_try_native_frame(u32 depth, struct php_search *search)
{
	struct draft *draft = search->draft;
	u64 index = draft->sample.kernel_frames + depth, address;

	OPAQUE(index);
	if (depth >= draft->sample.user_frames || index >= MAX_NATIVE_FRAMES)
		return LOOP_STOP;
	address = draft->frames[index];
	if (address < search->start || address >= search->end)
		return LOOP_GO_ON;
	search->depth = depth;
	search->address = address;
	return LOOP_STOP;
}

/* Finds the innermost native frame in a range of code. Its address is 0 if there is none. */
INLINE struct php_search php_search(struct draft *draft, u64 start, u64 end)
{
	struct php_search search = { draft, start, end, 0, 0 };

	REPEAT(MAX_USER_FRAMES, php_try_native_frame, &search);
	return search;
}

INLINE struct php_search php_find_evaluator(struct draft *draft)
{
	struct interpreter_code *code = &php_offsets(draft)->code;

	return php_search(draft, code->evaluator_start, code->evaluator_end);
}

/* The process has one list. An extension's own threads must not be shown with it. */
GLOBAL int php_is_its_thread(struct draft *draft)
{
	struct interpreter_code *code;

	if (!draft)
		return 0;
	code = &php_offsets(draft)->code;
	return draft->sample.tid == draft->sample.tgid || draft->sample.cut == CUT_HANDED_OVER ||
	       php_search(draft, code->hidden_start, code->hidden_end).address;
}

INLINE int php_find_thread(struct draft *draft)
{
	struct php_state *state = php_state(draft);

	state->frame = word_at(php_offsets(draft)->current_frame);
	state->steps = 0;
	return state->frame && php_is_its_thread(draft);
}

/* Gives 0 unless the instruction is one of the function in hand. A frame that has saved none yet
 * has whatever lay there before, and one that handles an exception has an instruction of the VM's.
 */
INLINE u64 php_own_opline(struct draft *draft, u64 opline)
{
	u64 offset = opline - PHP_FUNCTION(draft, u64, oplines);

	if (offset % PHP_OPLINE_BYTES ||
	    offset / PHP_OPLINE_BYTES >= PHP_FUNCTION(draft, u32, opline_count))
		return 0;
	return opline;
}

INLINE u32 php_line(struct draft *draft, u64 opline)
{
	u32 line = 0;

	if (opline && draft->wants_lines)
		read_memory(&line, sizeof(line), opline + php_offsets(draft)->opline_line);
	return line;
}

/* The hybrid VM keeps the innermost frame and its instruction in registers, and saves the
 * instruction only before it calls code that may need it. */
INLINE u64 php_innermost_opline(struct draft *draft, u64 frame)
{
	u64 opline = php_own_opline(draft, PHP_OPLINE_REGISTER(&draft->registers));

	if (opline && PHP_FRAME_REGISTER(&draft->registers) == frame)
		return opline;
	return php_own_opline(draft, PHP_FRAME(draft, u64, opline));
}

/* Since 8.4 some internal functions are called without a frame, by an instruction that has their
 * number. Gives that function, or 0. A saved instruction may be long done, so execute_ex must be
 * inside the call that it makes for this one. */
GLOBAL u64 php_frameless_function(struct draft *draft, u64 opline)
{
	struct php_offsets *at;
	u64 address;
	u32 number = 0;
	u8 opcode = 0;

	if (!draft || !opline)
		return 0;
	at = php_offsets(draft);
	if (!at->frameless_functions || !read_memory(&opcode, 1, opline + at->opline_opcode) ||
	    (u8)(opcode - at->frameless_opcode) >= PHP_FRAMELESS_OPCODES)
		return 0;
	address = php_find_evaluator(draft).address;
	if (!address || address - word_at(opline) > PHP_MAX_CALL_BYTES ||
	    !read_memory(&number, sizeof(number), opline + at->opline_extended))
		return 0;
	return word_at(word_at(at->frameless_functions) + number * 8ULL);
}

/* Whether the innermost frame may be running in the JIT's code. That keeps its instruction up to
 * date neither in the register nor in the frame, so its line is not known. */
GLOBAL int php_may_be_compiled(struct draft *draft)
{
	struct interpreter_code *code;
	struct php_search search;
	u64 ip;

	if (!draft)
		return 0;
	code = &php_offsets(draft)->code;
	ip = INSTRUCTION_POINTER(&draft->registers);
	search = php_find_evaluator(draft);
	/* Until the list has a call, these are the generated frames that the walker has passed. */
	if (draft->sample.runtime_frames)
		return !search.address || draft->runtime_frames[0].depth < search.depth;
	return !search.address && draft->sample.cut != CUT_NONE &&
	       (ip < code->evaluator_start || ip >= code->evaluator_end);
}

INLINE int php_is_user_code(u8 type)
{
	return type == PHP_USER_FUNCTION || type == PHP_EVAL_CODE;
}

static long php_add_delegator(UNUSED u32 round, struct draft **state)
{
	struct draft *draft = *state;
	struct php_offsets *at = php_offsets(draft);
	u64 generator = php_state(draft)->generator, frame, function, opline;
	u64 parent = word_at(generator + at->generator_parent);

	if (!parent) {
		php_state(draft)->generator = 0;
		return LOOP_STOP;
	}
	frame = word_at(generator + at->generator_frame);
	function = word_at(frame + at->frame_function);
	if (draft->sample.runtime_frames >= MAX_RUNTIME_FRAMES - 2 ||
	    !php_is_user_code(php_read_function(draft, function)))
		return LOOP_STOP;
	opline = draft->wants_lines ? php_own_opline(draft, word_at(frame + at->frame_opline)) : 0;
	if (!php_add_call(draft, function, php_line(draft, opline)))
		return LOOP_STOP;
	php_state(draft)->generator = parent;
	return LOOP_GO_ON;
}

struct php_reversal {
	struct draft *draft;
	u64 first;
};

static long php_swap_calls(u32 round, struct php_reversal *reversal)
{
	struct runtime_frame *calls = reversal->draft->runtime_frames, call;
	u64 low = reversal->first + round;
	u64 high = reversal->draft->sample.runtime_frames - 1 - round;

	OPAQUE(low);
	OPAQUE(high);
	if (low >= MAX_RUNTIME_FRAMES || high >= MAX_RUNTIME_FRAMES)
		return LOOP_STOP;
	call = calls[low];
	calls[low] = calls[high];
	calls[high] = call;
	return LOOP_GO_ON;
}

/* Under `yield from`, the running generator's caller is a placeholder in the outermost generator,
 * which stands for all those that wait. They are linked from the outside in, so they are added in
 * that order and then turned round. */
INLINE int php_add_delegators(struct draft *draft, u64 outermost)
{
	struct php_reversal reversal = { draft, draft->sample.runtime_frames };
	struct draft *state = draft;
	int is_full;

	php_state(draft)->generator = outermost;
	REPEAT(MAX_RUNTIME_FRAMES, php_add_delegator, &state);
	if (php_state(draft)->generator) {
		is_full = draft->sample.runtime_frames >= MAX_RUNTIME_FRAMES - 2;
		draft->sample.runtime_frames = reversal.first;
		return is_full ? LIST_TOO_DEEP : LIST_BROKEN;
	}
	REPEAT((u32)(draft->sample.runtime_frames - reversal.first) / 2, php_swap_calls, &reversal);
	return GO_ON;
}

/* Adds the call of the frame in hand, whose function is in hand too and is written in PHP. */
INLINE int php_add_user_call(struct draft *draft, u64 frame, u64 function)
{
	u64 opline, frameless;

	if (php_state(draft)->steps > 1) {
		opline = php_own_opline(draft, PHP_FRAME(draft, u64, opline));
		return php_add_call(draft, function, php_line(draft, opline));
	}
	opline = php_innermost_opline(draft, frame);
	frameless = php_frameless_function(draft, opline);
	if (frameless) {
		if (php_read_function(draft, frameless) == PHP_INTERNAL_FUNCTION)
			php_add_call(draft, frameless, 0);
		php_read_function(draft, function);
	} else if (draft->wants_lines && php_may_be_compiled(draft)) {
		opline = 0;
	}
	return php_add_call(draft, function, php_line(draft, opline));
}

GLOBAL int php_step(struct draft *draft)
{
	struct php_offsets *at;
	struct php_state *state;
	u64 frame, function;
	int next;
	u8 type;

	if (!draft)
		return LIST_BROKEN;
	at = php_offsets(draft);
	state = php_state(draft);
	frame = state->frame;
	if (++state->steps >= MAX_RUNTIME_FRAMES)
		return LIST_TOO_DEEP;
	if (!read_memory(state->frame_bytes, at->frame_previous + 8, frame))
		return LIST_BROKEN;
	state->frame = PHP_FRAME(draft, u64, previous);
	next = state->frame ? GO_ON : 0;
	function = PHP_FRAME(draft, u64, function);
	if (!function) {
		u64 generator = PHP_FRAME(draft, u64, this);
		int outcome = GO_ON;

		/* Up to 8.0, a call from C can also leave a frame without a function. */
		if (frame == generator + at->generator_placeholder)
			outcome = php_add_delegators(draft, generator);
		return outcome == GO_ON ? next : outcome;
	}

	type = php_read_function(draft, function);
	if (type == PHP_INTERNAL_FUNCTION) {
		/* A fiber's first frame. It leads on to its resumer, which is on another stack. */
		if (!PHP_FUNCTION(draft, u64, handler))
			return 0;
		/* The constructor of a class that has none is nameless. */
		if (PHP_FUNCTION(draft, u64, name) && !php_add_call(draft, function, 0))
			return LIST_BROKEN;
		return next;
	}
	if (type == 0) {
		/* No name gives this mark. The attempt to read one brings the page in. */
		add_listed_call(draft, function, 0, 0);
	} else if (php_is_user_code(type) && !PHP_FUNCTION(draft, u64, oplines)) {
		/* It only gives an attribute's place in the source, and is never executed. */
		return next;
	} else if (!php_is_user_code(type) || !php_add_user_call(draft, frame, function)) {
		return LIST_BROKEN;
	}
	if (!(PHP_FRAME(draft, u32, flags) & PHP_CALL_TOP))
		return next ? GO_ON : LIST_BROKEN;
	end_run_in_order(draft);
	return next;
}

LISTER(php)

#endif
