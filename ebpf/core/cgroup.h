/* Tells whether a task is in the wanted cgroup, or below it. */
#ifndef CGROUP_H
#define CGROUP_H

#include "core/maps.h"

/* A task has one link for each hierarchy: 14 controllers at most, and some named ones. */
#define MAX_HIERARCHIES 64
/* Kubernetes inside Docker nests about a dozen deep. */
#define MAX_CGROUP_DEPTH 128

/* The task's cgroup in the wanted v1 hierarchy. A task that is being moved may be missed. */
GLOBAL u64 v1_cgroup(u64 set_address)
{
	struct css_set *set = (struct css_set *)set_address;
	struct list_head *head = &set->cgrp_links;
	struct list_head *node = READ(head->next);

	for (u32 i = 0; i < MAX_HIERARCHIES && node != head; i++) {
		struct cgrp_cset_link *link = NULL;
		struct cgroup *cgroup;
		struct cgroup_root *root;

		link = (void *)((char *)node - __builtin_preserve_field_info(link->cgrp_link, 0));
		cgroup = READ(link->cgrp);
		root = READ(cgroup->root);
		if ((u32)READ(root->hierarchy_id) == settings.cgroup_hierarchy)
			return (u64)cgroup;
		node = READ(node->next);
	}
	return 0;
}

GLOBAL int descends_from_wanted(u64 cgroup_address)
{
	struct cgroup *cgroup = (struct cgroup *)cgroup_address;

	for (u32 i = 0; i < MAX_CGROUP_DEPTH && cgroup; i++) {
		struct kernfs_node *directory = READ(cgroup->kn);
		struct cgroup_subsys_state *parent = READ(cgroup->self.parent);

		if (READ(directory->id) == settings.cgroup_id)
			return 1;
		if (!parent)
			break;
		cgroup = READ(parent->cgroup);
	}
	return 0;
}

INLINE int is_in_wanted_cgroup(struct task_struct *task)
{
	struct css_set *set = READ(task->cgroups);

	if (settings.cgroup_hierarchy == 0)
		return descends_from_wanted((u64)READ(set->dfl_cgrp));
	return descends_from_wanted(v1_cgroup((u64)set));
}

#endif
