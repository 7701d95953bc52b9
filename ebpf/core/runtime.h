/* The one header that a runtime includes. Its own header, runtimes/NAME.h, ends with one of these:
 *
 * WALKER(NAME), if its frames are on the machine stack. It defines:
 *   int NAME_step(struct draft *)                leaves the cursor's frame, whose rule is in the
 *                                                draft; gives GO_ON, a cut, or NOT_OWN
 *   int NAME_find_stacks(struct draft *)         before a hand-over: fills walker_state, and gives
 *                                                whether the thread has stacks besides its own
 *   int NAME_copy_stacks(struct draft *, u64 sp) if so, calls copy_stack for each
 *
 * In BPF, WALKER_WITH_LABELS(NAME, function) also calls a function that uses core/labels.h.
 *
 * LISTER(NAME), if its frames are in a list on the heap. It defines:
 *   int NAME_find_thread(struct draft *)         fills lister_state; gives whether there are frames
 *   int NAME_step(struct draft *)                adds one call, and perhaps ends a run; gives
 * GO_ON, 0 at the root, or LIST_BROKEN
 *
 * The same code is compiled for BPF and for the host, so it may use only what these headers offer.
 * All runtimes are in one translation unit, so each starts its names with NAME. */
#ifndef RUNTIME_H
#define RUNTIME_H

#include "core/lister.h"
#include "core/walk.h"

#ifdef __bpf__
#include "core/stages.h"
#else
#include "core/host.h"
#endif

#endif
