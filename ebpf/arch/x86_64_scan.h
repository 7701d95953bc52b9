/* Follows generated x86-64 code for a few instructions, to see what it is about to do to sp.
 *
 * It knows the instructions of prologues, epilogues and the saving of registers, and stops at any
 * other. It takes no conditional branch, since either way must lead to the same sp. */
#ifndef X86_64_SCAN_H
#define X86_64_SCAN_H

#include "core/platform.h"

/* Enough for a stub that restores every general and vector register. */
#define MAX_SCANNED_INSTRUCTIONS 64

/* Bits of sp_scan.found. */
/* The code returns, and its return address is at `level`. */
#define SCAN_RETURNS (1 << 0)
#define SCAN_SAVES_BP (1 << 1)
/* It jumps out of the range. */
#define SCAN_LEAVES (1 << 2)
/* It pops bp, which in a method is the last step before the return. */
#define SCAN_POPS_BP (1 << 3)

struct sp_scan {
	/* The next instruction, and the range that the scan stays in. */
	u64 at, start, end;
	/* sp relative to its first value: where the scan stands, and the highest on the way. */
	s64 level, highest;
	u64 found;
};

/* The length of a ModR/M byte with its SIB byte and displacement. */
INLINE u64 operand_bytes(u64 code)
{
	u64 mode = code >> 6 & 3, base = code & 7, len_bytes = 1;

	if (mode == 3)
		return 1;
	if (base == 4) {
		base = code >> 8 & 7;
		len_bytes++;
	}
	if (mode == 0)
		return len_bytes + (base == 5 ? 4 : 0);
	return len_bytes + (mode == 1 ? 1 : 4);
}

/* The same for the opcode and what follows it, if it moves a vector or a mask; else 0. */
INLINE u64 vector_move_bytes(u64 code)
{
	u8 opcode = code;
	int is_move = (opcode | 1) == 0x11 || (opcode | 0x10) == 0x7f || (opcode | 1) == 0x91;

	return is_move || opcode == 0x7e || opcode == 0xd6 ? 1 + operand_bytes(code >> 8) : 0;
}

/* The same for a general instruction that leaves sp alone. */
INLINE u64 general_bytes(u64 code, u64 rex)
{
	u64 operand = operand_bytes(code >> 8), reg = code >> 11 & 7;
	int names_sp = (code & 0xc700) == 0xc400 && !(rex & 1);
	u8 opcode = code;

	if ((opcode & 0xf0) == 0x70)
		return 2;
	if ((opcode & 0xf8) == 0xb8)
		return rex & 8 ? 9 : 5;
	switch (opcode) {
	case 0x90:
		return 1;
	case 0xe8:
		return 5;
	case 0x0f:
		if ((code & 0xf000) == 0x8000)
			return 6;
		/* nop, and the fences and cache flushes */
		if ((u8)(code >> 8) == 0x1f || (u8)(code >> 8) == 0xae)
			return 2 + operand_bytes(code >> 16);
		operand = vector_move_bytes(code >> 8);
		return operand ? 1 + operand : 0;
	case 0x39:
	case 0x3b:
	case 0x85:
		return 1 + operand;
	case 0x89:
		return names_sp ? 0 : 1 + operand;
	case 0x33:
	case 0x8b:
	case 0x8d:
		return reg == 4 && !(rex & 4) ? 0 : 1 + operand;
	case 0x80:
	case 0x83:
		return names_sp ? 0 : 2 + operand;
	case 0x81:
	case 0xc7:
		return names_sp ? 0 : 5 + operand;
	case 0xff:
		/* inc, dec and call */
		return reg <= 2 && !names_sp ? 1 + operand : 0;
	default:
		return 0;
	}
}

/* The length of the instruction, if it is known to leave sp alone and to go on; else 0. */
GLOBAL u64 plain_bytes(u64 code)
{
	u64 prefixes = 0, rex = 0, rest;
	u8 first = code;

	/* vzeroupper */
	if ((code & 0xffffff) == 0x77f8c5)
		return 3;
	/* The VEX and EVEX prefixes, for the opcodes that follow 0x0f. */
	if (first == 0xc5)
		prefixes = 2;
	else if ((first == 0xc4 || first == 0x62) && (code >> 8 & 7) == 1)
		prefixes = first == 0xc4 ? 3 : 4;
	if (prefixes) {
		rest = vector_move_bytes(code >> 8 * prefixes);
		return rest ? prefixes + rest : 0;
	}
	prefixes = first == 0x66 || first == 0xf2 || first == 0xf3;
	code >>= 8 * prefixes;
	if ((code & 0xf0) == 0x40) {
		rex = code & 0xf;
		code >>= 8;
		prefixes++;
	}
	/* This prefix also changes the length of an immediate. */
	if (first == 0x66 && (u8)code != 0x0f && (u8)code != 0x90)
		return 0;
	rest = general_bytes(code, rex);
	return rest ? prefixes + rest : 0;
}

