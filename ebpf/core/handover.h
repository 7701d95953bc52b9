/* Sends registers and stack bytes to user space, for a walk that the table could not finish.
 *
 * Each page is read straight into a ring record of its own, so there is no buffer to size. */
#ifndef HANDOVER_H
#define HANDOVER_H

#include "core/walk.h"

/* A copy takes about 1 µs a page, with interrupts off; so does finding that a page is not there. */
#define MAX_COPIED_PAGES 128
#define MAX_TRIED_PAGES 512
/* Of a longer stack, this many pages come from the top: a huge frame is usually near the root. */
#define TOP_PAGES 24
/* For a stack whose end is not known, such as a coroutine's. */
#define BLIND_PAGES 32
/* A thread's control block lies just above its stack, in glibc and in musl. */
#define MAX_THREAD_STACK_BYTES (64 << 20)
/* A walk that is stuck further up than this is resumed there, with fewer registers known. */
#define MAX_REPEATED_BYTES (64 << 10)
/* How much of a page is tested for zeros at a time. */
#define BLANK_TEST_WORDS 16

/* A shorter part of a page gets a shorter record, so that a burst of shallow stacks fits. */
#define SHORT_PART_BYTES 1024

/* A global function takes no struct by value. */
union packed_header {
	u64 bits;
	struct record_header header;
};

struct copy {
	u64 header, next, end, pages;
	/* The inside of a huge frame, which holds no return address. */
	u64 skip_start, skip_end;
	/* Whether the stack is longer than a copy can be, which is mostly due to such a frame. */
	u64 is_long;
};

static long find_nonzero(u32 part, u64 *page)
{
	u64 words[BLANK_TEST_WORDS], any = 0;

	if (!read_memory(words, sizeof(words), *page + part * sizeof(words)))
		any = 1;
	for (u32 i = 0; i < BLANK_TEST_WORDS; i++)
		any |= words[i];
	if (any)
		*page = 0;
	return any ? LOOP_STOP : LOOP_GO_ON;
}

/* Whether the page is there and has only zeros. -fstack-clash-protection touches every page of a
 * huge frame, and a few copies of those would fill the ring before the frame is known. */
GLOBAL int is_blank_page(u64 page)
{
	bpf_loop(PAGE_BYTES / 8 / BLANK_TEST_WORDS, find_nonzero, &page, 0);
	return page != 0;
}

/* Half of the ring is kept for samples without a copy. */
INLINE int ring_has_room(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < settings.ring_bytes / 2;
}

INLINE int send_part(u64 header, u64 address, u64 len_bytes, u64 room_bytes)
{
	u64 record_bytes = __builtin_offsetof(struct stack_page, bytes) + room_bytes;
	struct stack_page *page = bpf_ringbuf_reserve(&ring, record_bytes, 0);

	if (!page)
		return -1;
	page->header = (union packed_header){ header }.header;
	page->address = address;
	page->len_bytes = 0;
	OPAQUE(len_bytes);
	if (len_bytes <= room_bytes && !bpf_probe_read_user(page->bytes, len_bytes, address))
		page->len_bytes = len_bytes;
	bpf_ringbuf_submit(page, BPF_RB_NO_WAKEUP);
	return 1;
}

/* Gives 1 if the bytes, which lie in one page, were sent; 0 for a hole; -1 if there is no room. */
GLOBAL int send_page(u64 header, u64 address, u64 len_bytes)
{
	u8 first;

	if (len_bytes > PAGE_BYTES || bpf_probe_read_user(&first, sizeof(first), address))
		return 0;
	if (!ring_has_room())
		return -1;
	if (len_bytes <= SHORT_PART_BYTES)
		return send_part(header, address, len_bytes, SHORT_PART_BYTES);
	return send_part(header, address, len_bytes, PAGE_BYTES);
}

