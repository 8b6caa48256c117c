// The program's limits on its memory. The runtime's region counts against them, so
// the kernel gets larger ones than the program sets, and the program reads back its own.
#include "runtime.h"

enum { RLIMIT_DATA = 2, RLIMIT_AS = 9, SOFT = 0, HARD = 1, TRAMPOLINES = 1 << 20 };

static u64 allowance(u32 resource) { return resource == RLIMIT_AS ? REGION_SIZE + TRAMPOLINES : SHARED_AT - KEPT_AT; }

// What the command has inherited from sonde has no allowance in it.
static bool is_adjusted(u32 resource, u64 limit)
{
	const u64 *inherited = settings.limits[resource == RLIMIT_AS];
	return limit < 1ul << 62 && limit != inherited[SOFT] && limit != inherited[HARD];
}

bool is_memory_limit(u32 resource) { return resource == RLIMIT_AS || resource == RLIMIT_DATA; }

// A limit that the kernel would have accepted stays acceptable.
bool raise_limits(u32 resource, u64 from, u64 into[2])
{
	u64 current[2];
	if (!kernel_copy(current_thread(), into, from, sizeof current) || into[SOFT] > into[HARD] || sys(prlimit64, 0, resource, 0, current))
		return false;
	for (int i = SOFT; i <= HARD; i++)
		into[i] += is_adjusted(resource, into[i]) ? allowance(resource) : 0;
	if (into[HARD] > current[HARD] && into[HARD] - allowance(resource) <= current[HARD] && !is_adjusted(resource, current[HARD]))
		into[HARD] = current[HARD];
	into[SOFT] = min(into[SOFT], into[HARD]);
	return true;
}

void lower_limits(u32 resource, unaligned *limits)
{
	for (int i = SOFT; i <= HARD; i++)
		limits[i] -= is_adjusted(resource, limits[i]) && limits[i] >= allowance(resource) ? allowance(resource) : 0;
}
