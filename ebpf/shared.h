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
/* The end of a run counts as one. */
#define MAX_PYTHON_FRAMES 1024
/* PID_MAX_LIMIT on 64-bit kernels. */
#define MAX_PIDS (1 << 22)
#define COUNTERS_PER_TABLE (1 << 15)

/* Bits of settings.flags. */
#define ONLY_LISTED (1 << 0)
#define LIST_CHILDREN (1 << 1)
#define KEEP_IDLE (1 << 2)
#define IDENTIFY (1 << 3)

#define MAX_PROBES 16
#define MAX_REGISTERS 4
#define NO_REGISTER 0xff

/* Bits of probe.flags. src/sampler/probe.rs explains them. */
#define WANT_THREAD_NAME (1 << 0)
#define WANT_TID (1 << 1)
#define WANT_CPU (1 << 2)
#define WANT_OWNER (1 << 3)
#define WANT_CGROUP (1 << 4)
#define ONE_BY_ONE (1 << 5)
#define ONLY_TGID (1 << 6)
#define ONLY_THREAD_NAME (1 << 7)
#define ONLY_CGROUP (1 << 8)
#define NOT_IDLE (1 << 9)
#define WANT_LINES (1 << 10)
#define NAMES_ONLY (1 << 15)

/* A perf event names its probe by its attach cookie. */
struct probe {
	u32 flags;
	u16 kernel_frames;
	u16 user_frames;
	u8 registers[MAX_REGISTERS];
	u32 tgid;
	u64 cgroup;
	u64 thread_name[2];
};
ASSERT_SIZE(probe, 40);
ASSERT_OFFSET(probe, cgroup, 16);

/* Fixed before the program loads. */
struct settings {
	/* Random, so that no process can arrange for two stacks to share a hash. */
	u64 seed;
	/* The inode number of the PID namespace whose numbers we use. */
	u32 pid_namespace;
	u32 flags;
	u32 max_kernel_frames;
	u32 ring_bytes;
	/* Unless 0, only this cgroup and those below it are sampled. Hierarchy 0 is v2. */
	u64 cgroup_id;
	u64 cgroup_hierarchy;
	struct probe probes[MAX_PROBES];
};
ASSERT_SIZE(settings, 680);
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
	/* As in struct wait_control. */
	u64 short_us;
	u64 untimed_waits;
	u64 padding[2];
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
#define CUT_NO_RULE 2
#define CUT_NO_FRAME_POINTER 3
#define CUT_STACK_MISSING 4
#define CUT_OVERLOAD 5
#define CUT_32_BIT 6
/* Not a cut: user space is to finish the walk, from the records that came before this one. */
#define CUT_HANDED_OVER 7
#define CUT_BAD_RETURN 8

/* Bits of sample.flags. */
#define IN_KERNEL (1 << 0)
#define HAS_USER_STACK (1 << 1)
#define KERNEL_STACK_CUT (1 << 2)
#define PYTHON_TOO_DEEP (1 << 3)
#define PYTHON_BROKEN (1 << 4)

/* Every ring record starts with one of these kinds, and the CPU that wrote it. */
#define RECORD_SAMPLE 0
#define RECORD_HANDOVER 1
#define RECORD_PAGE 2

/* Differs after PID reuse, an exec, or a move to another cgroup. Zeros without IDENTIFY. */
struct incarnation {
	u64 start_time;
	u64 exec_id;
	/* Stands for the main thread's cgroups in all hierarchies. */
	u64 membership;
};

struct ignored_key {
	u64 tgid;
	struct incarnation incarnation;
};
ASSERT_SIZE(ignored_key, 32);

/* The kernel frames, the user frames and the Python words follow it, each leaf first. */
struct sample {
	u32 kind;
	u32 cpu;
	u64 hash;
	u64 time_ns;
	/* From the mm. Together they tell one exec of a process from the next. */
	u64 start_stack;
	u64 end_code;
	u32 tid;
	u32 table;
	/* The fields from here on are what makes samples equal, with the frames. */
	u64 generation;
	/* Keeps apart most stacks of different code even while perf's records are being lost. */
	u64 exec_pages;
	u32 tgid;
	u16 user_frames;
	u8 kernel_frames;
	u8 cut;
	u32 flags;
	u16 probe;
	u16 python_words;
	/* These are 0 unless the probe wants them, and so is thread_name. */
	u32 wanted_tid;
	u32 wanted_cpu;
	u32 uid;
	u32 gid;
	u64 cgroup;
	u64 registers[MAX_REGISTERS];
	char process_name[16];
	char thread_name[16];
	struct incarnation incarnation;
};
ASSERT_SIZE(sample, 192);
ASSERT_OFFSET(sample, generation, 48);
ASSERT_OFFSET(sample, process_name, 136);

