#include <cstdio>
#include <string>

// Every return says its line first. A function that falls off its end is at its last statement.
#define SAY printf("{\"line\":%d}\n", __LINE__)

struct Guard { ~Guard() {} };
struct Big { long a, b, c; };

int exitSame(int n)
{
	if (n == 0)
		return SAY, -22;
	if (n == 1)
		return SAY, -22;
	for (int i = 0; i < 5; i++)
		if (n == i + 2 && i < 2)
			return SAY, i;
	return SAY, 0;
}

int exitOnly(int n)
{
	if (n & 1)
		printf("{\"line\":%d}\n", __LINE__ + 3);
	else
		printf("{\"line\":%d}\n", __LINE__ + 1);
	return 0;
}

struct Class {
	int exitMethod(int n) {
		if (n & 1)
			return SAY, 1;
		return SAY, 1;
	}
	int exitConstant(int n) {
		if (n & 1)
			printf("{\"line\":%d}\n", __LINE__ + 3);
		else
			printf("{\"line\":%d}\n", __LINE__ + 1);
		return 7;
	}
};

int exitScopes(int n)
{
	Guard outer;
	if (n < 3) {
		std::string inner = "text";
		if (n == 0)
			return SAY, 1;
		if (n == 1)
			return SAY, 1;
	}
	try {
		if (n == 4)
			throw n;
	} catch (int) {
		return SAY, 2;
	}
	return SAY, 0;
}

Big exitSwitch(int n)
{
	switch (n) {
	case 0: return SAY, Big{};
	case 1: return SAY, Big{1};
	case 2: return SAY, Big{2};
	case 3: return SAY, Big{3};
	case 4: return SAY, Big{4};
	}
	return SAY, Big{};
}

std::string exitString(int n)
{
	if (n & 1)
		return SAY, "odd";
	return SAY, std::string(n, 'x');
}

void exitVoid(int n)
{
	if (n & 1) {
		printf("{\"line\":%d}\n", __LINE__ + 1);
		return;
	}
	SAY;
}

int exitRecursive(int n)
{
	if (n == 0)
		return SAY, 0;
	if (exitRecursive(n - 1))
		return SAY, 0;
	return SAY, 1;
}

int main()
{
	for (int n = 0; n < 6; n++) {
		exitSame(n), exitOnly(n), Class().exitMethod(n), Class().exitConstant(n), exitScopes(n);
		exitSwitch(n), exitString(n), exitVoid(n), exitRecursive(n);
	}
}
