#include <complex.h>
#include <sys/sdt.h>
#define KEEP __attribute__((noinline))

typedef float four __attribute__((vector_size(16)));
struct point { float x, y, z; };
struct mixed { long id; double weight; };
volatile double sink, one = 1;

KEEP void use(double x) { sink = x; }
KEEP double blend(double ratio, int count, float bias) { return ratio * count + bias; }
KEEP float ninth(float a, float b, float c, float d, float e, float f, float g, float h, float i) { return a + b + c + d + e + f + g + h + i; }
KEEP struct point flip(struct point p, struct mixed m) { return (struct point){p.z, p.y + m.id, p.x + m.weight}; }
KEEP four twice(four v) { return v + v; }
KEEP double complex turn(double complex z) { return __builtin_complex(-cimag(z), creal(z)); }

KEEP void local(double x)
{
	double square = x * x;
	DTRACE_PROBE1(floats, square, square);
	use(square); // local
	use(0);
}

int main(void)
{
	use(blend(2.5 * one, 4 * one, 0.25 * one));
	use(blend(-one, 3 * one, one));
	use(ninth(one, 2 * one, 3 * one, 4 * one, 5 * one, 6 * one, 7 * one, 8 * one, 9 * one));
	struct point p = flip((struct point){one, 2 * one, 3 * one}, (struct mixed){7 * one, one / 2});
	use(p.x + p.y + p.z);
	four v = twice((four){one, 2 * one, 3 * one, 4 * one});
	use(v[0] + v[1] + v[2] + v[3]);
	double complex z = turn(__builtin_complex(1 * one, 2 * one));
	use(creal(z) + cimag(z));
	local(1.5 * one);
}
