#include <deque>
#include <iostream>
#include <list>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <variant>

using std::string;

struct Named { string name; };
struct alignas(32) Wide { int n; };
struct __attribute__((packed)) Packed { int a, b; };
struct Empty {};

string json(long n) { return std::to_string(n); }
string json(const string &s) { return '"' + s + '"'; }
string json(const Named &v) { return "{\"name\":" + json(v.name) + "}"; }
string json(const Wide &v) { return "{\"n\":" + json(v.n) + "}"; }
string json(const Packed &v) { return "{\"a\":" + json(v.a) + ",\"b\":" + json(v.b) + "}"; }
template <class K, class V> string json(const std::pair<K, V> &entry);

template <class C, class = typename C::iterator> string json(const C &c, const char *part = "items")
{
	string all;
	for (auto &item : c)
		all += (all.empty() ? "" : ",") + json(item);
	return "{\"len\":" + json(c.size()) + ",\"" + part + "\":[" + all + "]}";
}

template <class K, class V> string json(const std::pair<K, V> &entry)
{
	return "{\"key\":" + json(entry.first) + ",\"value\":" + json(entry.second) + "}";
}

template <class C> void list(const C &c, string want) { std::cout << "{\"c\":" << want << "}\n"; }

template <class C, class K> void find(const C &c, const K &key, string want)
{
	std::cout << "{\"at\":" << want << ",\"n\":" << c.size() << "}\n";
}

unsigned next()
{
	static unsigned long state = 1;
	return (state = state * 6364136223846793005 + 1442695040888963407) >> 33;
}

void make(int &v, int n) { v = n - 20; }
void make(short &v, int n) { v = n - 20; }
void make(unsigned char &v, int n) { v = n; }
void make(long &v, int n) { v = (n - 20) * 1000000007L; }
void make(string &v, int n) { v = string(n % 3 * 11, 'k') + std::to_string(n); }
void make(Named &v, int n) { make(v.name, n); }
void make(Wide &v, int n) { v.n = n; }
void make(Packed &v, int n) { v = {n, -n}; }
void make(std::list<int> &v, int n) { v.assign(n % 3, n); }
template <class T> T made(int n) { T v; return make(v, n), v; }

const int sizes[] = {0, 1, 2, 9, 70, 300};

template <class C> void maps()
{
	using K = typename C::key_type;
	for (int size : sizes) {
		C c;
		for (int i = 0; i < size; i++)
			c.insert({made<K>(next() % (2 * size)), made<typename C::mapped_type>(i)});
		for (int i = 0; i < size / 3; i++)
			c.erase(made<K>(next() % (2 * size)));
		list(c, json(c, "entries"));
		for (int i = 0; i < 6; i++) {
			K key = made<K>(next() % (2 * size + 1));
			auto range = c.equal_range(key);
			find(c, key, range.first == range.second ? "null" : json(range.first->second));
		}
	}
}

template <class C> void sets()
{
	using K = typename C::key_type;
	for (int size : sizes) {
		C c;
		for (int i = 0; i < size; i++)
			c.insert(made<K>(next() % (2 * size)));
		list(c, json(c));
		K key = made<K>(next() % (2 * size + 1));
		find(c, key, c.count(key) ? json(key) : "null");
	}
}

template <class C> void sequences()
{
	for (int size : sizes) {
		C c;
		for (int i = 0; i < 2 * size; i++)
			next() % 2 ? c.push_back(made<typename C::value_type>(i)) : c.push_front(made<typename C::value_type>(i));
		for (int i = 0; i < size; i++)
			c.pop_front();
		list(c, json(c));
		for (int i : {0, size / 2, size - 1, size})
			find(c, i, 0 <= i && i < size ? json(*std::next(c.begin(), i)) : "null");
	}
}

int main()
{
	maps<std::map<int, string>>();
	maps<std::map<string, int>>();
	maps<std::map<short, Named>>();
	maps<std::map<long, Wide, std::greater<long>>>();
	maps<std::multimap<int, int>>();
	maps<std::unordered_map<int, Wide>>();
	maps<std::unordered_map<long, std::list<int>>>();
	maps<std::unordered_map<string, Packed>>();
	maps<std::unordered_multimap<short, int>>();
	sets<std::set<unsigned char>>();
	sets<std::multiset<string>>();
	sets<std::unordered_set<string>>();
	sets<std::unordered_multiset<int>>();
	sequences<std::list<Named>>();
	sequences<std::list<Wide>>();
	sequences<std::deque<int>>();
	sequences<std::deque<string>>();

	list(std::tuple<int, string, Empty, std::tuple<short, long>>{1, "two", {}, {3, 4}}, R"([1,"two",{},[3,4]])");
	list(std::pair<int, string>{1, "two"}, R"({"first":1,"second":"two"})");
	std::variant<int, string, Wide> v = 7;
	list(v, "7");
	list(v = "text", R"("text")");
	list(v = Wide{9}, R"({"n":9})");
}
