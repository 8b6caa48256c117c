#include <chrono>
#include <list>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>

using namespace std::chrono;

void times(milliseconds whole, duration<double> real, hours long_one) {}
void moments(system_clock::time_point now, steady_clock::time_point up, std::tuple<int, std::string> &t) {}
void shop(std::map<std::string, int> &stock, std::set<int> &ids, std::variant<int, std::string> &v) {}
void large(std::map<int, int> &tree, std::unordered_map<int, int> &table, std::list<int> &list) {}
void corrupt(std::list<int> &list) {}

int main()
{
	times(1500ms, 0.25s, 2h);
	std::tuple<int, std::string> t{1, "one"};
	moments(system_clock::time_point(1700000000250ms), steady_clock::time_point(90s), t);
	std::map<std::string, int> stock{{"pear", 2}, {"apple", 1}};
	std::set<int> ids{5, 4};
	std::variant<int, std::string> v = "text";
	shop(stock, ids, v);

	std::map<int, int> tree;
	std::unordered_map<int, int> table;
	std::list<int> list;
	for (int i = 0; i < 30000; i++)
		tree[i] = table[i] = -i, list.push_back(i);
	large(tree, table, list);

	// Both links of the second node become a pointer to itself, and then a wild one.
	auto &broken = *new std::list<int>{1, 2, 3, 4};
	auto links = reinterpret_cast<void **>(&*++broken.begin()) - 2;
	for (void *to : {(void *)links, (void *)0x10000})
		links[0] = links[1] = to, corrupt(broken);
}
