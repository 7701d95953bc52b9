/* Leaves the frames of HotSpot that are incomplete or irregular, on arm64. hotspot.h includes it.
 *
 * A whole frame ends in its frame record, as on x86-64. Before that is stored and after it has been
 * loaded, the return address is in the link register. */

/* Enough for a stub that restores every general and vector register. */
#define HOTSPOT_SCANNED_INSTRUCTIONS 64
/* While it is being filled in, an interpreted frame has at most this much below bp. */
#define HOTSPOT_FIXED_FRAME_BYTES 80

/* What a scan has come to. */
#define HOTSPOT_NOTHING 0
#define HOTSPOT_RETURNS 1
#define HOTSPOT_STORES_RECORD 2
#define HOTSPOT_LOADS_RECORD 3

/* Only the sampled frame has its registers. */
#define HOTSPOT_REGISTER(draft, number) \
	((draft)->registers.pc == (draft)->cursor.ip ? (draft)->registers.x[number] : 0)
#define HOTSPOT_BYTECODE_REGISTER(draft) HOTSPOT_REGISTER(draft, 22)

struct record_scan {
	/* The next instruction, sp there, and bp. */
	u64 at, sp, bp;
	/* Unless nothing was found, `sp` is then the end of the frame. */
	u64 found;
};

/* ldp x29, x30 from sp */
INLINE int loads_record(u64 code)
{
	return (code & 0xfe407fff) == 0xa8407bfd;
}

/* Follows one instruction. Gives whether the scan goes on. It takes no conditional branch, since
 * either way must lead to the same sp. */
GLOBAL int hotspot_scan_instruction(struct record_scan *scan, u32 code)
{
	/* The offset of a pair, in units of 8 bytes, and that of a single register. */
	s64 pair = (s64)((u64)code << 42) >> 57, single = (s64)((u64)code << 43) >> 55;
	u64 number = (u64)(code >> 10 & 0xfff) << (code >> 22 & 1) * 12;

	if (!scan)
		return 0;
	/* ldp or stp of x29 and x30, at sp. Bits 23 and 24 say when sp changes. */
	if ((code & 0xfe007fff) == 0xa8007bfd) {
		scan->sp += (code >> 24 & 1) * 8 * pair + FRAME_RECORD_BYTES;
		scan->found = code >> 22 & 1 ? HOTSPOT_LOADS_RECORD : HOTSPOT_STORES_RECORD;
		return 0;
	}
	if (is_return(code)) {
		scan->found = HOTSPOT_RETURNS;
		return 0;
	}
	/* add or sub sp, sp, #N; mov sp, x29; a pair or a single register that moves sp */
	if ((code & 0xbf8003ff) == 0x910003ff)
		scan->sp += code >> 30 & 1 ? -number : number;
	else if (code == 0x910003bf)
		scan->sp = scan->bp;
	else if ((code & 0x3a8003e0) == 0x288003e0)
		scan->sp += (code >> 26 & 1 && code >> 31 ? 16 : 8) * pair;
	else if ((code & 0x3b2007e0) == 0x380007e0)
		scan->sp += single;
	/* b, bl, br and blr; any other change of sp; vector loads and stores that move it */
	else if ((code & 0x7c000000) == 0x14000000 || code >> 25 == 0x6b ||
		 (code & 0xbf00001f) == 0x9100001f || (code & 0xbfe0001f) == 0x8b20001f ||
		 (code & 0xff80001f) == 0x9200001f || (code & 0xbe8003e0) == 0x0c8003e0)
		return 0;
	return code != 0;
}

static long hotspot_scan_next(UNUSED u32 round, struct draft **draft)
{
	/* No lister has begun yet. */
	struct record_scan *scan = VIEW(record_scan, (*draft)->lister_state);
	u32 code = hotspot_number(scan->at, 4);

	scan->at += 4;
	return hotspot_scan_instruction(scan, code) ? LOOP_GO_ON : LOOP_STOP;
}

INLINE int hotspot_return_by_link(struct draft *draft, u64 sp)
{
	u64 ip = draft->cursor.link & ADDRESS_MASK;

	if (!draft->cursor.interrupted || !hotspot_is_caller(draft, ip, sp))
		return CUT_BAD_RETURN;
	return hotspot_return(draft, ip, sp, 0);
}

/* Leaves interrupted code that is about to build or take down its frame. Else gives NOT_OWN. */
INLINE int hotspot_leave_by_scan(struct draft *draft)
{
	struct record_scan *scan = VIEW(record_scan, draft->lister_state);
	struct draft *scanned = draft;

	if (!draft->cursor.interrupted || !load_bp(draft))
		return NOT_OWN;
	*scan = (struct record_scan){ draft->cursor.ip, draft->cursor.sp, draft->cursor.bp, 0 };
	REPEAT(HOTSPOT_SCANNED_INSTRUCTIONS, hotspot_scan_next, &scanned);
	/* A stub that C++ has called returns to no generated code. */
	if (scan->found == HOTSPOT_RETURNS)
		return hotspot_return(draft, draft->cursor.link, scan->sp, 0);
	if (scan->found == HOTSPOT_LOADS_RECORD)
		return hotspot_return_at(draft, scan->sp, 1);
	return scan->found ? hotspot_return_by_link(draft, scan->sp) : NOT_OWN;
}

