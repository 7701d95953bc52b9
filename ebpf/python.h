/* Reads the sampled thread's CPython frames, after its native ones.
 *
 * Each thread has a state, whose frames form a list from the innermost outwards. One native call
 * of the evaluation loop runs any number of them. Where such a run ends, the list leads to
 * something on the C stack: an entry frame, or in 3.11 a _PyCFrame. Its address tells which native
 * frame the run belongs to. The thread is interrupted, so its frames hold still.
 *
 * src/runtime/python/blocked.rs must find the same frames. */
#ifndef PYTHON_H
#define PYTHON_H

#include "count.h"
#include "walk.h"

/* Of thread states and interpreters. A search takes two reads for each. */
#define MAX_SEARCHED_STATES 4096
#define CACHED_THREADS 256
#define SEEN_CODES 2048
/* The lowest owner of an entry frame (enum _frameowner). */
#define OWNED_BY_C_STACK 3
/* A larger native frame is a signal's, and spans two stacks. */
#define MAX_HOLDER_BYTES (16 << 20)

/* The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct python);
} pythons SECTION(".maps");

struct python_walk {
	struct python of;
	u64 tgid, thread_id, interpreter, thread, cframe, frame;
	/* The native frame of the last run. */
	u64 depth;
	/* That frame if there has been a run, and a hash of the calls and the frames up to it. */
	u64 holder, shown;
	u64 has_new_code;
	/* The start of the object in hand. Any 8-bit offset leaves room for a word. */
	u8 object[256 + 8];
	u64 tail[PYTHON_TAIL_BYTES / 8];
	struct cached_thread {
		u64 tid, state;
	} threads[CACHED_THREADS];
	u32 seen[SEEN_CODES];
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct python_walk);
} python_walks SECTION(".maps");

/* Through a function, or clang loads byte by byte and spills more than Linux 6.1 has stack for. */
INLINE void *field_at(struct python_walk *walk, u8 offset)
{
	return &walk->object[offset];
}

#define FIELD(walk, type, name) (*(type *)field_at(walk, (walk)->of.name))

GLOBAL int runs_python(u32 tgid)
{
	return bpf_map_lookup_elem(&pythons, &tgid) != NULL;
}

INLINE int read_object(struct python_walk *walk, u64 address, u8 len_bytes)
{
	return !bpf_probe_read_user(walk->object, len_bytes, address);
}

/* Whether the state is this thread's and has frames, which a freed one has not. */
GLOBAL int enter_thread(u64 state)
{
	struct python_walk *walk = array_entry(&python_walks, 0);

	if (!walk || word_at(state + walk->of.thread_id) != walk->thread_id)
		return 0;
	walk->frame = word_at(state + walk->of.thread_frame);
	walk->cframe = walk->frame;
	if (walk->of.cframe_previous)
		walk->frame = word_at(walk->cframe + walk->of.cframe_frame);
	return walk->frame != 0;
}

static long search_thread(__attribute__((unused)) u32 round, struct python_walk **state)
{
	struct python_walk *walk = *state;

	if (walk->thread) {
		if (enter_thread(walk->thread))
			return LOOP_STOP;
		walk->thread = word_at(walk->thread + walk->of.next_thread);
		return LOOP_GO_ON;
	}
	if (!walk->interpreter)
		return LOOP_STOP;
	walk->thread = word_at(walk->interpreter + walk->of.first_thread);
	walk->interpreter = word_at(walk->interpreter + walk->of.next_interpreter);
	return LOOP_GO_ON;
}

/* A state's thread_id is pthread_self(), which is the thread pointer in glibc and in musl. So
 * neither the GIL nor the layout of thread-local storage matters. */
INLINE int find_thread(struct task_struct *task, struct python_walk *walk)
{
	u32 tid = task->pid;
	struct cached_thread *cached = &walk->threads[tid % CACHED_THREADS];
	struct python_walk *state = walk;

	walk->thread_id = task->thread.fsbase;
	walk->frame = 0;
	walk->thread = 0;
	walk->interpreter = word_at(walk->of.runtime + walk->of.first_interpreter);
	/* With several interpreters a thread has several states, and the newest is the innermost.
	 */
	if (cached->tid == tid && !word_at(walk->interpreter + walk->of.next_interpreter) &&
	    enter_thread(cached->state))
		return 1;
	bpf_loop(MAX_SEARCHED_STATES, search_thread, &state, 0);
	*cached = (struct cached_thread){ tid, walk->thread };
	return walk->frame != 0;
}

