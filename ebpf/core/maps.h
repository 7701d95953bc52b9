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
/* The loader sets the length to the number of lanes of all sources in use. */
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
 * each source has its own in each lane. Those that are perf events share theirs, because the kernel
 * runs none of their programs inside another. */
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

/* The loader sets the length. A value of a per-CPU map cannot be this large. */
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

INLINE u32 state_index(u32 source, u32 lane)
{
	return settings.first_states[source % MAX_SOURCES] + lane;
}

INLINE struct cpu_state *state_in(u32 source, u32 lane)
{
	return array_entry(&cpus, state_index(source, lane));
}

INLINE struct workspace *workspace_in(u32 source, u32 lane)
{
	return array_entry(&workspaces, settings.first_workspaces[source % MAX_SOURCES] + lane);
}

/* The next three are for a source that has one lane on each CPU. */
INLINE struct cpu_state *cpu_of(u32 source)
{
	return state_in(source, bpf_get_smp_processor_id());
}

INLINE struct workspace *workspace_of(u32 source)
{
	return workspace_in(source, bpf_get_smp_processor_id());
}

INLINE struct record_header record_header(u16 kind, u16 source)
{
	return (struct record_header){ kind, source, bpf_get_smp_processor_id() };
}

/* For another record from the writer of `sample`. */
INLINE struct record_header header_beside(const struct sample *sample, u16 kind)
{
	return (struct record_header){ kind, sample->header.source, sample->header.lane };
}

INLINE struct cpu_state *state_of(const struct sample *sample)
{
	return state_in(sample->header.source, sample->header.lane);
}

/* A number that is not 0 and is never given twice, without a counter that CPUs share. Linux has at
 * most 8,192 CPUs, so all lanes can be numbered in 17 bits. */
INLINE u64 unique_number(const struct sample *sample)
{
	struct cpu_state *cpu = state_of(sample);
	u64 index = state_index(sample->header.source, sample->header.lane);

	return cpu ? ++cpu->generations << 17 | index : 0;
}

#endif
