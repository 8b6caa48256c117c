#include <cstddef>
#include <memory_resource>
#include <ostream>
#include <string>
#include <tuple>
#include <vector>
#define KEPT __attribute__((noinline))
const void *volatile kept;

struct Part { int id; };
struct Left : Part {};
struct Right : Part {};
struct Both : Left, Right {};
KEPT void repeated(const Both &b) { kept = &b; }

KEPT void tuples(const std::tuple<int, long, unsigned> &t) { kept = &t; }

struct Counted : std::pmr::memory_resource {
	int calls = 9;
	void *do_allocate(size_t n, size_t) override { return new char[n]; }
	void do_deallocate(void *, size_t, size_t) override {}
	bool do_is_equal(const memory_resource &) const noexcept override { return false; }
};
KEPT void derived(const Counted &c) { kept = &c; }

KEPT void texts(const std::string &s, const std::pmr::string &p, const std::wstring &w, const std::vector<int> &i, const std::vector<short> &h)
{
	kept = &s, kept = &p, kept = &w, kept = &i, kept = &h;
}

struct Slot { std::nullptr_t owner; long index; };
KEPT Slot vacant(long index) { return {nullptr, index + 1}; }

int main(int argc, char **)
{
	repeated({{{1}}, {{2}}});
	tuples({7, -8, 9});
	derived(Counted());
	texts("plain", "with an allocator of its own", L"wide", {1, 2}, {3, 4});
	const auto &[first, second] = std::pair<int, long>(argc, 50);
	kept = &first, kept = &second; // bound
	return vacant(argc).index - 2;
}
