package stream

// counterName is the kernel's name for the counter, as a clock source.
const counterName = "tsc"

func readCounter() uint64
