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

/* The bytes at the instruction pointer. */
struct next_code {
	u64 first;
	u32 more;
};
#define NEXT_CODE_BYTES 12
/* Added to an offset if the caller's bp must be read from just below the return address. */
#define BP_IS_SAVED 0x10000

/* As src/unwind/generated.rs, which explains the bytes: the offset of the CFA from sp where
 * generated code is setting up or leaving its frame; else 0. */
GLOBAL u32 frameless_cfa(u64 code, u64 more, u64 bp_is_sp)
{
	u32 three = code & 0xffffff;
	u8 first = code;

	if (first == 0x55 || first == 0xc3 || first == 0xc2 ||
	    (three == 0x248489 && code >> 48 == 0x55ff) || three == 0xa73b49 || three == 0x673b49 ||
	    (code & 0xff00000000ffff) == 0xc300000000870f ||
	    (three == 0xec8148 && code >> 56 == 0x48 && (more & 0xffffff) == 0x246c89))
		return 8;
	if ((code & 0xffffff00ffffffff) == 0xec8b4800246c8948)
		return (u8)(code >> 32) + 16;
	if ((code & 0xffffffffffff) == 0xc58348ec8b48)
		return (u8)(code >> 48) + 16 + BP_IS_SAVED;
	if (three == 0xc58348 && bp_is_sp)
		return (u8)(code >> 24) + 16 + BP_IS_SAVED;
	return three == 0xe58948 || three == 0xec8b48 ? 16 : 0;
}

/* The system calls that can make memory executable. Each has its protection in dx. */
#define IS_MMAP(orig_ax) ((orig_ax) == 9)
#define IS_MPROTECT(orig_ax) ((orig_ax) == 10 || (orig_ax) == 329)
#define PROT_EXEC 0x4

/* ax holds -ENOSYS until the call has its result. Signals and deferred work come after that. */
#define IN_SYSCALL(orig_ax, ax) ((s64)(orig_ax) >= 0 && (s64)(ax) == -38)

#define IN_USER_MODE(cs) (((cs)&3) != 0)
/* __USER32_CS. With FRED, the bits above the selector hold other state. */
#define IS_32_BIT(cs) (((cs)&0xffff) == 0x23)

#endif
