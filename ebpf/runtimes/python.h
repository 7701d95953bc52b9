/* Lists the sampled thread's CPython frames, after its native ones.
 *
 * Each thread has a state, whose frames form a list from the innermost outwards. One native call
 * of the evaluation loop runs any number of them. Where such a run ends, the list leads to
 * something on the C stack: an entry frame, or in 3.11 a _PyCFrame. Its address tells which native
 * frame the run belongs to. Before 3.11 each frame is a run of its own, and nothing leads to the C
 * stack. The thread is interrupted, so its frames hold still.
 *
 * A call's identity is its code object. Its mark has a hash of that object's fields in the high
 * half, and one of its names in the low half. Its position is the index of its instruction, or
 * before 3.10 its offset in bytes.
 *
 * A new call's name and file are also sent as a spare name. Each of the two is a word with its
 * length in bytes and, in the high half, the size of a character; then its bytes, in whole words.
 */
#ifndef PYTHON_H
#define PYTHON_H

#include "core/sent_name.h"

/* Of thread states and interpreters. A search takes two reads for each. */
#define PYTHON_MAX_SEARCHED_STATES 4096
/* The lowest owner of an entry frame (enum _frameowner). */
#define PYTHON_OWNED_BY_C_STACK 3
/* A larger index comes from a frame that is still being set up. */
#define PYTHON_INSTRUCTION_BITS 24
/* A function with a longer name or path has no spare name. */
#define PYTHON_SPARE_TEXT_BYTES 496

/* A process's interpreter: addresses, then offsets that scripts/python-offsets defines. */
struct python_offsets {
	struct interpreter_code code;
	u64 runtime, code_type;
	u16 first_interpreter, next_interpreter, first_thread, next_thread, thread_id, thread_frame;
	u16 thread_base_frame;
	u8 cframe_frame, cframe_previous;
	u8 frame_previous, frame_code, frame_instruction, frame_owner, frame_is_entry, frame_bytes;
	u8 frame_copy, code_copies, first_copy;
	u8 object_type, code_file, code_name, code_lines, code_first_line, code_bytes;
	u8 text_length, text_state, text_kind_bit, text_data, text_wide_extra;
	u8 bytes_length, bytes_data, minor_version, padding;
};
ASSERT_SIZE(python_offsets, 104);

struct python_state {
	u64 interpreter, thread, cframe, frame;
	/* Since 3.15 a list ends with a frame in the thread's state, which stands for no call. */
	u64 base_frame;
	/* The code of the last call, and its mark. A recursion needs to read it only once. */
	u64 last_code, last_mark;
	/* The characters of the str in hand. */
	u64 text_start, text_bytes, char_bytes;
	/* The start of the object in hand. Any 8-bit offset leaves room for a word. */
	u8 object[256 + 8];
};

INLINE struct python_offsets *python_offsets(struct draft *draft)
{
	return VIEW(python_offsets, draft->runtime.lister_offsets);
}

INLINE struct python_state *python_state(struct draft *draft)
{
	return VIEW(python_state, draft->lister_state);
}

/* Through a function, or clang loads byte by byte and spills more than Linux 6.1 has stack for. */
INLINE void *python_field_at(struct draft *draft, u8 offset)
{
	return &python_state(draft)->object[offset];
}

#define PYTHON_FIELD(draft, type, name) \
	(*(type *)python_field_at(draft, python_offsets(draft)->name))

INLINE int python_read_object(struct draft *draft, u64 address, u8 len_bytes)
{
	return read_memory(python_state(draft)->object, len_bytes, address);
}

INLINE void python_go_to_frame(struct python_state *state, u64 frame)
{
	state->frame = frame == state->base_frame ? 0 : frame;
}

/* Whether the state is this thread's and has frames, which a freed one has not. A state's thread_id
 * is pthread_self(), as the draft's thread pointer is. So neither the GIL nor the
 * layout of thread-local storage matters. */
