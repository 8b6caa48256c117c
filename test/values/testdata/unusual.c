// Layouts and conventions that only gcc has.
#define _GNU_SOURCE
#include <stdint.h>
#include <netinet/in.h>
#include <uchar.h>
#include <wchar.h>
#define KEPT __attribute__((noipa))
volatile long sink;

struct __attribute__((scalar_storage_order("big-endian"))) header {
	uint16_t port;
	int32_t offset;
	unsigned flags : 3;
};
KEPT void receive(const struct header *h) { sink = h->port; }

struct extent { long start, length; };
KEPT __attribute__((ms_abi)) struct extent grow(long start) { return (struct extent){start - 1, start + 2}; }
KEPT struct extent usual(long start) { return (struct extent){start - 1, start + 2}; }

KEPT void transparent(__CONST_SOCKADDR_ARG to, int n) { sink = (long)to.__sockaddr__ + n; }

struct label { wchar_t text[6]; };
KEPT void wide(const wchar_t *path, const char16_t *title, struct label *l) { sink = *path + *title + *l->text; }

int main(void)
{
	struct header a = {8080, -2, 5}, b = {53, 70000, 1};
	receive(&a);
	receive(&b);
	sink = grow(100).start + usual(100).start;
	transparent(&(struct sockaddr_in){AF_INET, 0x5000, {0x100007f}}, 7);
	wide(L"naïve", u"clef 𝄞", &(struct label){L"tag"});
}
