/* Has the kernel name one of its addresses. User space runs it by hand; it is attached to nothing.
 */
#include "core/kernel.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

/* Room for the longest symbol, an offset, a size and a module. */
struct name {
	char text[640];
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct name);
} name SECTION(".maps");

static const char format[] = "%pS";

/* Gives the length with the final zero, or an error. */
SECTION("raw_tracepoint/none") int name_address(const u64 *arguments)
{
	struct name *answer = array_entry(&name, 0);
	u64 address = arguments[0];

	if (!answer)
		return 0;
	return (int)bpf_snprintf(answer->text, sizeof(answer->text), format, &address, 8);
}
