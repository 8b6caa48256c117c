#include <stdlib.h>

void work(int n, const char *name) {}
void rare(void) {}

int main(int argc, char **argv) {
	rare();
	for (int i = 0; i < atoi(argv[1]); i++) work(i - 500, i % 3 ? "other" : "a multiple of three");
	rare();
	return 0;
}
