/* Sends a function's name ahead of the sample, for a runtime that frees its functions sooner than
 * user space can read them. src/runtime/sent_names.rs keeps what arrives.
 *
 * The runtime writes the name to draft->name.words, in a form of its own. The frame's mark is a
 * hash of those words and nothing else, so a name that was sent once serves every process. */
#ifndef SENT_NAME_H
#define SENT_NAME_H

#include "core/runtime.h"

struct name_hashing {
	struct draft *draft;
	u64 hash;
};

static long hash_name_word(u32 index, struct name_hashing *hashing)
{
	hashing->hash = mix(hashing->hash, hashing->draft->name.words[index % SENT_NAME_WORDS]);
	return LOOP_GO_ON;
}

#ifdef __bpf__
/* Gives 0 if there is no room. */
INLINE int output_name(struct draft *draft, u64 tgid, u64 word_count)
{
	u64 len_bytes = __builtin_offsetof(struct sent_name, words) + word_count * 8;

	draft->name.header = header_beside(&draft->sample, RECORD_NAME);
	draft->name.tgid = tgid;
	OPAQUE(len_bytes);
	return len_bytes <= sizeof(draft->name) &&
	       !bpf_ringbuf_output(&ring, &draft->name, len_bytes, BPF_RB_NO_WAKEUP);
}

/* If there is no room, user space is woken to read the name from the process. */
INLINE void send_name_once(struct draft *draft, u64 word_count)
{
	u64 *sent = &draft->lister_cache[draft->name.mark % LISTER_CACHE_WORDS];

	if (*sent == draft->name.mark)
		return;
	if (output_name(draft, 0, word_count))
		*sent = draft->name.mark;
	else
		draft->is_urgent = 1;
}

/* Sends the name in the draft as a spare, for a function that has a mark of its own and is read
 * from the process. User space takes the spare if the function or the process has gone by then.
 * Such a mark has no secret, so the name holds for this process alone. */
INLINE void send_spare_name(struct draft *draft, u64 mark, u64 word_count)
{
	draft->name.mark = mark;
	/* Spares must not take the room of samples. */
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < settings.ring_bytes / 4 * 3)
		output_name(draft, draft->sample.tgid, word_count);
}
#else
/* The host lists threads that stand still, so their names can be read from the process. */
INLINE void send_name_once(UNUSED struct draft *draft, UNUSED u64 word_count)
{
}

INLINE void send_spare_name(UNUSED struct draft *draft, UNUSED u64 mark, UNUSED u64 word_count)
{
}
#endif

/* Gives the mark of the name in the draft, and sends the name unless this CPU has lately done so.
 * `seed` must be secret, or one process could choose the names of another's functions. */
GLOBAL u64 send_name(struct draft *draft, u64 seed, u64 word_count)
{
	struct name_hashing hashing = { draft, seed };

	if (!draft || word_count > SENT_NAME_WORDS)
		return 0;
	REPEAT(word_count, hash_name_word, &hashing);
	draft->name.mark = hashing.hash;
	send_name_once(draft, word_count);
	return hashing.hash;
}

/* Adds a call whose name was sent. Its identity is left out of what is shown, so a function that
 * comes back at another address is counted as before. */
INLINE void add_named_call(struct draft *draft, u64 identity, u64 mark, u32 position)
{
	add_runtime_frame(draft, (struct runtime_frame){ identity, mark, position, 0, FRAME_CALL,
							 draft->sample.lister });
	draft->shown = mix(mix(draft->shown, mark), position);
}

#endif
