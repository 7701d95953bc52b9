/* Every struct, constant and limit that crosses to user space. src/sampler/layout.rs mirrors it. */
#ifndef SHARED_H
#define SHARED_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef long long s64;

#define ASSERT_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#define ASSERT_OFFSET(type, field, offset) \
	_Static_assert(__builtin_offsetof(struct type, field) == (offset), #field)

/* The default of kernel.perf_event_max_stack, which bounds bpf_get_stack. */
#define MAX_KERNEL_FRAMES 127
#define MAX_USER_FRAMES 1024
/* PID_MAX_LIMIT on 64-bit kernels. */
#define MAX_PIDS (1 << 22)
#define COUNTERS_PER_TABLE (1 << 15)

/* Bits of settings.flags. */
#define ONLY_LISTED (1 << 0)
#define LIST_CHILDREN (1 << 1)
#define KEEP_IDLE (1 << 2)
#define WANT_KERNEL_STACK (1 << 3)
#define WANT_USER_STACK (1 << 4)
#define WANT_THREAD_NAME (1 << 5)

/* Fixed before the program loads. */
struct settings {
	/* Random, so that no process can arrange for two stacks to share a hash. */
	u64 seed;
	/* The inode number of the PID namespace whose numbers we use. */
	u32 pid_namespace;
	u32 flags;
	u32 max_kernel_frames;
	u32 ring_bytes;
};
ASSERT_SIZE(settings, 24);
ASSERT_OFFSET(settings, flags, 12);

/* Changes while the program runs. */
struct control {
	/* Which table of counters is in use: 0 or 1. */
	u64 table;
	/* A child of the profiler that is sampled only once it has called exec. */
	u64 held_tgid;
};
ASSERT_SIZE(control, 16);

/* Written by one CPU only, and a cache line long. */
struct cpu_state {
	/* Odd while a sample is being handled. */
	u64 sequence;
	u64 taken;
	u64 lost;
	u64 generations;
	u64 padding[4];
};
ASSERT_SIZE(cpu_state, 64);
ASSERT_OFFSET(cpu_state, lost, 16);

/* A hash of 0 marks a free slot. */
struct counter {
	u64 hash;
	u64 count;
};
ASSERT_SIZE(counter, 16);

/* Values of sample.cut: why the user stack lacks its root. */
#define CUT_NONE 0
#define CUT_TOO_DEEP 1
#define CUT_NO_CALLER 2
#define CUT_32_BIT 3

/* Bits of sample.flags. */
#define IN_KERNEL (1 << 0)
#define HAS_USER_STACK (1 << 1)
#define KERNEL_STACK_CUT (1 << 2)

/* A ring record. The kernel frames and then the user frames follow it, each leaf first. */
struct sample {
	u64 hash;
	u64 time_ns;
	/* From the mm. Together they tell one exec of a process from the next. */
	u64 start_stack;
	u64 end_code;
	u32 tid;
	u32 table;
	/* The fields from here on are what makes samples equal, with the frames. */
	u64 generation;
	u32 tgid;
	u16 user_frames;
	u8 kernel_frames;
	u8 cut;
	u32 flags;
	u32 padding;
	char process_name[16];
	char thread_name[16];
};
ASSERT_SIZE(sample, 96);
ASSERT_OFFSET(sample, generation, 40);
ASSERT_OFFSET(sample, process_name, 64);

#endif