GLOBAL int python_enter_thread(struct draft *draft, u64 thread)
{
	struct python_offsets *at;
	struct python_state *state;
	u64 thread_id, *cached;

	if (!draft)
		return 0;
	at = python_offsets(draft);
	state = python_state(draft);
	thread_id = word_at(thread + at->thread_id);
	cached = cached_thread(draft, thread_id);
	if (thread_id != draft->thread_pointer) {
		/* That thread may then need no search of its own. */
		if (!*cached)
			*cached = thread;
		return 0;
	}
	*cached = thread;
	state->base_frame = at->thread_base_frame ? word_at(thread + at->thread_base_frame) : 0;
	state->cframe = word_at(thread + at->thread_frame);
	if (at->cframe_previous)
		state->frame = word_at(state->cframe + at->cframe_frame);
	else
		python_go_to_frame(state, state->cframe);
	return state->frame != 0;
}

static long python_search_thread(UNUSED u32 round, struct draft **draft)
{
	struct python_offsets *at = python_offsets(*draft);
	struct python_state *state = python_state(*draft);

	if (state->thread) {
		if (python_enter_thread(*draft, state->thread))
			return LOOP_STOP;
		state->thread = word_at(state->thread + at->next_thread);
		return LOOP_GO_ON;
	}
	if (!state->interpreter)
		return LOOP_STOP;
	state->thread = word_at(state->interpreter + at->first_thread);
	state->interpreter = word_at(state->interpreter + at->next_interpreter);
	return LOOP_GO_ON;
}

INLINE int python_find_thread(struct draft *draft)
{
	struct python_offsets *at = python_offsets(draft);
	struct python_state *state = python_state(draft);
	u64 cached = *cached_thread(draft, draft->thread_pointer);
	struct draft *searched = draft;

	state->frame = 0;
	state->thread = 0;
	state->last_code = 0;
	state->interpreter = word_at(at->runtime + at->first_interpreter);
	/* With several interpreters a thread has several states, and the newest is the innermost.
	 */
	if (cached && state->interpreter && !word_at(state->interpreter + at->next_interpreter) &&
	    python_enter_thread(draft, cached))
		return 1;
	REPEAT(PYTHON_MAX_SEARCHED_STATES, python_search_thread, &searched);
	return state->frame != 0;
}

/* Takes a str in hand. Gives 0 if it is not in memory. */
INLINE int python_read_text(struct draft *draft, u64 text)
{
	struct python_offsets *at = python_offsets(draft);
	struct python_state *state = python_state(draft);
	u64 flags;

	if (!python_read_object(draft, text, at->text_data))
		return 0;
	/* Three bits give the size of a character. The fourth says whether the characters follow
	 * the object, and the fifth whether all are ASCII. */
	flags = PYTHON_FIELD(draft, u32, text_state) >> at->text_kind_bit % 32;
	state->char_bytes = (flags & 7) * (flags >> 3 & 1);
	state->text_bytes = PYTHON_FIELD(draft, u64, text_length) * state->char_bytes;
	state->text_start = text + at->text_data + (~flags >> 4 & 1) * at->text_wide_extra;
	return 1;
}

/* Mixes in a str's length and its last bytes. Gives 0 if they are not in memory, or for 0. */
GLOBAL u64 python_mix_text(struct draft *draft, u64 hash, u64 text)
{
	if (!draft || !hash || !python_read_text(draft, text))
		return 0;
	return mix_text_tail(draft, hash, python_state(draft)->text_start,
			     python_state(draft)->text_bytes);
}

/* Copies a str to this word of the draft's name. Gives the word after it, or 0 if it cannot. */
GLOBAL u64 python_copy_text(struct draft *draft, u64 text, u64 index)
{
	u64 len_bytes, *words;

	if (!draft || !python_read_text(draft, text))
		return 0;
	len_bytes = python_state(draft)->text_bytes;
	OPAQUE(index);
	OPAQUE(len_bytes);
	if (index > SENT_NAME_WORDS / 2 || len_bytes > PYTHON_SPARE_TEXT_BYTES)
		return 0;
	words = &draft->name.words[index];
	words[0] = python_state(draft)->char_bytes << 32 | len_bytes;
	words[1 + len_bytes / 8] = 0;
	if (!read_memory(&words[1], len_bytes, python_state(draft)->text_start))
		return 0;
	return index + 1 + (len_bytes + 7) / 8;
}