/* Gives whether the scan can go on. */
GLOBAL int scan_instruction(struct sp_scan *scan, u64 code)
{
	u64 three = code & 0xffffff, is_extended = (u8)code == 0x41, len_bytes;
	u8 first = code, opcode = code >> 8 * is_extended;

	if (!scan)
		return 0;
	if (first == 0x55 || (code & 0xffffffff) == 0x246c8948 || (code & 0xffffffff) == 0x24ac8948)
		scan->found |= SCAN_SAVES_BP;
	if (first == 0xc3 || first == 0x5d) {
		scan->level += first == 0x5d ? 8 : 0;
		scan->found |= SCAN_RETURNS | (first == 0x5d ? SCAN_POPS_BP : 0);
		return 0;
	}
	if ((opcode & 0xf0) == 0x50) {
		scan->level += opcode & 8 ? 8 : -8;
		len_bytes = 1 + is_extended;
	} else if ((three | 0x200) == 0xc48348 || (three | 0x200) == 0xec8348) {
		s64 bytes = three & 0x200 ? (signed char)(code >> 24) : (int)(code >> 24);

		scan->level += three >> 16 == 0xc4 ? bytes : -bytes;
		len_bytes = three & 0x200 ? 4 : 7;
		/* The next instruction decides whether this level is one inside the frame. */
		if ((u8)(code >> 8 * len_bytes) == 0x5d) {
			scan->level += 8;
			scan->found |= SCAN_RETURNS | SCAN_POPS_BP;
			return 0;
		}
	} else if (first == 0xeb || first == 0xe9) {
		scan->at +=
			first == 0xeb ? 2 + (signed char)(code >> 8) : 5 + (s64)(int)(code >> 8);
		if (scan->at - scan->start < scan->end - scan->start)
			return 1;
		scan->found |= SCAN_LEAVES;
		return 0;
	} else {
		len_bytes = plain_bytes(code);
	}
	if (scan->level > scan->highest)
		scan->highest = scan->level;
	scan->at += len_bytes;
	return len_bytes && scan->at < scan->end;
}

static long scan_next(UNUSED u32 round, struct sp_scan **scan)
{
	return scan_instruction(*scan, word_at((*scan)->at)) ? LOOP_GO_ON : LOOP_STOP;
}

INLINE void scan_code(struct sp_scan *scan)
{
	REPEAT(MAX_SCANNED_INSTRUCTIONS, scan_next, &scan);
}

/* Where the call before `return_address` leads, if it is direct or goes through r10; else 0. */
INLINE u64 call_target(u64 return_address)
{
	u64 code = word_at(return_address - 8);

	if ((u8)(code >> 24) == 0xe8)
		return return_address + (int)(code >> 32);
	return code >> 40 == 0xd2ff41 ? word_at(return_address - 11) : 0;
}

/* Whether these 8 bytes end in a call through a register or through memory. Each test is for one
 * length of the operand, whose ModRM byte follows the opcode 0xff. */
INLINE int ends_in_indirect_call(u64 code)
{
	return (code >> 48 & 0xf8ff) == 0xd0ff || (code >> 48 & 0xf8ff) == 0x10ff ||
	       (code >> 40 & 0xf8ff) == 0x50ff || (code >> 40 & 0xffff) == 0x14ff ||
	       (code >> 32 & 0xffff) == 0x54ff || (code >> 16 & 0xf8ff) == 0x90ff ||
	       (code >> 16 & 0xffff) == 0x15ff || (code >> 8 & 0xffff) == 0x94ff;
}

/* How far before an address trampoline_cfa looks. */
#define TRAMPOLINE_LEAD_BYTES 2

/* The distance from sp to the CFA if the 8 bytes around an instruction are a trampoline's, and else
 * 0. A trampoline only gives a call a return address of its own, in one of two ways:
 *   sub $8,%rsp; call *%rcx; add $8,%rsp; ret
 *   push %rbp; mov %rsp,%rbp; call *%rcx; pop %rbp; ret */
INLINE u64 trampoline_cfa(u64 code)
{
	u64 next = code >> 8 * TRAMPOLINE_LEAD_BYTES, three = code & 0xffffff;

	/* At the first instruction, and at the last. */
	if (next == 0xd1ff08ec8348 || next == 0xd1ffe5894855 || three == 0xc308c4 ||
	    three == 0xc35dd1)
		return 8;
	/* At the mov, at the call, and after the call. */
	if (next == 0x5dd1ffe58948 || next == 0x08c48348d1ff || (u32)next == 0xc35dd1ff ||
	    code << 8 == 0xc308c48348d1ff00 || (u32)code == 0xc35dd1ff)
		return 16;
	return 0;
}

#endif
