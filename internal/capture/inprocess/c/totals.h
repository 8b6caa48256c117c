// The steps that keep totals, in the table that lower/rows.go describes. The program
// can write over that, so each offset from it is checked.
#pragma once

#include "state.h"

INLINE u64 fold(u64 hash, u64 x)
{
	hash = (hash ^ x) * FOLD_MULTIPLIER;
	hash = (hash ^ hash >> 32) * FOLD_MULTIPLIER;
	return hash ^ hash >> 32;
}

// Returns the same number for all that have the same sign and first bits.
INLINE u64 bucket_of(u64 x, u32 bits, bool is_signed)
{
	u64 sign = is_signed ? (long)x >> 63 : 0, size = (x ^ sign) - sign;
	return (size | -1ul >> __builtin_clzl(size | 1) >> bits) ^ sign;
}

static u64 fold_text(u64 hash, const u8 *text, u32 size)
{
	for (u32 at = 0; at < size; at += 8)
		hash = fold(hash, *(const unaligned *)(text + at) << (size - at < 8 ? 64 - 8 * (size - at) : 0));
	return fold(hash, size);
}

INLINE u64 *total_at(u64 offset) { return (u64 *)(shared.totals + offset); }

INLINE u32 *slot_of(u64 key) { return (u32 *)total_at(TOTALS_INDEX) + key % INDEX_SLOTS; }

static RARE u64 add_row(u64 key, u64 parent, u32 size, bool spare)
{
	u64 *used = total_at(spare ? TOTALS_SPARE_USED : TOTALS_KEYS_USED), start = spare ? TOTALS_SPARE : TOTALS_KEYS;
	u64 room = (spare ? TOTALS_END : TOTALS_SPARE) - start, own = 0;
	for (u32 i = 0; i < INDEX_PROBES; i++) {
		u32 *slot = slot_of(key + i);
		if (!load(*slot)) {
			u64 at = 0;
			if (!own && (load(*used) >= room || (at = increase(*used, size) - size) >= room))
				return 0;
			own = own ? own : (start + at) & -ROW_UNIT;
			*total_at(own + ROW_KEY) = key, *total_at(own + ROW_PARENT) = parent;
			if (exchange(*slot, 0, own))
				return own;
		}
		u32 row = load(*slot) & -ROW_UNIT;
		if (row < TOTALS_END && *total_at(row + ROW_KEY) == key)
			return row;
	}
	return 0;
}

// Returns 0 if there is no room.
INLINE u64 row_of(u64 key, u64 parent, u32 size, bool spare)
{
	u32 row = load(*slot_of(key)) & -ROW_UNIT;
	return likely(row && row < TOTALS_END && *total_at(row + ROW_KEY) == key) ? row : add_row(key, parent, size, spare);
}

INLINE void add_wide(u64 *sum, u64 x, bool is_signed)
{
	u64 high = (is_signed ? (long)x >> 63 : 0) + (increase(sum[0], x) < x);
	if (high)
		increase(sum[1], high);
}

INLINE void raise_to(u64 *most, u64 x)
{
	for (u64 old; (old = load(*most)) < x && !exchange(*most, old, x);)
		;
}

// A ledger is the time of a state that no program has.
INLINE struct key ledger_key(u64 hash) { return (struct key){ 1, hash, 0 }; }

// Returns false if there is no room.
static bool open_ledger(u64 hash, u64 *mark)
{
	struct state *s = find_state(ledger_key(hash));
	if (s)
		return *mark = s->time << 1, true;
	if ((s = add_state(ledger_key(hash))))
		s->time = 0, *mark = 1;
	return s;
}

static u64 close_ledger(u64 hash, u64 mark, u64 duration, bool timed)
{
	struct state *s = find_state(ledger_key(hash));
	if (!s)
		return duration;
	u64 inside = s->time - (mark >> 1);
	if (timed)
		s->time = (mark >> 1) + duration;
	if (mark & 1)
		remove_state(s);
	return duration - min(inside, duration);
}