/* Python words come in pairs. A call is its code object's address, and 16 bits of a hash of that
 * object's fields, 24 of a hash of its names, and the index of the instruction. The end of a run of
 * calls is one of the following, and the depth of its native frame or an address in that frame. */
#define PYTHON_RUN_AT_DEPTH 1
#define PYTHON_RUN_AT_ADDRESS 2
#define PYTHON_INSTRUCTION_BITS 24
/* How much of the end of a name is hashed. */
#define PYTHON_TAIL_BYTES 64

/* A process's interpreter: addresses, then offsets that scripts/python-offsets defines. */
struct python {
	u64 runtime, code_type;
	/* The code whose frames are not shown among Python's, and the evaluation loop in it. */
	u64 hidden_start, hidden_end, evaluator_start, evaluator_end;
	u16 first_interpreter, next_interpreter, first_thread, next_thread, thread_id, thread_frame;
	u8 cframe_frame, cframe_previous;
	u8 frame_previous, frame_code, frame_instruction, frame_owner, frame_is_entry, frame_bytes;
	u8 object_type, code_file, code_name, code_lines, code_first_line, code_instructions;
	u8 text_length, text_state, text_data, text_wide_extra, bytes_length, bytes_data;
};
ASSERT_SIZE(python, 80);

/* Where a walk stands. */
struct cursor {
	u64 ip, sp, bp;
	/* Whether ip is not a return address. */
	u64 interrupted;
};
ASSERT_SIZE(cursor, 32);

/* The two stacks of a thread in a Go program. All 0 if they are not known. */
struct go_thread {
	/* The bounds of its goroutine's stack; 0 if it runs none. */
	u64 low, high;
	/* Where the goroutine's stack was left, and where the system stack is entered. */
	u64 goroutine_sp, goroutine_ip, system_sp;
};
ASSERT_SIZE(go_thread, 40);

/* Begins a hand-over. Pages of the stack follow, and then the sample. */
struct handover {
	u32 kind;
	u32 cpu;
	/* The thread's struct pt_regs. */
	u64 registers[21];
	struct cursor stuck;
	/* Whether the copy starts at `stuck`, rather than at the registers. */
	u32 resumes;
	/* The bytes at the instruction pointer; zeros if they cannot be read. */
	u8 code[12];
	struct go_thread go;
};
ASSERT_SIZE(handover, 264);
ASSERT_OFFSET(handover, stuck, 176);

#define PAGE_BYTES 4096

struct stack_page {
	u32 kind;
	u32 cpu;
	u64 address;
	u64 len_bytes;
	u8 bytes[PAGE_BYTES];
};
ASSERT_SIZE(stack_page, 4120);

/* Values of wait_control.late_hook: where a walk that was put off is made. 0 puts none off. */
#define LATE_AT_RESUME 1
#define LATE_AT_SYSCALL_EXIT 2

/* For off-CPU recordings, in which `taken`, `lost` and the counters are microseconds. */
struct wait_control {
	/* Only the part of a wait between these counts. */
	u64 from_us, until_us;
	u64 min_us;
	u64 own_tgid;
	u64 late_hook;
	/* The sleepers that were listed, and those that found their bucket full. */
	u64 sleepers, untimed_sleepers;
	/* Time in waits below the minimum. Only user space adds to this one. */
	u64 short_us;
};
ASSERT_SIZE(wait_control, 64);

/* A key with the top bit is a stack's hash. Any other is used once. */
#define KEY_SLEEPER (1ULL << 62)

struct wait {
	/* Where the time that is not yet counted begins; 0 unless the thread is blocked. */
	u64 since_us;
	/* The `hash` of the sample with its stack; 0 if none has been sent. */
	u64 key;
	/* 0 if it was not seen. */
	u64 began_us;
	/* Time that has passed, and whose stack is still to be walked. */
	u64 owed_us;
	u32 was_short, put_off;
};
ASSERT_SIZE(wait, 40);

#define WAIT_BUCKETS (1 << 12)
#define WAITS_PER_BUCKET 16

