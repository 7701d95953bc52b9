/* Types and attributes that mean the same to the BPF compiler and to the host's. */
#ifndef BASE_H
#define BASE_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef long long s64;

#define NULL ((void *)0)
#define UNUSED __attribute__((unused))
#define INLINE static inline __attribute__((always_inline))

#ifdef __bpf__
/* A global function, which the verifier checks once for all callers. It takes numbers and pointers
 * to our own structs, and must test each pointer for NULL. */
#define GLOBAL __attribute__((noinline))
/* Hides a value from the optimizer, which otherwise moves or drops the checks that the verifier
 * needs to see on it. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#else
#define GLOBAL static UNUSED
#define OPAQUE(value) (void)(value)
#endif

#define ASSERT_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#define ASSERT_OFFSET(type, field, offset) \
	_Static_assert(__builtin_offsetof(struct type, field) == (offset), #field)

INLINE u64 mix(u64 hash, u64 word)
{
	/* Odd constants with well-spread bits. Each step is a bijection of the hash. */
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
	return hash ^ hash >> 29;
}

#endif
