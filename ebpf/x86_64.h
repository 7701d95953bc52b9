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

#define IN_USER_MODE(cs) (((cs)&3) != 0)
/* __USER32_CS. With FRED, the bits above the selector hold other state. */
#define IS_32_BIT(cs) (((cs)&0xffff) == 0x23)

#endif
