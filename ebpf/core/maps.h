/* The program's settings and the maps that more than one part uses. */
#ifndef MAPS_H
#define MAPS_H

#include "core/draft.h"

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
/* The loader sets the length to the number of possible CPUs, for each source in use. */
SHARED_ARRAY(cpus, struct cpu_state, 1);

/* The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF);
	MAP_NUMBER(max_entries, 4096);
} ring SECTION(".maps");

/* By tgid. Only user space writes it. The loader sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct runtime);
} runtimes SECTION(".maps");

#define CACHED_FUNCTIONS_BITS 9
/* A function with a longer name is told apart by each address. */
#define KERNEL_NAME_BYTES 96

/* All that a sample writes to as it is taken. A clock can interrupt another source's stages, so
 * each source has its own on each CPU. */
struct workspace {
	struct draft draft;
	/* What an entry leaves for its finish. */
	u64 event[4];
	u64 kernel_name[KERNEL_NAME_BYTES / 8];
	/* A search of the kernel's symbols takes longer than the rest of a sample. */
	struct cached_function {
		u64 address, hash;
	} kernel_functions[1 << CACHED_FUNCTIONS_BITS];
};

/* Indexed like `cpus`. A value of a per-CPU map cannot be this large. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct workspace);
} workspaces SECTION(".maps");

INLINE u32 slot_of(u32 source)
{
	return settings.source_slots[source % MAX_SOURCES];
}

INLINE u32 cpu_index(u32 source)
{
	return slot_of(source) * settings.possible_cpus + bpf_get_smp_processor_id();
}

INLINE struct cpu_state *cpu_of(u32 source)
{
	return array_entry(&cpus, cpu_index(source));
}

INLINE struct workspace *workspace_of(u32 source)
{
	return array_entry(&workspaces, cpu_index(source));
}

INLINE struct record_header record_header(u16 kind, u16 source)
{
	return (struct record_header){ kind, source, bpf_get_smp_processor_id() };
}

/* A number that is not 0 and is never given twice, without a counter that CPUs share. Linux has at
 * most 8,192 CPUs. */
INLINE u64 unique_number(u32 source)
{
	struct cpu_state *cpu = cpu_of(source);

	return cpu ? ++cpu->generations << 16 | source << 13 | bpf_get_smp_processor_id() : 0;
}

#endif