/* Mixes in a str's length and its last bytes. Gives 0 if they are not in memory, or for 0. */
GLOBAL u64 mix_text(u64 hash, u64 text)
{
	struct python_walk *walk = array_entry(&python_walks, 0);
	u64 state, len_bytes, end;

	if (!walk || !hash || !read_object(walk, text, walk->of.text_data))
		return 0;
	state = FIELD(walk, u8, text_state);
	len_bytes = FIELD(walk, u64, text_length) * (state >> 2 & 7);
	end = text + walk->of.text_data + len_bytes + (~state >> 6 & 1) * walk->of.text_wide_extra;
	hash = mix(hash, len_bytes);
	OPAQUE(len_bytes);
	if (len_bytes > PYTHON_TAIL_BYTES)
		len_bytes = PYTHON_TAIL_BYTES;
	__builtin_memset(walk->tail, 0, sizeof(walk->tail));
	if (bpf_probe_read_user(walk->tail, len_bytes, end - len_bytes))
		return 0;
	for (u32 i = 0; i < PYTHON_TAIL_BYTES / 8; i++)
		hash = mix(hash, walk->tail[i]);
	return hash;
}

GLOBAL int add_python_frame(u64 first, u64 second)
{
	struct draft *draft = array_entry(&drafts, 0);
	u64 index;

	if (!draft)
		return 0;
	index = draft->sample.kernel_frames + draft->sample.user_frames +
		draft->sample.python_words;
	OPAQUE(index);
	if (index > sizeof(draft->frames) / 8 - 2)
		return 0;
	draft->frames[index] = first;
	draft->frames[index + 1] = second;
	draft->sample.python_words += 2;
	return 0;
}

/* Gives 0 if it is no code object. Its address alone may be another's by the time it is read. */
GLOBAL int add_code(u64 code, u64 instruction)
{
	struct python_walk *walk = array_entry(&python_walks, 0);
	u64 name, file, parts, text, mark, index;
	u32 *seen;

	if (!walk || !read_object(walk, code, walk->of.code_instructions) ||
	    FIELD(walk, u64, object_type) != walk->of.code_type)
		return 0;
	name = FIELD(walk, u64, code_name);
	file = FIELD(walk, u64, code_file);
	parts = mix(mix(mix(name, FIELD(walk, u32, code_first_line)), file),
		    FIELD(walk, u64, code_lines));
	text = mix_text(mix_text(1, name), file);
	mark = parts >> 48 << 48 | text >> 40 << PYTHON_INSTRUCTION_BITS;
	index = (instruction - code - walk->of.code_instructions) / 2;
	if (index >> PYTHON_INSTRUCTION_BITS)
		index = 0;
	add_python_frame(code, mark | index);
	walk->shown = mix(mix(walk->shown, code), mark | index);

	mark = mix(mark ^ walk->tgid, code);
	seen = &walk->seen[mark % SEEN_CODES];
	walk->has_new_code |= *seen ^ mark >> 32;
	*seen = mark >> 32;
	return 1;
}

/* Mixes in what src/runtime/python/mod.rs shows of a native frame. Most samples differ from an
 * earlier one only in the interpreter's own functions, and are counted with it. */
GLOBAL int pass_frame(u64 depth)
{
	struct python_walk *walk = array_entry(&python_walks, 0);
	struct draft *draft = array_entry(&drafts, 0);
	u64 index, address;

	if (!walk || !draft || depth == walk->holder)
		return 0;
	index = draft->sample.kernel_frames + depth;
	OPAQUE(index);
	if (index >= MAX_KERNEL_FRAMES + MAX_USER_FRAMES)
		return 0;
	address = draft->frames[index] - (depth > 0);
	if (address < walk->of.hidden_start || address >= walk->of.hidden_end ||
	    depth + 1 == draft->sample.user_frames)
		walk->shown = mix(walk->shown, address);
	else if (depth > 0 && address >= walk->of.evaluator_start &&
		 address < walk->of.evaluator_end)
		walk->shown = mix(walk->shown, walk->of.evaluator_start);
	return 0;
}

struct holder_search {
	struct draft *draft;
	struct python_walk *walk;
	u64 address;
};

