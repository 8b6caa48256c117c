// Threads with classes, templates and exceptions.
#include <pthread.h>

namespace shop {
volatile long sink;

struct Guard {
	Guard() { sink = sink + 1; }
	~Guard() { sink = sink - 1; }
};

struct Item {
	virtual long price(long n) const { return n; }
};

struct Scarce : Item {
	long price(long n) const override
	{
		Guard guard;
		if (n % 3 == 0)
			throw n;
		return 2 * n;
	}
};

template <typename T> T total(const Item &item, T n) { return n ? total(item, T(n - 1)) + item.price(n) : 0; }

long order(const Item &item, long n)
{
	try {
		return total(item, n) + total(item, int(n));
	} catch (long) {
		return Item().price(n);
	}
}

void *serve(void *number)
{
	for (long i = 0; i < 30 + (long)number; i++)
		sink = order(Scarce(), i % 5);
	return nullptr;
}
}

int main()
{
	pthread_t threads[3];
	for (long i = 0; i < 3; i++)
		pthread_create(&threads[i], nullptr, shop::serve, (void *)i);
	for (long i = 0; i < 3; i++)
		pthread_join(threads[i], nullptr);
}
