/* Reads Perl's subs and statements, and makes the identities and marks of their frames.
 *
 * Closures come and go, and so do their copies of the file's name. So a sub is identified by what
 * lives longest: its glob, and the code that all its closures share. src/runtime/perl/code.rs reads
 * the same objects again, and checks the hashes.
 *
 * An identity has 20 bits of a hash of the sub's names, above the address of its glob or of itself,
 * divided by 8. A mark has 16 bits of a hash of its file, above the address of that or of its first
 * statement. */
#ifndef PERL_OBJECTS_H
#define PERL_OBJECTS_H

#include "core/runtime.h"

/* What no version has changed. scripts/perl-offsets checks each against the headers. */
#define PERL_GLOB 9
#define PERL_ARRAY 11
#define PERL_HASH 12
#define PERL_CODE 13
#define PERL_HASH_HAS_EXTRA 0x2000000
#define PERL_SUB_IS_CLOSURE 0x40
#define PERL_SUB_IS_ANONYMOUS 0x80
#define PERL_SUB_HAS_NO_GLOB 0x8000
#define PERL_SUB_IS_LEXICAL 0x10000
#define PERL_KEY_TEXT 8

/* An unthreaded build keeps a statement's file in the name of a glob, after "_<". */
#define PERL_FILE_GLOB_PREFIX_BYTES 2
/* How much of the start of a file's name is hashed. */
#define PERL_FILE_BYTES 256
#define PERL_IDENTITY_ADDRESS_BITS (USER_ADDRESS_BITS - 3)
#define PERL_MARK_ADDRESS_BITS USER_ADDRESS_BITS
#define PERL_MARK_IS_STATEMENT (1ULL << PERL_MARK_ADDRESS_BITS)

/* A process's interpreter: addresses, then offsets that scripts/perl-offsets defines. */
struct perl_offsets {
	struct interpreter_code code;
	/* Where PL_thr_key is, or 0 in an unthreaded build. With the low bit set, this and the next
	 * three are slots in the GOT, because a program can have its own copies of the variables.
	 */
	u64 thread_key;
	/* PL_op, PL_curcop and PL_curstackinfo. In a threaded build they are offsets. */
	u64 op, statement, stack;
	/* For the marks of the names that are sent. */
	u64 seed;
	/* The numbers of nextstate, leavesub, return and die. */
	u16 statement_op, leave_op, return_op, die_op;
	u8 stack_contexts, stack_previous, stack_top, stack_top_call, stack_type;
	u8 context_bytes, context_statement, context_return, context_outer, context_sub;
	u8 context_depth, multicall_bit, regex_bit, eval_block_bit, eval_text_bit;
	u8 sub_package, sub_start, sub_name, sub_file, sub_flags, glob_name, glob_package;
	u8 hash_extra, hash_last_bucket, extra_name_count;
	u8 op_function, op_type, statement_line, statement_file;
	u8 padding[3];
};
ASSERT_SIZE(perl_offsets, 128);

/* The start of every value. The low byte of its flags is its type. */
struct perl_head {
	u64 body;
	u32 references, flags;
	u64 array;
};

struct perl_state {
	/* The stack in hand, and the index of its next call, which is -1 past its outermost. */
	u64 contexts, previous_stack, is_sort;
	s64 index;
	/* The statement that the next frame is executing. */
	u64 statement;
	/* The same, or its outermost eval block. While an exception unwinds to that, the other is
	 * still the statement that threw. */
	u64 outer_statement;
	/* Whether a frame so far has had a file or a string compiled. */
	u64 has_compiled;
	/* The last package, and the hash and the length of its name. */
	u64 package, package_name;
	/* The sub in hand. */
	u64 identity, mark, file_hash, first_line, is_lexical;
	struct perl_head head;
	/* The start of the object in hand. Any 8-bit offset leaves room for a word. */
	u8 object[256 + 8];
	/* The start of the file name that was last hashed, padded with zeros to a whole word. */
	u64 file_words, file[PERL_FILE_BYTES / 8];
};

INLINE struct perl_offsets *perl_offsets(struct draft *draft)
{
	return VIEW(perl_offsets, draft->runtime.lister_offsets);
}

INLINE struct perl_state *perl_state(struct draft *draft)
{
	return VIEW(perl_state, draft->lister_state);
}

/* Through a function, or clang loads byte by byte. */
INLINE void *perl_field_at(struct draft *draft, u8 offset)
{
	return &perl_state(draft)->object[offset];
}

#define PERL_FIELD(draft, type, name) (*(type *)perl_field_at(draft, perl_offsets(draft)->name))

INLINE int perl_read_object(struct draft *draft, u64 address, u8 len_bytes)
{
	return read_memory(perl_state(draft)->object, len_bytes, address);
}

/* Gives the body of a value of this type, or 0. */
INLINE u64 perl_body(struct draft *draft, u64 value, u8 type)
{
	struct perl_head *head = &perl_state(draft)->head;

	read_memory(head, sizeof(*head), value);
	return (u8)head->flags == type ? head->body : 0;
}

INLINE u16 perl_op_type(struct draft *draft, u64 op)
{
	return word_at(op + perl_offsets(draft)->op_type) & 0x1ff;
}