static long copy_page(u32 tried, struct copy *copy)
{
	u64 top = copy->end - (TOP_PAGES - 1) * (u64)PAGE_BYTES;
	u64 start = copy->next, end;
	int sent;

	if (start == copy->skip_start)
		start = copy->skip_end;
	if (copy->pages >= MAX_COPIED_PAGES - TOP_PAGES || tried >= MAX_TRIED_PAGES - TOP_PAGES)
		start = start > top ? start : top;
	if (start >= copy->end)
		return LOOP_STOP;
	end = (start | (PAGE_BYTES - 1)) + 1;
	copy->next = end;
	if (copy->is_long && end - start == PAGE_BYTES && end <= copy->end && is_blank_page(start))
		sent = 1;
	else
		sent = send_page(copy->header, start, (end < copy->end ? end : copy->end) - start);
	copy->pages += sent;
	return sent < 0 ? LOOP_STOP : LOOP_GO_ON;
}

/* Where a copy from `sp` stops: at `end`, or if that is 0 where the stack is likely to end. */
INLINE u64 stack_end(struct task_struct *task, u64 sp, u64 end)
{
	u64 control_block = THREAD_POINTER(task);
	u64 start_stack = task->mm->start_stack;

	if (!end && control_block - sp < MAX_THREAD_STACK_BYTES)
		end = control_block;
	else if (!end && start_stack - sp < MAX_THREAD_STACK_BYTES)
		end = start_stack;
	else if (!end)
		end = sp + BLIND_PAGES * (u64)PAGE_BYTES;
	/* The arguments and the environment lie above start_stack, and are never read. */
	if (sp - RED_ZONE_BYTES < task->mm->env_end && end > start_stack)
		end = start_stack;
	return end;
}

INLINE u64 page_header(struct draft *draft)
{
	return (union packed_header){ .header = header_beside(&draft->sample, RECORD_PAGE) }.bits;
}

GLOBAL int copy_pages(u64 header, u64 sp, u64 end, u64 skip)
{
	struct copy copy = { .header = header, .next = sp - RED_ZONE_BYTES };

	copy.end = stack_end(bpf_get_current_task_btf(), sp, end);
	copy.is_long = copy.end - sp > MAX_COPIED_PAGES * (u64)PAGE_BYTES;
	copy.skip_start = (skip >> SKIP_LENGTH_BITS) * PAGE_BYTES;
	copy.skip_end = copy.skip_start + skip % (1 << SKIP_LENGTH_BITS) * PAGE_BYTES;
	bpf_loop(MAX_TRIED_PAGES, copy_page, &copy, 0);
	return 0;
}

/* For a runtime's walker. An `end` of 0 stands for where the stack is likely to end. */
INLINE int copy_stack(struct draft *draft, u64 sp, u64 end)
{
	return copy_pages(page_header(draft), sp, end, 0);
}

/* Gives 0 if there is no room. */
GLOBAL int send_registers(struct draft *draft, int resumes)
{
	struct handover *record;

	if (!draft || !ring_has_room())
		return 0;
	record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);
	if (!record)
		return 0;
	record->header = header_beside(&draft->sample, RECORD_HANDOVER);
	*(struct registers *)record->registers = draft->registers;
	read_memory(record->code, sizeof(record->code), INSTRUCTION_POINTER(&draft->registers));
	load_bp(draft);
	record->stuck = draft->cursor;
	record->resumes = resumes;
	__builtin_memcpy(record->walker_state, draft->walker_state, sizeof(draft->walker_state));
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return 1;
}

INLINE void hand_over(struct draft *draft, int (*find_stacks)(struct draft *),
		      int (*copy_stacks)(struct draft *, u64))
{
	u64 sp = STACK_POINTER(&draft->registers);
	/* Starting over is better where it is cheap: some rules need registers that BPF has not
	 * kept. */
	int resumes = draft->cursor.sp - sp > MAX_REPEATED_BYTES;
	int has_stacks;

	if (resumes)
		sp = draft->cursor.sp;
	else
		__builtin_memset(draft->walker_state, 0, sizeof(draft->walker_state));
	has_stacks = find_stacks(draft);
	if (!send_registers(draft, resumes)) {
		add_frame(draft, draft->cursor.ip - !draft->cursor.interrupted);
		draft->sample.cut = CUT_OVERLOAD;
	} else if (has_stacks) {
		copy_stacks(draft, sp);
	} else {
		copy_pages(page_header(draft), sp, 0, look_up(KEY_SKIP | draft->sample.generation));
	}
}

#endif
