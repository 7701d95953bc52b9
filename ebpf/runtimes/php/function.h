/* Reads a PHP function, and copies its name.
 *
 * Without opcache, a request frees all its functions when it ends, and the next one reuses their
 * addresses. A closure's function is a copy that goes with its object. So the name is sent from
 * here, and src/runtime/php/function.rs decodes it. It has these words:
 *
 *   the function's first line, which is 0 for an internal function
 *   three texts: the function's name, its class and its file
 *
 * A text is its length, and then at most PHP_TEXT_BYTES of it, padded with zeros to whole words. */
#ifndef PHP_FUNCTION_H
#define PHP_FUNCTION_H

#include "core/sent_name.h"

/* Values of zend_function.type. */
#define PHP_INTERNAL_FUNCTION 1
#define PHP_USER_FUNCTION 2
#define PHP_EVAL_CODE 4
/* zend_string's type. */
#define PHP_TYPE_MASK 15
#define PHP_IS_STRING 6

#define PHP_TEXT_BYTES 256
#define PHP_TEXT_WORDS (1 + PHP_TEXT_BYTES / 8)
/* In place of a length: the address of a string that is not in memory, or that of a pointer to it.
 * A forked worker has none of opcache's shared pages until it touches them. */
#define PHP_TEXT_AT (1ULL << 63)
#define PHP_TEXT_BEHIND (1ULL << 62)

/* A process's interpreter: addresses, then offsets that scripts/php-offsets defines. */
struct php_offsets {
	struct interpreter_code code;
	/* Of EG(current_execute_data), and of zend_flf_functions, which came in 8.4. */
	u64 current_frame, frameless_functions;
	u64 seed;
	u8 frame_opline, frame_function, frame_this, frame_flags, frame_previous;
	u8 function_name, function_class, function_handler, function_opline_count;
	u8 function_oplines, function_file, function_line, class_name;
	u8 opline_line, opline_opcode, opline_extended, frameless_opcode;
	u8 generator_frame, generator_parent, generator_placeholder;
	u8 padding[4];
};
ASSERT_SIZE(php_offsets, sizeof(struct interpreter_code) + 48);

struct php_state {
	/* The next frame, and how many came before it. */
	u64 frame, steps;
	/* The next of the generators that delegate to the running one. */
	u64 generator;
	/* How many words of the draft's name are filled. */
	u64 name_words;
	/* The starts of the frame and the function in hand. Any 8-bit offset leaves room for a
	 * word.
	 */
	u8 frame_bytes[256 + 8];
	u8 function_bytes[256 + 8];
};

struct php_string {
	u32 references, type;
	u64 hash, len_bytes;
};

INLINE struct php_offsets *php_offsets(struct draft *draft)
{
	return VIEW(php_offsets, draft->runtime.lister_offsets);
}

INLINE struct php_state *php_state(struct draft *draft)
{
	return VIEW(php_state, draft->lister_state);
}

/* Through a function, or clang loads byte by byte. */
INLINE void *php_field_at(u8 *bytes, u8 offset)
{
	return &bytes[offset];
}

#define PHP_FRAME(draft, type, name) \
	(*(type *)php_field_at(php_state(draft)->frame_bytes, php_offsets(draft)->frame_##name))
#define PHP_FUNCTION(draft, type, name)                          \
	(*(type *)php_field_at(php_state(draft)->function_bytes, \
			       php_offsets(draft)->function_##name))

/* Takes a function in hand, and gives its type. That is 0 if it is not in memory. */
INLINE u8 php_read_function(struct draft *draft, u64 function)
{
	struct php_offsets *at = php_offsets(draft);
	u8 *bytes = php_state(draft)->function_bytes;

	if (read_memory(bytes, at->function_line + 4, function))
		return bytes[0];
	/* An internal function is shorter, and may lie at the end of a mapping. */
	read_memory(bytes, at->function_handler + 8, function);
	return bytes[0] == PHP_INTERNAL_FUNCTION ? PHP_INTERNAL_FUNCTION : 0;
}

/* Adds a text to the draft's name. `string` may be 0, or have PHP_TEXT_BEHIND. Of a long one, a
 * path keeps its end and any other its start. Gives 0 if it is no string. */
GLOBAL int php_copy_text(struct draft *draft, u64 string, int is_path)
{
	struct php_string header = {};
	u64 index, len_bytes, start, *words;

	if (!draft)
		return 0;
	index = php_state(draft)->name_words++;
	OPAQUE(index);
	if (index >= SENT_NAME_WORDS - PHP_TEXT_WORDS)
		return 0;
	words = &draft->name.words[index];
	words[0] = string ? string | PHP_TEXT_AT : 0;
	if (!string || string & PHP_TEXT_BEHIND || !read_memory(&header, sizeof(header), string))
		return 1;
	if ((header.type & PHP_TYPE_MASK) != PHP_IS_STRING || header.len_bytes >> 32)
		return 0;
	len_bytes = header.len_bytes < PHP_TEXT_BYTES ? header.len_bytes : PHP_TEXT_BYTES;
	start = string + sizeof(header) + (is_path ? header.len_bytes - len_bytes : 0);
	OPAQUE(len_bytes);
	if (len_bytes > PHP_TEXT_BYTES)
		return 0;
	words[1 + len_bytes / 8] = 0;
	if (read_memory(&words[1], len_bytes, start)) {
		words[0] = header.len_bytes;
		php_state(draft)->name_words += (len_bytes + 7) / 8;
	}
	return 1;
}

/* Adds a call of the function in hand, whose address is `function`. Gives 0 if it is no function.
 */
GLOBAL int php_add_call(struct draft *draft, u64 function, u32 line)
{
	u64 name, class, file = 0;
	struct php_offsets *at;
	struct php_state *state;

	if (!draft)
		return 0;
	at = php_offsets(draft);
	state = php_state(draft);
	draft->name.words[0] = 0;
	state->name_words = 1;
	if (state->function_bytes[0] != PHP_INTERNAL_FUNCTION) {
		draft->name.words[0] = PHP_FUNCTION(draft, u32, line);
		file = PHP_FUNCTION(draft, u64, file);
		if (!file)
			return 0;
	}
	name = PHP_FUNCTION(draft, u64, name);
	/* A file that a method includes has that method's class. */
	class = name ? PHP_FUNCTION(draft, u64, class) : 0;
	if (class) {
		u64 pointer = class + at->class_name;

		class = word_at(pointer) ?: pointer | PHP_TEXT_BEHIND;
	}
	if (!php_copy_text(draft, name, 0) || !php_copy_text(draft, class, 0) ||
	    !php_copy_text(draft, file, 1))
		return 0;
	add_named_call(draft, function, send_name(draft, at->seed, state->name_words), line);
	return 1;
}

#endif