/* Gives the address of the name of a statement's file. */
GLOBAL u64 perl_file_of(struct draft *draft, u64 statement)
{
	struct perl_offsets *at;
	u64 file;

	if (!draft)
		return 0;
	at = perl_offsets(draft);
	file = word_at(statement + at->statement_file);
	if (at->thread_key)
		return file;
	file = perl_body(draft, file, PERL_GLOB);
	if (!file)
		return 0;
	return word_at(file + at->glob_name) + PERL_KEY_TEXT + PERL_FILE_GLOB_PREFIX_BYTES;
}

/* Hashes a C string, and leaves its start in the state. Gives 0 if it is not in memory. */
GLOBAL u64 perl_hash_file(struct draft *draft, u64 address)
{
	const u64 ones = 0x0101010101010101ULL;
	u64 hash = 1, *words;

	if (!draft)
		return 0;
	words = perl_state(draft)->file;
	if (!read_memory(words, PERL_FILE_BYTES, address)) {
		/* The next page may not be there. */
		u64 len_bytes = PAGE_BYTES - address % PAGE_BYTES;

		OPAQUE(len_bytes);
		if (len_bytes > PERL_FILE_BYTES || !read_memory(words, len_bytes, address))
			return 0;
	}
	for (u32 i = 0; i < PERL_FILE_BYTES / 8; i++) {
		/* Its lowest bit is the top one of the first byte that is 0. */
		u64 ends = (words[i] - ones) & ~words[i] & ones << 7;

		words[i] &= ends ^ (ends - 1);
		hash = mix(hash, words[i]);
		perl_state(draft)->file_words = i + 1;
		if (ends)
			break;
	}
	return hash;
}

/* Gives the hash and the length of a package's name, or 0 if it has none. */
GLOBAL u64 perl_package_name(struct draft *draft, u64 package)
{
	struct perl_offsets *at;
	struct perl_state *state;
	u64 body, extra, name;

	if (!draft)
		return 0;
	at = perl_offsets(draft);
	state = perl_state(draft);
	if (package == state->package)
		return state->package_name;
	body = perl_body(draft, package, PERL_HASH);
	if (!body || !(state->head.flags & PERL_HASH_HAS_EXTRA))
		return 0;
	extra = body + at->hash_extra;
	/* Before 5.36 the extra part follows the buckets. */
	if (!at->hash_extra)
		extra = state->head.array + 8 * (word_at(body + at->hash_last_bucket) + 1);
	if (!perl_read_object(draft, extra, at->extra_name_count + 4))
		return 0;
	name = *(u64 *)state->object;
	if (PERL_FIELD(draft, u32, extra_name_count))
		name = word_at(name);
	state->package = package;
	state->package_name = word_at(name);
	return state->package_name;
}

/* Gives the identity of a sub that has the body in hand, or 0. */
GLOBAL u64 perl_identify(struct draft *draft, u64 sub)
{
	struct perl_offsets *at;
	u64 name, package, hash;

	if (!draft)
		return 0;
	at = perl_offsets(draft);
	name = PERL_FIELD(draft, u64, sub_name);
	package = PERL_FIELD(draft, u64, sub_package);
	if (!(PERL_FIELD(draft, u32, sub_flags) & PERL_SUB_HAS_NO_GLOB)) {
		u64 glob = perl_body(draft, name, PERL_GLOB);

		if (!glob || !perl_read_object(draft, glob, at->glob_package + 8))
			return 0;
		sub = name;
		name = PERL_FIELD(draft, u64, glob_name);
		package = PERL_FIELD(draft, u64, glob_package);
	}
	hash = mix(1, word_at(name));
	if (!perl_state(draft)->is_lexical)
		hash = mix(hash, perl_package_name(draft, package));
	return hash >> PERL_IDENTITY_ADDRESS_BITS << PERL_IDENTITY_ADDRESS_BITS | sub >> 3;
}

/* Makes a sub the one in hand. Gives 0 if it is no sub. */
GLOBAL int perl_read_sub(struct draft *draft, u64 sub)
{
	struct perl_offsets *at;
	struct perl_state *state;
	u64 body, flags, start, file, source, hash;

	if (!draft)
		return 0;
	at = perl_offsets(draft);
	state = perl_state(draft);
	body = perl_body(draft, sub, PERL_CODE);
	if (!body || !perl_read_object(draft, body, at->sub_flags + 4))
		return 0;
	flags = PERL_FIELD(draft, u32, sub_flags);
	start = PERL_FIELD(draft, u64, sub_start);
	source = file = PERL_FIELD(draft, u64, sub_file);
	state->is_lexical = flags & PERL_SUB_IS_LEXICAL;
	state->identity = perl_identify(draft, sub);
	state->first_line = 0;
	flags &= PERL_SUB_IS_CLOSURE | PERL_SUB_IS_ANONYMOUS;
	if ((flags || draft->wants_lines) && perl_op_type(draft, start) == at->statement_op) {
		state->first_line = (u32)word_at(start + at->statement_line);
		if (flags) {
			file = perl_file_of(draft, start);
			source = start | PERL_MARK_IS_STATEMENT;
		}
	}
	hash = state->file_hash = perl_hash_file(draft, file);
	if (source & PERL_MARK_IS_STATEMENT)
		hash = mix(hash, state->first_line);
	state->mark = hash >> (PERL_MARK_ADDRESS_BITS + 1) << (PERL_MARK_ADDRESS_BITS + 1) | source;
	return state->identity != 0;
}

#endif
