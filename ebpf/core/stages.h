/* Joins the stages of a sample by tail calls: entry, walker, lister, finish.
 *
 * Each stage is a program of its own, so a runtime's is verified only when it is needed. A tail
 * call cannot change the type of program, so each event source has its own copy of each stage. */
#ifndef STAGES_H
#define STAGES_H

#include "core/generation.h"
#include "core/handover.h"
#include "core/lanes.h"

/* The name, section and number of each source that has stages. The other sources use the clock's.
 * EventSource in src/sampler has the same names. */
// clang-format off
#define EACH_SOURCE(define, name) \
	define(clock, "perf_event", SOURCE_CLOCK, name) \
	define(switch, "raw_tracepoint/stage", SOURCE_SWITCH, name) \
	EACH_TRACING_SOURCE(define, name)

#ifdef WITH_TRACING
#define EACH_TRACING_SOURCE(define, name) \
	define(tracepoint, "tracepoint", SOURCE_TRACEPOINT, name) \
	define(kprobe, "kprobe", SOURCE_KPROBE, name)
#else
#define EACH_TRACING_SOURCE(define, name)
#endif
// clang-format on

#define DEFINE_STAGE_MAP(source, section, number, unused)  \
	struct {                                           \
		MAP_NUMBER(type, BPF_MAP_TYPE_PROG_ARRAY); \
		MAP_NUMBER(max_entries, MAX_STAGES);       \
		MAP_TYPE(key, u32);                        \
		MAP_TYPE(value, u32);                      \
	} source##_stages SECTION(".maps");
EACH_SOURCE(DEFINE_STAGE_MAP, )

/* Kernel threads and the workers of io_uring, vhost and KVM never were in user space. A task inside
 * exec or exit has registers that no longer match its memory. */
INLINE int has_user_stack(struct task_struct *task)
{
	return task->mm &&
	       !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER | PF_EXITING)) &&
	       !is_in_execve(task);
}

INLINE void take_kernel_stack(void *context, u64 most, struct draft *draft)
{
	long bytes = bpf_get_stack(context, draft->frames, MAX_KERNEL_FRAMES * 8, 0);
	u32 frames = bytes > 0 ? (u64)bytes / 8 : 0;

	/* Some kernels give the tracepoint of a system call no frames at all. */
	if ((frames == 0 && draft->sample.header.source != SOURCE_TRACEPOINT) ||
	    frames >= settings.max_kernel_frames)
		draft->sample.flags |= KERNEL_STACK_CUT;
	draft->sample.kernel_frames = frames < most ? frames : most;
}

/* Sets up the draft for the walker and the lister. Gives whether there is a stack to walk. */
GLOBAL int prepare_walk(struct draft *draft)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct control *state = array_entry(&control, 0);
	const volatile struct probe *probe;
	struct runtime *runtime;
	struct sample *sample;
	u32 tgid;

	if (!draft || !state)
		return 0;
	sample = &draft->sample;
	probe = &settings.probes[sample->probe % MAX_PROBES];
	draft->is_urgent = 0;
	draft->shown = 0;
	draft->label_count = draft->labels_hash = 0;
	draft->lacks_walker = 0;
	if (!has_user_stack(task))
		return 0;
	sample->flags |= HAS_USER_STACK;
	if (probe->user_frames == 0)
		return 0;
	sample->start_stack = task->mm->start_stack;
	sample->end_code = task->mm->end_code;
	sample->exec_pages = task->mm->exec_vm;
	sample->generation = current_generation(task, draft);
	bpf_probe_read_kernel(&draft->registers, sizeof(draft->registers), bpf_task_pt_regs(task));
	draft->thread_pointer = THREAD_POINTER(task);
	draft->wants_lines = probe->flags & WANT_LINES;
	draft->max_user_frames = probe->user_frames;

	/* Linux 6.1 takes no key that lies in the argument of a global function. */
	tgid = sample->tgid;
	runtime = bpf_map_lookup_elem(&runtimes, &tgid);
	draft->runtime.code_bytes = 0;
	if (runtime) {
		draft->runtime = *runtime;
		sample->walker = draft->runtime.walker;
		sample->lister = draft->runtime.lister;
	}
	if (sample->walker == STAGE_NATIVE) {
		sample->walker = state->default_walker;
		sample->flags |= WALKER_NOT_NAMED;
		__builtin_memset(draft->runtime.walker_offsets, 0, RUNTIME_OFFSET_BYTES);
	}
	/* Most of an interpreter's native frames are hidden, so any may be among the first shown.
	 */
	if (sample->lister)
		draft->max_user_frames = MAX_USER_FRAMES;
	return 1;
}

/* The finish is loaded before any event is opened, so only a sampler that is closing gets past the
 * call. The sequence must become even all the same. */
INLINE void go_to_finish(void *context, void *stages, struct draft *draft)
{
	struct cpu_state *lane;

	bpf_tail_call(context, stages, STAGE_FINISH);
	lane = state_of(&draft->sample);
	if (lane)
		leave_lane(lane);
}

/* Ends an entry, which has made the sequence odd and filled in the sample's header. */
INLINE void go_to_walker(void *context, void *stages, struct draft *draft)
{
	if (prepare_walk(draft)) {
		bpf_tail_call(context, stages, draft->sample.walker);
		draft->sample.walker = STAGE_NATIVE;
		draft->lacks_walker = 1;
		bpf_tail_call(context, stages, STAGE_NATIVE);
	}
	go_to_finish(context, stages, draft);
}

INLINE void go_to_lister(void *context, void *stages, struct draft *draft)
{
	if (draft->sample.lister) {
		bpf_tail_call(context, stages, draft->sample.lister);
		draft->sample.flags |= LISTER_NOT_LOADED;
	}
	go_to_finish(context, stages, draft);
}

#define DEFINE_WALKER_PROGRAM(source, section, number, name)                        \
	SECTION(section) int source##_##name(void *context)                         \
	{                                                                           \
		struct workspace *workspace = find_workspace(number, context);      \
		if (workspace) {                                                    \
			name##_walk_or_hand_over(&workspace->draft);                \
			go_to_lister(context, &source##_stages, &workspace->draft); \
		}                                                                   \
		return STAGE_RESULT(number);                                        \
	}

#define DEFINE_LISTER_PROGRAM(source, section, number, name)                        \
	SECTION(section) int source##_##name(void *context)                         \
	{                                                                           \
		struct workspace *workspace = find_workspace(number, context);      \
		if (workspace) {                                                    \
			name##_list(&workspace->draft, settings.seed);              \
			go_to_finish(context, &source##_stages, &workspace->draft); \
		}                                                                   \
		return STAGE_RESULT(number);                                        \
	}

#define WALKER(name) WALKER_WITH_LABELS(name, (void))

#define WALKER_WITH_LABELS(name, find_labels)                                     \
	DEFINE_WALK(name)                                                         \
	GLOBAL int name##_walk_or_hand_over(struct draft *draft)                  \
	{                                                                         \
		if (!draft)                                                       \
			return 0;                                                 \
		if (name##_walk(draft) == CUT_HANDED_OVER)                        \
			hand_over(draft, name##_find_stacks, name##_copy_stacks); \
		find_labels(draft);                                               \
		return 0;                                                         \
	}                                                                         \
	EACH_SOURCE(DEFINE_WALKER_PROGRAM, name)

#define LISTER(name)      \
	DEFINE_LIST(name) \
	EACH_SOURCE(DEFINE_LISTER_PROGRAM, name)

#endif
