/* Finds the execution context of the sampled thread.
 *
 * The VM has a list of ractors, and each ractor has a list of threads. A thread knows its
 * pthread_self(), which is the thread pointer in glibc and in musl. So neither the GVL nor the
 * hidden variable ruby_current_ec matters. Under the M:N scheduler, a thread has a native thread
 * only while it runs on it. */
#ifndef RUBY_THREADS_H
#define RUBY_THREADS_H

#include "runtimes/ruby/layout.h"

/* Of threads and ractors. A search takes three reads for each. */
#define RUBY_MAX_SEARCHED_THREADS 8192

/* Whether this is the sampled thread and has frames, which one that has ended has not. */
GLOBAL int ruby_enter_thread(struct draft *draft, u64 thread)
{
	u64 native, thread_id, context, *cached;
	struct ruby_offsets *at;
	struct ruby_state *state;

	if (!draft)
		return 0;
	at = ruby_offsets(draft);
	state = ruby_state(draft);
	native = at->thread_native ? word_at(thread + at->thread_native) : thread;
	if (!native)
		return 0;
	thread_id = word_at(native + at->thread_id);
	cached = cached_thread(draft, thread_id);
	if (thread_id != draft->thread_pointer) {
		/* That thread may then need no search of its own. */
		if (!*cached)
			*cached = thread;
		return 0;
	}
	context = word_at(thread + at->thread_context);
	/* A context starts with the VM stack, its size in words, and the innermost frame. */
	if (word_at(context + at->context_thread) != thread ||
	    !read_memory(state->object, 3 * 8, context) || !state->object[0] || !state->object[2])
		return 0;
	*cached = thread;
	state->thread = thread;
	state->context = context;
	state->first_frame = state->next_frame = state->object[2];
	state->frames_end = state->object[0] + state->object[1] * 8;
	return 1;
}

static long ruby_search_thread(UNUSED u32 round, struct draft **draft)
{
	struct ruby_state *state = ruby_state(*draft);

	if (state->thread && state->thread != state->threads) {
		if (ruby_enter_thread(*draft, state->thread))
			return LOOP_STOP;
		state->thread = word_at(state->thread);
		return LOOP_GO_ON;
	}
	state->ractor = word_at(state->ractor);
	if (!state->ractor || state->ractor == state->vm + ruby_offsets(*draft)->vm_ractors)
		return LOOP_STOP;
	state->threads = state->ractor + state->node_to_threads;
	state->thread = word_at(state->threads);
	return LOOP_GO_ON;
}

/* The layout of a ractor changes even in patch releases, so it is taken from the main one. That is
 * the first in the VM's list, and the main thread is the first in its own. */
INLINE u64 ruby_main_ractor_node(struct draft *draft)
{
	return word_at(ruby_state(draft)->vm + ruby_offsets(draft)->vm_ractors);
}

GLOBAL int ruby_search_threads(struct draft *draft)
{
	struct draft *searched = draft;
	struct ruby_offsets *at;
	struct ruby_state *state;
	u64 main_thread, context;

	if (!draft)
		return 0;
	at = ruby_offsets(draft);
	state = ruby_state(draft);
	main_thread = word_at(state->vm + at->vm_main_thread);
	context = word_at(main_thread + at->thread_context);
	if (word_at(context + at->context_thread) != main_thread) {
		state->has_other_layout = 1;
		return 0;
	}
	state->node_to_threads = word_at(main_thread + 8) - ruby_main_ractor_node(draft);
	state->ractor = state->vm + at->vm_ractors;
	state->thread = 0;
	REPEAT(RUBY_MAX_SEARCHED_THREADS, ruby_search_thread, &searched);
	return 0;
}

/* All threads see the flag of a collection. The one that collects has its ractor's GVL, and if
 * there are several ractors, its ractor has the VM's lock. */
GLOBAL int ruby_is_collecting(struct draft *draft)
{
	u64 space, ractor, owner, main_ractor, node;
	struct ruby_offsets *at;
	struct ruby_state *state;

	if (!draft)
		return 0;
	at = ruby_offsets(draft);
	state = ruby_state(draft);
	space = word_at(state->vm + at->vm_object_space);
	if (!(word_at(space + at->collecting_byte) & at->collecting_bit))
		return 0;
	ractor = word_at(state->thread + at->thread_ractor);
	owner = word_at(state->vm + at->vm_lock_owner);
	main_ractor = word_at(word_at(state->vm + at->vm_main_thread) + at->thread_ractor);
	node = ractor + ruby_main_ractor_node(draft) - main_ractor;
	return (!owner || owner == ractor) &&
	       word_at(node - at->running_before_node) == state->context;
}

INLINE int ruby_find_thread(struct draft *draft)
{
	struct ruby_offsets *at = ruby_offsets(draft);
	struct ruby_state *state = ruby_state(draft);
	u64 cached = *cached_thread(draft, draft->thread_pointer);

	state->context = 0;
	state->has_other_layout = 0;
	state->vm = word_at(at->vm_pointer);
	if (!state->vm)
		return 0;
	if (!cached || !ruby_enter_thread(draft, cached))
		ruby_search_threads(draft);
	if (!state->context)
		return state->has_other_layout;
	state->has_other_layout = (state->frames_end - state->first_frame) % (at->frame_bytes ?: 1);
	state->is_collecting = ruby_is_collecting(draft);
	return 1;
}

#endif
