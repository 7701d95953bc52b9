/* Where CRuby keeps what the lister reads. The constants are the same in all versions, which
 * scripts/ruby-offsets checks against each one's headers. */
#ifndef RUBY_LAYOUT_H
#define RUBY_LAYOUT_H

#include "core/runtime.h"

/* An object's first word has its type. An internal object has a second type in higher bits. */
#define RUBY_TYPE_MASK 0x1f
#define RUBY_STRING 0x05
#define RUBY_IMEMO 0x1a
#define RUBY_IMEMO_MASK 0xf01f
#define RUBY_SPECIAL_VARIABLES 0x201a
#define RUBY_METHOD_ENTRY 0x601a
#define RUBY_SEQUENCE 0x701a
#define RUBY_NOT_EMBEDDED (1 << 13)

/* Positions in an object, in words. The smallest object has five. */
#define RUBY_OBJECT_WORDS 5
#define RUBY_SPECIAL_VARIABLES_METHOD 1
#define RUBY_ENTRY_DEFINITION 2
#define RUBY_ENTRY_OWNER 4
#define RUBY_SEQUENCE_BODY 2
#define RUBY_STRING_LENGTH 2
#define RUBY_STRING_POINTER 3

#define RUBY_DEFINITION_FUNCTION_BYTES 8
#define RUBY_BODY_LENGTH_BYTES 4
#define RUBY_BODY_INSTRUCTIONS_BYTES 8

/* An environment's flags (vm_core.h). */
#define RUBY_IS_FLAGS 0x01
#define RUBY_IS_LOCAL 0x02
#define RUBY_FINISHES 0x20
#define RUBY_IS_BLOCK_METHOD 0x40
#define RUBY_FRAME_TYPE_MASK 0x7fff0001
#define RUBY_TOP_FRAME 0x44440001
#define RUBY_C_METHOD_FRAME 0x55550001
#define RUBY_C_BLOCK_FRAME 0x66660001
#define RUBY_DUMMY_FRAME 0x79990001

/* The start of Layout in src/runtime/ruby/layout.rs, which explains it. */
struct ruby_offsets {
	struct interpreter_code code;
	u64 vm_pointer;
	u16 vm_object_space, collecting_byte, collecting_bit, padding;
	u8 vm_ractors, vm_main_thread, vm_lock_owner, running_before_node;
	u8 thread_ractor, thread_context, thread_native, thread_id;
	u8 context_thread, frame_bytes, definition_id, class_stamp;
	u8 body_path, body_label, body_first_line, string_embedded;
};
ASSERT_SIZE(ruby_offsets, sizeof(struct interpreter_code) + 32);

struct ruby_state {
	u64 vm, has_other_layout, is_collecting;
	/* The search for the thread. Each of these is a node or the head of a circular list. */
	u64 ractor, threads, thread;
	/* From a ractor's node to the head of its threads. */
	u64 node_to_threads;
	/* The thread's execution context, once it is found. */
	u64 context, first_frame, next_frame, frames_end, outcome;
	/* Copies of what is in hand. */
	struct {
		u64 pc, sp, sequence, self, environment;
	} frame;
	struct {
		u64 method, outer, flags;
	} environment;
	u64 object[RUBY_OBJECT_WORDS];
	/* Any 8-bit offset leaves room for a word. */
	u8 body[256 + 8];
};

INLINE struct ruby_offsets *ruby_offsets(struct draft *draft)
{
	return VIEW(ruby_offsets, draft->runtime.lister_offsets);
}

INLINE struct ruby_state *ruby_state(struct draft *draft)
{
	return VIEW(ruby_state, draft->lister_state);
}

#endif
