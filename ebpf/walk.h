/* Walks the user stack by the table's rules. It must find the same frames as src/unwind/walk/. */
#ifndef WALK_H
#define WALK_H

#include "go.h"
#include "rules.h"
#include "x86_64.h"

/* As in src/unwind/x86_64.rs. */
#define MAX_GENERATED_FRAME_BYTES (1 << 20)
/* What a step gives when there is a caller. */
#define GO_ON 0xff

INLINE int read_word(u64 *word, u64 address)
{
	return !bpf_probe_read_user(word, sizeof(*word), address);
}

INLINE int load_bp(struct draft *draft)
{
	u64 address = draft->bp_address;

	draft->bp_address = 0;
	return !address || read_word(&draft->cursor.bp, address);
}

INLINE void add_frame(struct draft *draft, u64 inside)
{
	u64 depth = draft->sample.user_frames;
	u64 index = draft->sample.kernel_frames + depth;

	OPAQUE(index);
	OPAQUE(depth);
	if (index < MAX_KERNEL_FRAMES + MAX_USER_FRAMES && depth <= MAX_USER_FRAMES) {
		draft->stack_pointers[depth] = draft->cursor.sp;
		draft->frames[index] = inside + (depth > 0);
		draft->sample.user_frames = depth + 1;
	}
}

INLINE u8 leave_signal_frame(struct draft *draft)
{
	struct cursor *cursor = &draft->cursor;
	u64 context = cursor->sp;

	draft->bp_address = context + SIGNAL_BP;
	cursor->interrupted = 1;
	if (read_word(&cursor->ip, context + SIGNAL_IP) &&
	    read_word(&cursor->sp, context + SIGNAL_SP))
		return GO_ON;
	return CUT_STACK_MISSING;
}

/* For a rule with a CFA. */
INLINE u8 leave_frame(struct draft *draft, struct rule rule)
{
	struct cursor *cursor = &draft->cursor;
	int from_bp = rule.kind == RULE_BP || rule.kind == RULE_AT_BP;
	u64 cfa;

	if ((from_bp || rule.bp_offset == BP_AT_BP) && !load_bp(draft))
		return CUT_STACK_MISSING;
	cfa = (from_bp ? cursor->bp : cursor->sp) + rule.cfa_offset;
	if (rule.kind >= RULE_AT_SP && !read_word(&cfa, cfa))
		return CUT_STACK_MISSING;
	cfa += rule.cfa_plus;
	if (cfa <= cursor->sp)
		return CUT_NO_RULE;

	if (rule.bp_offset == BP_AT_BP)
		draft->bp_address = cursor->bp;
	else if (rule.bp_offset != BP_UNCHANGED)
		draft->bp_address = cfa + rule.bp_offset;
	if (draft->after_generated)
		draft->arrival = from_bp ? ARRIVAL_BY_FRAME_POINTER : ARRIVAL_OTHER;
	else if (cfa % 16 == 0)
		draft->arrival = cfa - cursor->sp == 8 ? ARRIVAL_FROM_LEAF : ARRIVAL_FROM_FRAME;
	cursor->sp = cfa;
	cursor->interrupted = 0;
	return read_word(&cursor->ip, cfa - 8) ? GO_ON : CUT_STACK_MISSING;
}

INLINE u8 leave_go_passage(struct draft *draft, struct rule rule)
{
	struct cursor *cursor = &draft->cursor;
	u64 cfa;

	if (rule.cfa_plus == GO_FRAME_POINTER) {
		if (!load_bp(draft))
			return CUT_STACK_MISSING;
		cfa = cursor->bp + 16;
	} else {
		cfa = go_frame(rule.cfa_plus, rule.cfa_offset);
		if (cfa == GO_ROOT)
			return CUT_NONE;
		if (cfa == GO_RESUME) {
			cursor->ip = draft->go.goroutine_ip;
			cursor->sp = draft->go.goroutine_sp;
			cursor->interrupted = 0;
			return GO_ON;
		}
		if (cfa == GO_STOP || cfa == GO_UNKNOWN_THREAD)
			return cfa == GO_STOP ? CUT_NO_RULE : CUT_STACK_MISSING;
		cfa += rule.cfa_offset;
	}
	if (rule.cfa_offset != 8)
		draft->bp_address = cfa - 16;
	cursor->sp = cfa;
	cursor->interrupted = rule.cfa_plus == GO_INJECTED;
	return read_word(&cursor->ip, cfa - 8) ? GO_ON : CUT_STACK_MISSING;
}

