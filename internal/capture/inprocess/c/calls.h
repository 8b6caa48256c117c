// A thread's open calls and their stream, for --calls.
//
// A hook prepares its change where no one looks, and commits it with one swap of
// the state. If a signal handler has come between, that fails and it starts again.
#pragma once

#include "runtime.h"

#define DEPTH_MASK ((1ul << 19) - 1)
#define TURN_MASK (0xfffffffful & ~DEPTH_MASK)

INLINE u32 depth_of(u64 state) { return state & DEPTH_MASK; }
INLINE u32 count_of(u64 state) { return state >> 32; }
INLINE u64 turned(u64 state) { return (state & ~TURN_MASK) | ((state + DEPTH_MASK + 1) & TURN_MASK); }

#pragma GCC visibility push(hidden)

// Returns false if the thread's calls cannot be recorded.
bool begin_calls(struct thread *t);
// Moves the stop ahead, or else leaves the stream losing.
void make_room(struct thread *t);
bool grow_frames(struct calls *c);
// Reports whether the calls of an instrumented function are recorded.
bool judge(u64 function);

#pragma GCC visibility pop

INLINE u64 *verdict_of(u64 function) { return &kept.verdicts[(function >> 4 ^ function >> 16) % length_of(kept.verdicts)]; }