struct wait_bucket {
	/* The address of the thread that has each place until it exits, or 0. */
	u64 tasks[WAITS_PER_BUCKET];
	struct wait waits[WAITS_PER_BUCKET];
};
ASSERT_SIZE(wait_bucket, 768);

#define RECORD_WAITED 16

/* Time for a stack that has no counter. */
struct waited {
	u32 kind;
	u32 cpu;
	u64 key;
	u64 weight_us;
};
ASSERT_SIZE(waited, 24);

/* What the task iterator writes. */
struct sleeper {
	u32 bucket, place;
	u64 registers[21];
	u64 stack_start, stack_end, thread_pointer;
	struct sample sample;
	u64 frames[MAX_KERNEL_FRAMES];
};
ASSERT_OFFSET(sleeper, sample, 200);

/* Values of rule.kind. src/unwind/x86_64.rs gives their equations. */
#define RULE_UNKNOWN 0
#define RULE_STOP 1
#define RULE_ROOT 2
#define RULE_SIGNAL 3
#define RULE_GENERATED 4
#define RULE_SP 5
#define RULE_BP 6
#define RULE_AT_SP 7
#define RULE_AT_BP 8
/* Never in the table: the answer for an address outside executable memory. */
#define RULE_UNMAPPED 9
/* cfa_offset is the size of the frame, and cfa_plus one of the following. */
#define RULE_GO 10
/* No rules, but what is known of a return address: ReturnSite in src/unwind/calls.rs. */
#define SITE_PLANTED 11
#define SITE_ENTERS_GENERATED 12

/* Passage in src/unwind/go/passage.rs. */
#define GO_INJECTED 0
#define GO_FRAME_POINTER 1
#define GO_EXECUTE 2
#define GO_MCALL 3
#define GO_SYSTEM_STACK 4
#define GO_MORE_STACK 5
#define GO_CALLBACK 6
#define GO_CGO_CALL_16 7
#define GO_CGO_CALL_64 8

/* Values of rule.bp_offset that are no offsets from the CFA. */
#define BP_UNCHANGED (-32768)
#define BP_AT_BP (-32767)

struct rule {
	u8 kind;
	u8 cfa_plus;
	s16 bp_offset;
	int cfa_offset;
};
ASSERT_SIZE(rule, 8);

/* Values of mapping.file that are no files. */
#define FILE_GENERATED 0
#define FILE_UNREADABLE 1

struct mapping {
	u64 start, end;
	/* In the file, of `start`. */
	u64 offset;
	u64 file;
};
ASSERT_SIZE(mapping, 32);

/* A key of 0 marks a free entry. Keys and their values:
 *   a generation                      its mappings, as first | count << 32
 *   KEY_CHUNK | file << 40 | chunk    its rows, likewise
 *   KEY_POINT | file << 40 | offset   the rule at one address that no row knows
 *   KEY_SITE | file << 40 | offset    what is known of the return address after it
 *   KEY_SKIP | generation             pages not worth copying, as first << 20 | count
 *   KEY_GO_TLS | generation           how far below the fs base Go keeps the running g */
struct entry {
	u64 key, value;
};
#define KEY_CHUNK (1ULL << 62)
#define KEY_POINT (1ULL << 63)
#define KEY_SITE (KEY_POINT | 1ULL << 61)
#define KEY_SKIP (KEY_CHUNK | KEY_POINT)
#define KEY_GO_TLS (KEY_SKIP | 1ULL << 61)
#define SKIP_LENGTH_BITS 20
#define FILE_SHIFT 40
#define CHUNK_BITS 16

#define DIRECTORY_BITS 15
#define DIRECTORY_PROBES 16
#define DIRECTORY_HASH 0x9e3779b97f4a7c15ULL
#define MAX_MAPPINGS (1 << 14)
#define MAX_RULES (1 << 12)
#define MAX_ROWS (1 << 19)

/* What BPF needs to walk alone. Only user space writes it, and only by adding, until it is full
 * and is written anew. */
struct unwind_table {
	struct entry directory[1 << DIRECTORY_BITS];
	struct mapping mappings[MAX_MAPPINGS];
	struct rule rules[MAX_RULES];
	/* The position in the chunk << 16 | the index of the rule. */
	u32 rows[MAX_ROWS];
};
ASSERT_SIZE(unwind_table, 3178496);
ASSERT_OFFSET(unwind_table, rows, 1081344);

#endif
