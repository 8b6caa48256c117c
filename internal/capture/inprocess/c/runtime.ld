/* The runtime is one run of bytes that can be mapped anywhere, and has no writable data. */
SECTIONS {
	. = 0;
	.text : { *(.text.first) *(.text*) *(.rodata*) }
	.writable : { data_start = .; *(.data*) *(.bss*) data_end = .; }
	/DISCARD/ : { *(.comment) *(.note*) *(.eh_frame*) }
}
ASSERT(data_end == data_start, "the runtime has data of its own")
ASSERT(SIZEOF(.text) <= settings, "the runtime is too large")
