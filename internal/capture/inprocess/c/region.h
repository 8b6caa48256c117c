// The start of the runtime's code, for amd64.S and arm64.S.
#include "machine.h"

#include "layout.h"

.macro public name
	.globl \name
	.hidden \name
.endm

.macro part name, offset
	public \name
	.set \name, region + \offset
.endm

	.section .text.first, "ax"
	public region
region:
	.irp language, c, go
	.irp hook, probe, enter, exit, instrumented_enter, instrumented_exit, syscall, syscall, syscall
	.long \language\()_\hook - region
	.endr
	.endr
	.long stub - region, stub_end - region

	part settings, SETTINGS_AT
	part tables, TABLES_AT
	part kept, KEPT_AT
	part go_stacks, (WIPED_AT - (GO_STACKS << GO_STACK_BITS))
	part wiped, WIPED_AT
	part shared, SHARED_AT