INLINE struct rule rule_for_generated(struct draft *draft)
{
	struct cursor *cursor = &draft->cursor;
	struct next_code code = {};
	u32 cfa = 0;

	if (draft->sample.user_frames == 1) {
		bpf_probe_read_user(&code, NEXT_CODE_BYTES, cursor->ip);
		cfa = frameless_cfa(code.first, code.more, cursor->bp == cursor->sp);
	}
	if (cfa)
		return (struct rule){ RULE_SP, 0, cfa & BP_IS_SAVED ? -16 : BP_UNCHANGED,
				      (int)(cfa % BP_IS_SAVED) };
	if (!load_bp(draft) || cursor->bp % 8 ||
	    cursor->bp - cursor->sp >= MAX_GENERATED_FRAME_BYTES)
		return (struct rule){ .kind = RULE_STOP };
	draft->generated = *cursor;
	return (struct rule){ RULE_BP, 0, BP_AT_BP, 16 };
}

/* Gives GO_ON if the cursor stands at a frame whose rule is of this kind, or else the sample's cut.
 * `is_bare` says that the rule finds nothing but a return address on the stack. */
GLOBAL int check_arrival(u64 inside, u32 kind, int is_bare)
{
	struct draft *draft = array_entry(&drafts, 0);
	int is_missing = kind == RULE_UNKNOWN || kind == RULE_UNMAPPED;
	int is_aligned;

	if (!draft)
		return CUT_NO_RULE;
	if (kind == RULE_UNMAPPED && draft->after_generated)
		return CUT_NO_FRAME_POINTER;
	if (draft->arrival == ARRIVAL_BY_FRAME_POINTER) {
		if (kind == RULE_GENERATED || kind == RULE_STOP)
			return GO_ON;
		if (!is_missing &&
		    search_rule(draft->sample.generation, inside, 1) == SITE_ENTERS_GENERATED)
			return GO_ON;
		/* User space must see the generated frame, to check whose frame pointer that was.
		 */
		draft->cursor = draft->generated;
		draft->bp_address = 0;
		draft->sample.user_frames--;
		return CUT_HANDED_OVER;
	}
	if (draft->cursor.ip == 0 && draft->arrival == ARRIVAL_FROM_FRAME)
		return CUT_NONE;
	is_aligned = draft->arrival != ARRIVAL_OTHER;
	if (!draft->cursor.interrupted && (is_missing || is_bare || kind == RULE_STOP) &&
	    search_rule(draft->sample.generation, inside, 1) == SITE_PLANTED)
		return is_aligned ? CUT_NONE : CUT_BAD_RETURN;
	return is_missing ? CUT_HANDED_OVER : GO_ON;
}

/* Adds the cursor's frame and moves on to its caller. Gives GO_ON, or the sample's cut. */
GLOBAL int step(void)
{
	struct draft *draft = array_entry(&drafts, 0);
	struct rule rule;
	u64 inside;
	int outcome;

	if (!draft)
		return CUT_NO_RULE;
	inside = draft->cursor.ip - !draft->cursor.interrupted;
	rule = find_rule(draft->sample.generation, inside);
	outcome = check_arrival(inside, rule.kind, rule.kind == RULE_SP && rule.cfa_offset == 8);
	if (outcome != GO_ON)
		return outcome;

	draft->arrival = ARRIVAL_OTHER;
	add_frame(draft, rule.kind == RULE_SIGNAL ? draft->cursor.ip : inside);
	draft->after_generated = rule.kind == RULE_GENERATED;
	if (rule.kind == RULE_GENERATED)
		rule = rule_for_generated(draft);
	switch (rule.kind) {
	case RULE_STOP:
		return draft->after_generated ? CUT_NO_FRAME_POINTER : CUT_NO_RULE;
	case RULE_ROOT:
		return CUT_NONE;
	case RULE_SIGNAL:
		return leave_signal_frame(draft);
	case RULE_GO:
		return leave_go_passage(draft, rule);
	default:
		return leave_frame(draft, rule);
	}
}

static long step_or_stop(__attribute__((unused)) u32 depth, struct draft **draft)
{
	int outcome = step();

	if (outcome == GO_ON)
		return LOOP_GO_ON;
	(*draft)->sample.cut = outcome;
	return LOOP_STOP;
}

/* Leaves the cut at CUT_HANDED_OVER, and the cursor where it is stuck, if the table lacks a rule.
 */
INLINE void walk_user_stack(struct task_struct *task, u32 most, struct draft *draft)
{
	struct registers *user = bpf_task_pt_regs(task);
	struct draft *state = draft;

	draft->cursor = (struct cursor){ READ(user->ip), READ(user->sp), READ(user->bp), 1 };
	draft->bp_address = 0;
	draft->after_generated = 0;
	draft->arrival = ARRIVAL_OTHER;
	draft->go = (struct go_thread){};
	draft->tls = task->thread.fsbase;
	draft->r14 = READ(user->r14);
	if (IS_32_BIT(READ(user->cs))) {
		add_frame(draft, draft->cursor.ip);
		draft->sample.cut = CUT_32_BIT;
		return;
	}
	draft->sample.cut = CUT_TOO_DEEP;
	bpf_loop(most, step_or_stop, &state, 0);
}

#endif
