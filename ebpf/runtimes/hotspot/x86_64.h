/* Leaves the frames of HotSpot that are incomplete or irregular, on x86-64. hotspot.h includes it.
 */
#include "arch/x86_64_scan.h"

/* The frame of C2's stub that rethrows an exception. */
#define HOTSPOT_SMALL_STUB_BYTES 32

/* Only the sampled frame has its registers. */
#define HOTSPOT_REGISTER(draft, name) \
	((draft)->registers.ip == (draft)->cursor.ip ? (draft)->registers.name : 0)
#define HOTSPOT_BYTECODE_REGISTER(draft) HOTSPOT_REGISTER(draft, r13)

/* On the way into an interpreted method, r13 has the caller's sp. The return address is on top of
 * the stack, under the pushed bp, or in rax while the arguments are being moved. */
GLOBAL int hotspot_leave_entry(struct draft *draft)
{
	u64 sp, ip;

	if (!draft)
		return CUT_BAD_RETURN;
	sp = HOTSPOT_REGISTER(draft, r13);
	ip = hotspot_stack(draft, draft->cursor.sp);
	if (ip == draft->cursor.bp && !hotspot_is_code(draft, ip))
		ip = hotspot_stack(draft, draft->cursor.sp + 8);
	if (!hotspot_is_code(draft, ip))
		ip = HOTSPOT_REGISTER(draft, ax);
	if (sp - draft->cursor.sp >= HOTSPOT_MAX_LOCALS_BYTES || !hotspot_is_caller(draft, ip, sp))
		return CUT_BAD_RETURN;
	return hotspot_return(draft, ip, sp, 0);
}

/* For interrupted interpreter code. Gives NOT_OWN if bp has the innermost method's frame. Else a
 * frame is being built or is gone, and bp may be that of a method far up the stack. */
INLINE int hotspot_leave_frameless(struct draft *draft)
{
	u64 sp, bp, r13, rbx, code, last_sp;

	sp = draft->cursor.sp;
	bp = draft->cursor.bp;
	r13 = HOTSPOT_REGISTER(draft, r13);
	rbx = HOTSPOT_REGISTER(draft, bx);
	code = word_at(draft->cursor.ip);
	/* A return ends with: leave; pop %r13; mov %rbx,%rsp; jmp *%r13 */
	if ((code & 0xffffffffff) == 0xe38b485d41)
		return hotspot_return(draft, hotspot_stack(draft, sp), rbx, 0);
	if (hotspot_is_code(draft, r13) && (rbx == sp || (code & 0xffffff) == 0xe38b48))
		return hotspot_return(draft, r13, rbx, 0);
	if (bp - sp < HOTSPOT_METHOD) {
		u64 sender_sp = bp == sp ? r13 : hotspot_stack(draft, bp - HOTSPOT_SENDER_SP);

		if (sender_sp - bp - FRAME_RECORD_BYTES < HOTSPOT_MAX_LOCALS_BYTES)
			return hotspot_return(draft, hotspot_stack(draft, bp + 8), sender_sp, bp);
	}
	/* It is 0 unless the method is making a call. From Java 22 it counts words from bp. */
	last_sp = bp - sp < MAX_GENERATED_FRAME_BYTES ? hotspot_stack(draft, bp - HOTSPOT_LAST_SP)
						      : 1;
	if ((s64)last_sp < 0)
		last_sp = bp + 8 * last_sp;
	if (r13 - sp < HOTSPOT_MAX_LOCALS_BYTES && r13 != last_sp)
		return hotspot_leave_entry(draft);
	if (!last_sp || last_sp == r13 || last_sp - sp < HOTSPOT_MIN_FRAME_BYTES)
		return NOT_OWN;
	return CUT_BAD_RETURN;
}

/* Follows the code from the cursor, within its blob and up to `end`. */
INLINE struct sp_scan *hotspot_scan(struct draft *draft, u64 end)
{
	/* No lister has begun yet. */
	struct sp_scan *scan = VIEW(sp_scan, draft->lister_state);

	*scan = (struct sp_scan){ draft->cursor.ip, hotspot_state(draft)->blob, end, 0, 0, 0 };
	scan_code(scan);
	return scan;
}

/* Leaves a compiled method that was interrupted or has called anything but a method. Its sp may
 * then be on its way into or out of the frame, or below registers that it has saved. */
INLINE int hotspot_leave_uncertain(struct draft *draft, u32 tries)
{
	struct sp_scan *scan;
	struct hotspot_state *state;
	u64 complete, cfa, sp;
	int is_in_prologue;

	state = hotspot_state(draft);
	sp = draft->cursor.sp;
	complete = hotspot_frame_complete(draft);
	is_in_prologue = draft->cursor.ip < complete;
	scan = hotspot_scan(draft, is_in_prologue ? complete : state->blob + state->blob_bytes);

	cfa = sp + state->frame_bytes + (is_in_prologue ? scan->level : scan->highest);
	if (scan->found & SCAN_RETURNS)
		return hotspot_return_at(draft, sp + scan->level + 8, 1);
	if (is_in_prologue && scan->found & SCAN_SAVES_BP && cfa % STACK_ALIGNMENT_BYTES == 0)
		return hotspot_return_at(draft, cfa, 0);
	/* Before the prologue, or at a jump after the epilogue, there is only a return address. */
	if (cfa % STACK_ALIGNMENT_BYTES && (is_in_prologue || scan->found & SCAN_LEAVES)) {
		if (!hotspot_is_caller(draft, hotspot_stack(draft, sp), sp + 8))
			return CUT_BAD_RETURN;
		return hotspot_return_at(draft, sp + 8, 0);
	}
	return hotspot_return_above(draft, cfa, tries);
}

