/* The part of Go's walker that depends on arm64. x86_64.h beside it explains the names.
 *
 * A frame has its return address at its lowest word, and the caller's frame pointer below that. */

#define GO_CGO_SAVED_G 0
#define GO_CGO_SAVED_SP 8
#define GO_CALLBACK_SAVED_SP 16
#define GO_MORE_STACK_BYTES 16
/* A signal handler that fakes a call saves the link register in this much of the stack. */
#define GO_INJECTED_BYTES 16

#define GO_CFA_BY_BP(bp, frame_bytes) ((bp) + 8 + (frame_bytes))
#define GO_LACKS_LIBC(thread_pointer, m) (!(thread_pointer))

/* Go code has the running g in a register only. */
INLINE u64 go_local_g(UNUSED struct draft *draft)
{
	return 0;
}

INLINE int go_return(struct draft *draft, u64 cfa)
{
	struct cursor *cursor = &draft->cursor;
	u64 sp = cfa - draft->rule.cfa_offset;

	if (sp == cfa && !cursor->interrupted)
		return CUT_NO_RULE;
	cursor->ip = cursor->link;
	if (sp != cfa) {
		draft->bp_address = sp - 8;
		if (!read_word(&cursor->ip, sp))
			return CUT_STACK_MISSING;
	}
	cursor->sp = cfa;
	cursor->interrupted = draft->rule.cfa_plus == GO_INJECTED;
	if (!cursor->interrupted)
		return GO_ON;
	cursor->sp += GO_INJECTED_BYTES;
	return read_word(&cursor->link, cfa) ? GO_ON : CUT_STACK_MISSING;
}
