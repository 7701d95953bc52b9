/* The registers of x86-64. */
#ifndef X86_64_H
#define X86_64_H

#include "shared.h"

/* struct pt_regs, whose layout is ABI. A perf event's context begins with one. */
struct registers {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	u64 orig_ax, ip, cs, flags, sp, ss;
};
ASSERT_SIZE(registers, 168);

/* Signal handlers leave this much below sp alone (System V ABI, 3.2.2). */
#define RED_ZONE_BYTES 128
/* Offsets in ucontext_t. */
#define SIGNAL_BP 120
#define SIGNAL_SP 160
#define SIGNAL_IP 168

/* As Rule::for_generated in src/unwind/x86_64.rs: the offset of the CFA from sp where generated
 * code, about to run `code`, has no frame; else 0. */
static inline int frameless_cfa(u32 code)
{
	u8 first = code;

	if (first == 0x55 || first == 0xc3 || first == 0xc2)
		return 8;
	code &= 0xffffff;
	return code == 0xe58948 || code == 0xec8b48 ? 16 : 0;
}

/* Whether these registers are those of mmap(..., PROT_EXEC, MAP_FIXED, ...). */
#define MAPS_OVER_CODE(orig_ax, dx, r10) ((orig_ax) == 9 && ((dx)&0x4) && ((r10)&0x10))

#define IN_USER_MODE(cs) (((cs)&3) != 0)
/* __USER32_CS. With FRED, the bits above the selector hold other state. */
#define IS_32_BIT(cs) (((cs)&0xffff) == 0x23)

#endif
