// The open calls of probes. Any thread may end a call, so there is one hash table.
// A bucket has a byte for each of its 8 entries: 0 if that is free, else part of the hash.
#pragma once

#include "runtime.h"

struct key { u64 source, task, frame; };

#define ONES 0x0101010101010101ul

enum { SPREAD_BITS = 6 };

// Frames that are close get buckets that are close, which keeps the pages in use few.
// A goroutine's frames are negative, and its sources stay close too, for remove_unwound.
INLINE u64 hash_of(struct key k)
{
	const u64 mix = 0x9e3779b97f4a7c15, task = k.task * 0x2545f4914f6cdd1d;
	if ((long)k.frame < 0)
		return (task * mix >> 40) + (k.frame >> 4) + (k.source * mix >> (64 - SPREAD_BITS));
	return ((k.source + task) * mix >> 40) + (k.frame >> 4) + (k.frame >> 20) * 0x9e5;
}
INLINE u8 print_of(u64 hash) { return hash >> 16 | 0x80; }
// Sets the top bit of each byte that is zero, and maybe of some above the first.
INLINE u64 zero_bytes(u64 word) { return (word - ONES) & ~word & ONES << 7; }

INLINE struct state *find_state(struct key k)
{
	u64 hash = hash_of(k), bucket = hash % BUCKETS;
	for (u64 matches = zero_bytes(load(wiped.buckets[bucket]) ^ print_of(hash) * ONES); matches; matches &= matches - 1) {
		struct state *s = &wiped.states[__builtin_ctzl(matches) / 8][bucket];
		if (load(s->source) == k.source && s->frame == k.frame && s->task == k.task)
			return s;
	}
	return NULL;
}

INLINE struct state *add_state(struct key k)
{
	struct state *s = find_state(k);
	u64 hash = hash_of(k), bucket = hash % BUCKETS;
	for (u64 old, free; !s && (free = zero_bytes(old = load(wiped.buckets[bucket])));) {
		u32 entry = __builtin_ctzl(free) / 8;
		if (exchange(wiped.buckets[bucket], old, old | (u64)print_of(hash) << 8 * entry)) {
			s = &wiped.states[entry][bucket];
			s->task = k.task, s->frame = k.frame;
			store(s->source, k.source);
		}
	}
	return s;
}

INLINE void remove_state(struct state *s)
{
	u64 index = s - &wiped.states[0][0];
	s->source = 0;
	store(((u8 *)&wiped.buckets[index % BUCKETS])[index / BUCKETS], 0);
}

// Removes the calls of a goroutine from one frame up to the key's. No later call would
// take their places, since a goroutine's ID is never used again.
static RARE void remove_unwound(struct key k, u64 deepest)
{
	if ((long)deepest > (long)k.frame || (long)k.frame >= 0)
		return;
	u64 first = hash_of((struct key){ 0, k.task, deepest }), count = min((k.frame - deepest) / 16 + 2 + (1 << SPREAD_BITS), BUCKETS);
	for (u64 i = 0; i < count; i++) {
		u64 bucket = (first + i) % BUCKETS;
		for (u64 taken = load(wiped.buckets[bucket]) & ONES << 7; taken; taken &= taken - 1) {
			struct state *s = &wiped.states[__builtin_ctzl(taken) / 8][bucket];
			u64 source = load(s->source); // The rest of an entry that another thread is filling is stale.
			if (source && load(s->task) == k.task && (long)s->frame <= (long)k.frame)
				remove_state(s);
		}
	}
}

// An entry has room for two saved values. Further ones go under keys of their own.
INLINE struct key part_of(struct key k, u32 value) { return (struct key){ k.source + ((u64)value << 48), k.task, k.frame }; }