/* For interrupted interpreter code. Gives NOT_OWN if bp has the innermost frame that is whole. */
INLINE int hotspot_leave_frameless(struct draft *draft)
{
	u64 len_bytes = draft->cursor.bp - draft->cursor.sp;

	if (len_bytes <= HOTSPOT_FIXED_FRAME_BYTES || len_bytes >= MAX_GENERATED_FRAME_BYTES)
		return CUT_BAD_RETURN;
	/* This word is 0 unless the method is making a call. If compiled code is on the other side
	 * of that call, bp may be that of a method far up the stack. */
	if (!hotspot_stack(draft, draft->cursor.bp - HOTSPOT_LAST_SP) ||
	    hotspot_is_interpreter(draft, draft->cursor.link & ADDRESS_MASK))
		return NOT_OWN;
	return CUT_BAD_RETURN;
}

/* Leaves a compiled method that was interrupted or has called anything but a method. */
INLINE int hotspot_leave_uncertain(struct draft *draft, u32 tries)
{
	int outcome = hotspot_leave_by_scan(draft);
	u64 cfa = draft->cursor.sp + hotspot_state(draft)->frame_bytes;

	if (outcome != NOT_OWN)
		return outcome;
	/* A method that throws loads its record, raises sp, and jumps away. */
	if (draft->cursor.interrupted && (loads_record(hotspot_number(draft->cursor.ip - 4, 4)) ||
					  loads_record(hotspot_number(draft->cursor.ip - 8, 4))))
		return CUT_BAD_RETURN;
	/* The check of an inline cache comes before the prologue, and can jump away. */
	if (draft->cursor.interrupted && draft->cursor.ip < hotspot_frame_complete(draft) &&
	    hotspot_stack(draft, cfa - 8) != draft->cursor.link)
		return hotspot_return_by_link(draft, draft->cursor.sp);
	return hotspot_return_above(draft, cfa, tries);
}

INLINE int hotspot_leave_bare(struct draft *draft)
{
	return hotspot_return_by_link(draft, draft->cursor.sp);
}

/* ldr x8, [x28, #N]; mov sp, x8 */
INLINE int hotspot_is_barrier(u64 code)
{
	return (code & 0xffffffffffc003ffULL) == 0x9100011ff9400388ULL;
}

/* Whether `ip` is the return address of a direct call into the cursor's blob. */
INLINE int hotspot_is_own_call(struct draft *draft, u64 ip)
{
	u64 call = hotspot_is_code(draft, ip) ? hotspot_number(ip - 4, 4) : 0;
	u64 target = ip - 4 + ((s64)(call << 38) >> 36);

	return call >> 26 == 0x25 &&
	       target - hotspot_state(draft)->blob < hotspot_state(draft)->blob_bytes;
}

/* Some stubs give their frame's size, some keep a frame pointer, and some have no frame. */
GLOBAL int hotspot_leave_stub(struct draft *draft)
{
	u64 sp, by_bp, by_size, ip;
	int outcome;

	if (!draft || !load_bp(draft))
		return CUT_STACK_MISSING;
	outcome = hotspot_leave_by_scan(draft);
	if (outcome != NOT_OWN)
		return outcome;
	sp = draft->cursor.sp;
	by_bp = draft->cursor.bp + FRAME_RECORD_BYTES;
	by_size = sp + hotspot_state(draft)->frame_bytes;
	if (by_size > sp && (!draft->cursor.interrupted || by_size == by_bp) &&
	    hotspot_is_caller(draft, hotspot_stack(draft, by_size - 8), by_size))
		return hotspot_return_at(draft, by_size, 1);
	if (by_bp - sp - 1 < MAX_GENERATED_FRAME_BYTES) {
		ip = hotspot_stack(draft, by_bp - 8);
		/* A stub that has made no call still has its return address in the register too. */
		if (hotspot_is_own_call(draft, ip) ||
		    (draft->cursor.interrupted && ip == draft->cursor.link &&
		     !hotspot_is_interpreter(draft, ip) && hotspot_is_caller(draft, ip, by_bp)))
			return hotspot_return_at(draft, by_bp, 1);
	}
	if (by_size > sp ||
	    draft->cursor.link - hotspot_state(draft)->blob < hotspot_state(draft)->blob_bytes)
		return CUT_BAD_RETURN;
	return hotspot_return_by_link(draft, sp);
}