/* Gives 0 if it is no code object. Its address alone may be another's by the time it is read. */
GLOBAL int python_add_code(struct draft *draft, u64 code, u64 position)
{
	u64 name, file, parts, mark, words;
	struct python_offsets *at;

	if (!draft)
		return 0;
	at = python_offsets(draft);
	if (position >> PYTHON_INSTRUCTION_BITS)
		position = 0;
	if (code && code == python_state(draft)->last_code) {
		add_listed_call(draft, code, python_state(draft)->last_mark, position);
		return 1;
	}
	if (!python_read_object(draft, code, at->code_bytes) ||
	    PYTHON_FIELD(draft, u64, object_type) != at->code_type)
		return 0;
	name = PYTHON_FIELD(draft, u64, code_name);
	file = PYTHON_FIELD(draft, u64, code_file);
	parts = mix(mix(mix(name, PYTHON_FIELD(draft, u32, code_first_line)), file),
		    PYTHON_FIELD(draft, u64, code_lines));
	mark = parts >> 32 << 32 |
	       python_mix_text(draft, python_mix_text(draft, 1, name), file) >> 32;
	python_state(draft)->last_code = code;
	python_state(draft)->last_mark = mark;
	if (!add_listed_call(draft, code, mark, position))
		return 1;
	words = python_copy_text(draft, name, 0);
	if (words)
		words = python_copy_text(draft, file, words);
	if (words)
		send_spare_name(draft, mark, words);
	return 1;
}

/* The position of the frame in hand. */
INLINE u64 python_position(struct draft *draft, u64 code)
{
	struct python_offsets *at = python_offsets(draft);
	u64 instructions = code + at->code_bytes;

	if (!draft->wants_lines)
		return 0;
	if (!at->frame_owner)
		return PYTHON_FIELD(draft, u32, frame_instruction);
	/* Without the GIL, since 3.14 each thread runs its own copy of the instructions. */
	if (at->code_copies)
		instructions = word_at(word_at(code + at->code_copies) + at->first_copy +
				       8ULL * PYTHON_FIELD(draft, u32, frame_copy));
	return (PYTHON_FIELD(draft, u64, frame_instruction) - instructions) / 2;
}

GLOBAL int python_step(struct draft *draft)
{
	struct python_offsets *at;
	struct python_state *state;
	u64 frame, code, is_entry;

	if (!draft)
		return LIST_BROKEN;
	at = python_offsets(draft);
	state = python_state(draft);
	frame = state->frame;
	if (!python_read_object(draft, frame, at->frame_bytes))
		return LIST_BROKEN;
	python_go_to_frame(state, PYTHON_FIELD(draft, u64, frame_previous));
	if (at->frame_owner && PYTHON_FIELD(draft, u8, frame_owner) >= PYTHON_OWNED_BY_C_STACK) {
		end_run(draft, frame);
		return state->frame ? GO_ON : 0;
	}
	is_entry = at->frame_is_entry ? PYTHON_FIELD(draft, u8, frame_is_entry) : 0;
	/* Since 3.14 the low bits of the reference are tags. */
	code = PYTHON_FIELD(draft, u64, frame_code) & ~7ULL;
	if (!python_add_code(draft, code, python_position(draft, code)))
		return LIST_BROKEN;
	if (!at->frame_owner) {
		end_run_in_order(draft);
		return state->frame ? GO_ON : 0;
	}
	if (!is_entry)
		return state->frame ? GO_ON : LIST_BROKEN;
	end_run(draft, state->cframe);
	state->cframe = word_at(state->cframe + at->cframe_previous);
	return state->frame ? GO_ON : 0;
}

LISTER(python)

#endif
