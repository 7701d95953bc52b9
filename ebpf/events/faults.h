/* Weighs each page fault by the anonymous memory that it has made resident.
 *
 * The allocator's tracepoint tells the size, which can be that of a huge page. Whether the page has
 * become anonymous memory is known only when the fault ends, which a perf event tells. The kernel's
 * own count of resident pages is no help, because it is updated in batches. */
#ifndef FAULTS_H
#define FAULTS_H

#include "events/clock.h"

/* __GFP_MOVABLE, which the pages of a process have, unlike its page tables. */
#define GFP_MOVABLE 0x8
/* The lowest bit of page.mapping. */
#define MAPPING_IS_ANONYMOUS 0x1
#define ALLOCATING_THREADS (1 << 14)
/* Memory that came without a fault is reported in amounts of at least this. */
#define MIN_UNFAULTED_BYTES (1 << 20)

/* A thread's latest movable page. */
struct allocation {
	struct page *page;
	u32 len_bytes;
	/* Whether it came in a call that fills the thread's own memory, and no other process's. */
	u32 is_populated;
	/* The thread's count of faults at that time. The kernel raises it as a fault ends. */
	u64 faults;
	u32 pid, unfaulted_bytes;
};

/* By the low bits of the thread's ID. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, ALLOCATING_THREADS);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64[sizeof(struct allocation) / 8]);
} allocations SECTION(".maps");

INLINE struct allocation *allocation_of(struct task_struct *task)
{
	return array_entry(&allocations, (u32)task->pid % ALLOCATING_THREADS);
}

/* Forgets the page. Gives its size if it has become anonymous memory, and else 0. */
INLINE u64 take_anonymous(struct allocation *last, struct task_struct *task)
{
	struct page *page = last->page;

	if (last->pid != (u32)task->pid || !page)
		return 0;
	last->page = NULL;
	return (u64)READ(page->mapping) & MAPPING_IS_ANONYMOUS ? last->len_bytes : 0;
}

/* For a page that the kernel has put in place by itself, as it does for MAP_POPULATE. Growth from
 * any other cause is left to src/sampler/growth.rs. */
GLOBAL int note_unfaulted(u64 len_bytes)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct allocation *last = allocation_of(task);

	if (!last || !last->is_populated)
		return 0;
	len_bytes += last->unfaulted_bytes;
	last->unfaulted_bytes = len_bytes < MIN_UNFAULTED_BYTES ? len_bytes : 0;
	if (len_bytes >= MIN_UNFAULTED_BYTES)
		send_without_stack(task, SOURCE_FAULT, MARK_NO_FAULT, 0, len_bytes);
	return 0;
}

/* The arguments are the page, its order and the flags of the request. */
SECTION("raw_tracepoint/mm_page_alloc") int on_page_alloc(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct allocation *last;
	struct registers *user = bpf_task_pt_regs(task);
	u64 earlier_bytes, call;

	if (!(arguments[2] & GFP_MOVABLE) || !is_sampled(settings.first_probes[SOURCE_FAULT]))
		return 0;
	last = allocation_of(task);
	if (!last)
		return 0;
	earlier_bytes = take_anonymous(last, task);
	if (earlier_bytes)
		note_unfaulted(earlier_bytes);
	if (last->pid != (u32)task->pid)
		*last = (struct allocation){ .pid = task->pid };
	last->page = (struct page *)arguments[0];
	last->len_bytes = settings.kernel_page_bytes << (u32)arguments[1] % 32;
	call = SYSCALL_NUMBER(user);
	last->is_populated = CAN_POPULATE(call);
	last->faults = task->min_flt + task->maj_flt;
	return 0;
}

/* The new page only replaces others: on another NUMA node, or small ones that were joined. */
SECTION("raw_tracepoint/mm_migrate_pages") int on_page_move(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct allocation *last = allocation_of(task);

	if (last && last->pid == (u32)task->pid)
		last->page = NULL;
	return 0;
}

/* Runs at the end of each minor and major fault. */
SECTION("perf_event") int on_fault(struct registers *interrupted)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct allocation *last = allocation_of(task);
	u64 len_bytes = last ? take_anonymous(last, task) : 0;

	if (!len_bytes)
		return STAGE_RESULT(SOURCE_FAULT);
	if (task->min_flt + task->maj_flt == last->faults + 1)
		take_perf_sample(interrupted, SOURCE_FAULT, settings.first_probes[SOURCE_FAULT],
				 len_bytes);
	else
		note_unfaulted(len_bytes);
	return STAGE_RESULT(SOURCE_FAULT);
}

#endif