static long try_holder(__attribute__((unused)) u32 round, struct holder_search *search)
{
	struct draft *draft = search->draft;
	u64 depth = search->walk->depth;
	u32 start, len_bytes;

	OPAQUE(depth);
	if (depth >= MAX_USER_FRAMES || depth >= draft->sample.user_frames)
		return LOOP_STOP;
	start = draft->stack_pointers[depth];
	len_bytes = draft->stack_pointers[depth + 1] - start;
	if (search->address && (u32)search->address - start < len_bytes &&
	    len_bytes < MAX_HOLDER_BYTES)
		return LOOP_STOP;
	pass_frame(depth);
	search->walk->depth++;
	return LOOP_GO_ON;
}

/* Moves on to the native frame that holds `address`, and gives whether there is one. None holds 0.
 */
GLOBAL int find_holder(u64 address)
{
	struct holder_search search = { array_entry(&drafts, 0), array_entry(&python_walks, 0),
					address };

	if (!search.draft || !search.walk)
		return 0;
	bpf_loop(MAX_USER_FRAMES, try_holder, &search, 0);
	return search.walk->depth < search.draft->sample.user_frames;
}

/* Ends a run with the native frame that holds `address`, or past those, with the address. */
INLINE void end_run(struct python_walk *walk, u64 address)
{
	int is_held = find_holder(address);

	walk->holder = walk->depth;
	walk->shown = mix(walk->shown, is_held);
	add_python_frame(is_held ? PYTHON_RUN_AT_DEPTH : PYTHON_RUN_AT_ADDRESS,
			 is_held ? walk->depth : address);
}

/* Adds the frame in hand and moves on to its caller. Gives GO_ON, or flags for the sample. */
GLOBAL int python_step(u32 wants_lines)
{
	struct python_walk *walk = array_entry(&python_walks, 0);
	u64 frame, is_entry;

	if (!walk || !read_object(walk, walk->frame, walk->of.frame_bytes))
		return PYTHON_BROKEN;
	frame = walk->frame;
	walk->frame = FIELD(walk, u64, frame_previous);
	if (FIELD(walk, u8, frame_owner) >= OWNED_BY_C_STACK) {
		end_run(walk, frame);
		return walk->frame ? GO_ON : 0;
	}
	is_entry = walk->of.frame_is_entry ? FIELD(walk, u8, frame_is_entry) : 0;
	/* Since 3.14 the low bits of the reference are tags. */
	if (!add_code(FIELD(walk, u64, frame_code) & ~7ULL,
		      wants_lines ? FIELD(walk, u64, frame_instruction) : 0))
		return PYTHON_BROKEN;
	if (!is_entry)
		return walk->frame ? GO_ON : PYTHON_BROKEN;
	end_run(walk, walk->cframe);
	walk->cframe = word_at(walk->cframe + walk->of.cframe_previous);
	return walk->frame ? GO_ON : 0;
}

static long python_step_or_stop(__attribute__((unused)) u32 round, struct draft **state)
{
	struct sample *sample = &(*state)->sample;
	int outcome = PYTHON_TOO_DEEP;

	if (sample->python_words < 2 * (MAX_PYTHON_FRAMES - 1))
		outcome =
			python_step(settings.probes[sample->probe % MAX_PROBES].flags & WANT_LINES);
	if (outcome == GO_ON)
		return LOOP_GO_ON;
	sample->flags |= outcome;
	return LOOP_STOP;
}

/* Gives whether there is code whose name user space may lack, and must read while it is there. */
GLOBAL int walk_python_stack(void)
{
	struct draft *draft = array_entry(&drafts, 0);
	struct python_walk *walk;
	struct python *python;
	u64 depth;

	python = draft ? bpf_map_lookup_elem(&pythons, &draft->sample.tgid) : NULL;
	walk = python ? array_entry(&python_walks, 0) : NULL;
	if (!walk)
		return 0;
	walk->of = *python;
	if (!find_thread(bpf_get_current_task_btf(), walk))
		return 0;
	depth = draft->sample.user_frames;
	OPAQUE(depth);
	if (depth <= MAX_USER_FRAMES)
		draft->stack_pointers[depth] = draft->cursor.sp;
	walk->depth = 0;
	walk->holder = -1;
	walk->shown = settings.seed;
	walk->has_new_code = 0;
	/* Forked processes share addresses, but each one's names are read from itself. */
	walk->tgid = draft->sample.tgid;
	bpf_loop(MAX_PYTHON_FRAMES, python_step_or_stop, &draft, 0);
	find_holder(0);
	draft->shown = draft->sample.flags & (PYTHON_BROKEN | PYTHON_TOO_DEEP) ? 0 : walk->shown;
	return walk->has_new_code != 0;
}

#endif
