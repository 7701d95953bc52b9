/* The sampler's object with every event source. It takes longer to load, and so is a file apart. */
#include "events/faults.h"
#include "events/trace.h"
#include "events/wall.h"
#include "sampler.bpf.c" // NOLINT(bugprone-suspicious-include)
