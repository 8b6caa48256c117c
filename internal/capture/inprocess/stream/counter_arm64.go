package stream

// counterName is the kernel's name for the counter, as a clock source.
const counterName = "arch_sys_counter"

func readCounter() uint64
