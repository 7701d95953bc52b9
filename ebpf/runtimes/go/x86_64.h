/* The part of Go's walker that depends on x86-64. go.h includes it. */

/* Where asmcgocall saves the goroutine and its sp, and where cgocallback saves the system stack's.
 */
#define GO_CGO_SAVED_G 8
#define GO_CGO_SAVED_SP 0
#define GO_CALLBACK_SAVED_SP 0
/* What morestack puts on the system stack before its call. */
#define GO_MORE_STACK_BYTES 0
/* Where the running g is from the thread pointer, unless C has thread-local variables too. */
#define GO_G_THREAD_OFFSET (-8)

#define GO_CFA_BY_BP(bp, frame_bytes) ((bp) + FRAME_RECORD_BYTES)
/* Without libc, thread-local storage is a field of the m, and says nothing about stacks. */
#define GO_LACKS_LIBC(thread_pointer, m) ((thread_pointer) - (m) < GO_M_CURG_1_18)

/* What is in the thread-local variable that holds the running g. */
INLINE u64 go_local_g(struct draft *draft)
{
	s64 offset = VIEW(go_offsets, draft->runtime.walker_offsets)->g_offset;

	return word_at(draft->thread_pointer + (offset ? offset : GO_G_THREAD_OFFSET));
}

/* Leaves the frame of the draft's rule, which ends at `cfa`. */
INLINE int go_return(struct draft *draft, u64 cfa)
{
	if (draft->rule.cfa_offset != CALL_PUSHED_BYTES)
		draft->bp_address = cfa - FRAME_RECORD_BYTES;
	draft->cursor.sp = cfa;
	draft->cursor.interrupted = draft->rule.cfa_plus == GO_INJECTED;
	return read_word(&draft->cursor.ip, cfa - 8) ? GO_ON : CUT_STACK_MISSING;
}
