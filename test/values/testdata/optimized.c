// Variables whose description the optimizer leaves behind.
#define KEPT __attribute__((noinline))
volatile int zero;
int table[400];
KEPT void use(int n) { zero = n & zero; }

KEPT void fill(int n)
{
	for (int i = 0; i < n; i++)
		table[i] = i * 3; // vectorized
}

static inline __attribute__((always_inline)) void bump(int n)
{
	n += 5;
	use(n);
}

struct pair { long wanted, ignored; };
KEPT long first(const struct pair *p) { return p->wanted; }

KEPT long pass(void)
{
	struct pair p = {zero + 7, zero + 8};
	return first(&p) + 1;
}

KEPT int count(int n, const int step)
{
	int sum = 0;
	do {
		use(sum); // turn
		sum += step;
	} while (sum < n);
	return sum;
}

int main(void)
{
	fill(zero + 16);
	bump(1);
	use(pass());
	use(count(zero + 4, zero + 2));
}
