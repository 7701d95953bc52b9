/* The program's settings and the maps that more than one part uses. */
#ifndef MAPS_H
#define MAPS_H

#include "kernel.h"

const volatile struct settings settings = {};

/* An array that user space maps into its memory, so that neither side needs a system call. */
#define SHARED_ARRAY(name, element, length)            \
	struct {                                       \
		MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);  \
		MAP_NUMBER(map_flags, BPF_F_MMAPABLE); \
		MAP_NUMBER(max_entries, length);       \
		MAP_TYPE(key, u32);                    \
		MAP_TYPE(value, element);              \
	} name SECTION(".maps")

SHARED_ARRAY(control, struct control, 1);
/* The loader sets the length to the number of possible CPUs. */
SHARED_ARRAY(cpus, struct cpu_state, 1);

/* The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF);
	MAP_NUMBER(max_entries, 4096);
} ring SECTION(".maps");

/* How a walk came to its cursor. Arrival in src/unwind/walk/mod.rs explains the values. */
enum arrival {
	ARRIVAL_OTHER,
	ARRIVAL_FROM_FRAME,
	ARRIVAL_FROM_LEAF,
	ARRIVAL_BY_FRAME_POINTER,
};

/* A sample as it is built up: too large for the BPF stack. */
struct draft {
	struct sample sample;
	u64 frames[MAX_KERNEL_FRAMES + MAX_USER_FRAMES + 2 * MAX_PYTHON_FRAMES];
	/* The low half of each user frame's sp. */
	u32 stack_pointers[MAX_USER_FRAMES + 2];
	struct cursor cursor;
	/* If not 0, the cursor's bp is still to be read from here. Few frames need it. */
	u64 bp_address;
	/* Whether the last step left generated code, and where it stood before. */
	u64 after_generated;
	struct cursor generated;
	u64 arrival;
	/* If not 0, and there are Python words: a hash of what is shown of the user stack. */
	u64 shown;
	/* Read when it is first needed, by way of the thread's fs base or its r14. */
	struct go_thread go;
	u64 tls, r14;
	/* The top of Go's system stack, or 0 if that is a stack of libc's. */
	u64 go_system_end;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct draft);
} drafts SECTION(".maps");

#endif
