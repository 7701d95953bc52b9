/* What WALKER and LISTER define when a runtime's header is compiled for the host. */
#ifndef HOST_H
#define HOST_H

#include "core/draft.h"

/* A walker has the first four functions, and a lister the last. */
struct host_stage {
	const char *name;
	int (*walk)(struct draft *draft);
	int (*step)(struct draft *draft);
	int (*find_stacks)(struct draft *draft);
	int (*copy_stacks)(struct draft *draft, u64 sp);
	int (*list)(struct draft *draft, u64 seed);
};

static int copy_stack(struct draft *draft, u64 sp, u64 end);

#define WALKER(id)                                                                     \
	DEFINE_WALK(id)                                                                \
	static const struct host_stage id##_stage = { .name = #id,                     \
						      .walk = id##_walk,               \
						      .step = id##_step,               \
						      .find_stacks = id##_find_stacks, \
						      .copy_stacks = id##_copy_stacks };

#define LISTER(id)      \
	DEFINE_LIST(id) \
	static const struct host_stage id##_stage = { .name = #id, .list = id##_list };

#endif