/* For a method that never has a frame. */
INLINE int hotspot_leave_bare(struct draft *draft)
{
	return hotspot_return_at(draft, draft->cursor.sp + 8, 0);
}

/* mov N(%r15),%rsp */
INLINE int hotspot_is_barrier(u64 code)
{
	return (code & 0xffffff) == 0xa78b49;
}

/* Whether the word below `cfa` is the return address of a call into the cursor's blob. */
GLOBAL int hotspot_was_called_at(struct draft *draft, u64 cfa)
{
	u64 ip;

	if (!draft)
		return 0;
	ip = hotspot_stack(draft, cfa - 8);
	return hotspot_is_code(draft, ip) &&
	       call_target(ip) - hotspot_state(draft)->blob < hotspot_state(draft)->blob_bytes;
}

static long hotspot_try_call(UNUSED u32 round, struct hotspot_search *search)
{
	search->cfa += 8;
	search->is_found = hotspot_was_called_at(search->draft, search->cfa);
	return search->is_found ? LOOP_STOP : LOOP_GO_ON;
}

/* For an interrupted stub whose frame is made in one step. Those that pass on an exception are
 * reached by a jump, and begin or end with the return address just popped. */
INLINE int hotspot_leave_small_stub(struct draft *draft, u64 cfa, int has_size)
{
	u64 sp = draft->cursor.sp, code = word_at(draft->cursor.ip), below;

	/* The word on top is the return address, unless this pops a copy of it into memory. */
	if (sp % STACK_ALIGNMENT_BYTES)
		return (u16)code != 0x8f48 &&
				       hotspot_is_caller(draft, hotspot_stack(draft, sp), sp + 8)
			       ? hotspot_return_at(draft, sp + 8, 0)
			       : CUT_BAD_RETURN;
	below = hotspot_stack(draft, sp - 8);
	/* They end in a jump through one of r8 to r15. */
	if ((code & 0xf8ffff) == 0xe0ff41)
		return hotspot_is_caller(draft, below, sp) ? hotspot_return(draft, below, sp, 0)
							   : CUT_BAD_RETURN;
	/* The smallest runs more than that jump without its frame. */
	if (cfa == sp + FRAME_RECORD_BYTES &&
	    (!below || (hotspot_is_code(draft, below) &&
			below - hotspot_state(draft)->blob >= hotspot_state(draft)->blob_bytes)))
		return CUT_BAD_RETURN;
	/* bp is yet to be saved at mov %rbp,N(%rsp). */
	return has_size ? hotspot_return_at(draft, cfa, (code & 0xff3fffff) != 0x242c8948)
			: CUT_BAD_RETURN;
}

/* Some stubs give their frame's size, some keep a frame pointer, and some have no frame. */
GLOBAL int hotspot_leave_stub(struct draft *draft)
{
	struct hotspot_search search = { draft, 0, 0 };
	u64 sp, by_bp, by_size;
	int has_size;

	if (!draft || !load_bp(draft))
		return CUT_STACK_MISSING;
	sp = draft->cursor.sp;
	if (draft->cursor.interrupted) {
		struct hotspot_state *state = hotspot_state(draft);
		struct sp_scan *scan = hotspot_scan(draft, state->blob + state->blob_bytes);

		/* This also finds a caller in C++. */
		if (scan->found == SCAN_RETURNS && scan->level >= 0)
			return hotspot_return_at(draft, sp + scan->level + 8, 0);
	}
	by_bp = draft->cursor.bp + FRAME_RECORD_BYTES;
	by_size = sp + hotspot_state(draft)->frame_bytes;
	has_size = by_size > sp &&
		   (by_size == by_bp ||
		    hotspot_is_caller(draft, hotspot_stack(draft, by_size - 8), by_size));
	if (has_size && !draft->cursor.interrupted)
		return hotspot_return_at(draft, by_size, 1);
	if (by_bp - sp - 1 < MAX_GENERATED_FRAME_BYTES && hotspot_was_called_at(draft, by_bp))
		return hotspot_return_at(draft, by_bp, 1);
	search.cfa = sp;
	REPEAT(HOTSPOT_STUB_TRIES, hotspot_try_call, &search);
	if (search.is_found)
		return hotspot_return_at(draft, search.cfa, search.cfa == by_size);
	/* A method that throws jumps to a stub once its frame is gone. That aligns sp for a call.
	 */
	if (!draft->cursor.interrupted && by_size == sp &&
	    hotspot_is_caller(draft, hotspot_stack(draft, sp + 8), sp + FRAME_RECORD_BYTES))
		return hotspot_return_at(draft, sp + FRAME_RECORD_BYTES,
					 by_bp == sp + FRAME_RECORD_BYTES);
	if (!draft->cursor.interrupted)
		return CUT_BAD_RETURN;
	/* Adapters and dispatch stubs are also reached by jumps. */
	if (by_size - sp - 1 < HOTSPOT_SMALL_STUB_BYTES && by_size != by_bp)
		return hotspot_leave_small_stub(draft, by_size, has_size);
	if (by_size > sp)
		return has_size && by_size == by_bp ? hotspot_return_at(draft, by_size, 1)
						    : CUT_BAD_RETURN;
	if (hotspot_is_caller(draft, hotspot_stack(draft, sp), sp + 8))
		return hotspot_return_at(draft, sp + 8, 0);
	return hotspot_leave_entry(draft);
}
