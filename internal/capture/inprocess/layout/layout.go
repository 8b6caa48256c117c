// Package layout defines the memory that sonde shares with its runtime in a
// traced process. The C side's layout.h is generated from this file, so it holds
// only constants and plain structures.
package layout

// A process gets one region, with these parts. The first three are a file that
// only sonde can write. The next two are private, and a fork clears the second
// of them. The last is a file that all traced processes write.
const (
	CodeAt     = 0
	SettingsAt = 64 << 10
	TablesAt   = 128 << 10
	KeptAt     = 64 << 20
	WipedAt    = KeptAt + 24<<20
	SharedAt   = WipedAt + 36<<20
	RegionSize = SharedAt + 134<<20
)

// Header starts the runtime's code. Its fields are offsets in that.
type Header struct {
	// Hooks are the entries for trampolines, in the order of an area's header.
	Hooks [16]uint32
	// Stub is the code that is copied into a new program to map the runtime. A
	// Startup must follow it.
	Stub, StubEnd uint32
}

// Startup is what the stub needs to know.
type Startup struct {
	Entry uint64 // the program's first instruction
	Life  uint32
	// Nested says that the process is in another pid namespace than sonde.
	Nested uint32
	// Image and Shared are the paths of the two files. If they are empty, the stub
	// makes a socket pair, and expects their descriptors in it at once.
	Image, Shared [32]uint8
}

// GateClosed is FUTEX_OWNER_DIED.
const GateClosed = 0x40000000

// Settings are those of the whole recording.
type Settings struct {
	// Gate is a robust futex of sonde's, so the kernel closes it when sonde dies.
	Gate uint32
	// Depth is how many levels of calls are recorded.
	Depth uint32
	// A time is (ticks - Origin) * Rate / 2^32, which is near enough to nanoseconds.
	Origin, Rate uint64
	// Token is random, and shows that a process belongs to this recording.
	Token    uint64
	Counter  uint8 // ticks are those of the CPU's counter, not of CLOCK_MONOTONIC
	Calls    uint8
	Sites    uint8 // calls are recorded with their return addresses
	Children uint8
	Filter   uint8 // instrumented functions are looked up in Object.Verdicts
	// Omit has the safeguards that a test leaves out, to show that they are needed.
	Omit uint8
	// Under says that only what happens under a root is recorded.
	Under uint8
	// PageBits gives the size of the kernel's pages. The page map's own are always 4 KiB.
	PageBits uint8
	Unused   [24]uint8
	// Pulse changes as long as sonde runs.
	Pulse, Padding uint32
	// Limits are sonde's soft and hard RLIMIT_DATA, and then its RLIMIT_AS.
	Limits [2][2]uint64
}

// The bits of Settings.Omit.
const (
	OmitForgetting = 1 << iota // a page stays marked as readable when it is unmapped
	OmitFiles                  // pages of files are marked
)

// Site describes a probed instruction. A trampoline's cookie is its offset in the
// tables, where the successors of steps are offsets too. Loads and then Stores
// follow it.
type Site struct {
	First uint32 // the first step, or 0 if the site is switched off
	// Program is added to the source in a key, to keep the keys of programs apart.
	Program uint32
	// These are offsets in the scratch space, and its size.
	SavedAt, BodyAt, Scratch uint32
	Spent                    uint32 // an index into Shared.Spent
	Saved                    uint16 // how many values a call keeps for its exits
	Flags                    uint16
	// Loads counts pairs of 16-bit numbers: a word, and the offset of the cell that
	// gets it. Stores counts the 16-bit numbers of the words that a record has.
	Loads, Stores uint16
}

// The flags of a site.
const (
	SiteCalls    = 1 << iota // its records have the fields of calls
	SiteTime                 // a step reads the time
	SiteThread               // a step reads the thread's ID or pointer, or the room on its stack
	SiteVectors              // some word is part of a vector register
	SiteFlags                // some word is WordFlags
	SiteResolver             // it has no steps: an IFUNC's resolver returns here
)

// The words below WordFlags are the general registers, by their DWARF numbers.
const (
	WordFlags         = 33
	WordThreadPointer = 34
	WordVectors       = 64 // two words for each register
	Words             = WordVectors + 2*32
)

// The cookies at the exits of functions, for --calls.
const (
	ExitReturn  = iota
	ExitAway    // a jump to code whose return is not seen
	ExitHanding // a jump to the entry of a function that is recorded too
)

// The cookies of the hook for system calls, besides 0.
const (
	SyscallUnmapsStack = iota + 1 // the thread unmaps its own stack, and then exits
	SyscallWillExit               // there is no call here, but the thread is about to exit
	SyscallResumes                // nor here, but the handler of a moved instruction's fault has returned
)

// The sizes of things.
const (
	ChunkWords = 1024
	Chunks     = 8192
	Streams    = 8192
	Messages   = 4096
	MaxObjects = 4096
	MaxDepth   = 1<<19 - 2
	// Stretch is how many chunks sonde frees before it wakes those who wait.
	Stretch = 128
)

// Shared is a pool of chunks. A stream is a chain of them with one writer, in
// which the last word of a chunk is the number of the next. The runtime takes
// chunks, streams and messages by setting their bits.
type Shared struct {
	Control Control
	Message [Messages]Message
	Stream  [Streams]Stream
	Pool    [Chunks][ChunkWords]uint64
	Spent   [1 << 18]Spent
	// Totals is the table of package lower. Its pages exist only if it is used.
	Totals [64 << 20]uint8
}

// Spent estimates the hits of a site, and their time. Sites past the last have the first.
type Spent struct{ Hits, Time uint64 }

// Control is what all processes have in common.
type Control struct {
	// Gaps and Missed are the counters of package lower.
	Gaps, Missed uint32
	// Canary is set by sonde, and shows whether the memory has been wiped.
	Canary uint32
	// Impatient is set by a thread that has waited for room in vain, so that no
	// other does. Sonde clears it when it has caught up.
	Impatient uint32
	// Absent is the Pulse, plus one, at which a process has waited for sonde in vain.
	Absent uint32
	Unused [11]uint32

	Unknown uint64
	// Strays counts the lost events of threads that had no stream.
	Strays uint64
	// Unheard counts the messages that could not be sent or got no answer.
	Unheard  uint64
	Serial   uint32 // the latest number given to a life
	Freed    uint32 // a futex that changes when sonde gives chunks back
	Bell     uint32 // a futex that wakes sonde's server
	Sleeping uint32 // the server waits on Bell
	Filled   uint32 // a futex that wakes sonde's reader
	Spare    [5]uint32

	MessageTaken [Messages / 64]uint64
	StreamTaken  [Streams / 64]uint64
	ChunkTaken   [Chunks / 64]uint64
}

// Stream describes one stream. It fills a cache line.
type Stream struct {
	Ready uint32 // 0 until the rest is set
	Count uint32 // the words written so far, links included
	First uint32 // the first chunk
	// Life stands for a process from its fork or exec to the next exec.
	Life uint32
	// During a gap, Keep is one more than the number of recorded calls that are still open.
	Keep uint32
	// Ended says that the thread has exited.
	Ended uint32
	// Lost counts every event that the stream has had no room for.
	Lost     uint64
	PID, TID uint32
	Unused   [6]uint32
}

// A word of a stream is the entry of a call if it is odd: the function's address
// in the top 48 bits, then the low EntryTimeBits of the time, which is less
// than one turn of those bits after the time before it. Any other word has one
// of these tags in its low byte, and a number above it.
const (
	EntryTimeBits = 15
	AddressMask   = 1<<48 - 1 // arm64 may sign the rest of a return address

	TagExit    = 2  // time: the innermost call returned
	TagUnwind  = 4  // time: the innermost call was found to be over
	TagTime    = 6  // time
	TagSite    = 8  // the return address of the next call, unless that is inlined
	TagLost    = 10 // Stream.Lost
	TagKeep    = 12 // how many open calls outlasted a gap
	TagReopen  = 14 // function: a call that began in the gap is still open
	TagInherit = 16 // function: a call was open when the process forked
	TagName    = 18 // this and the next two tags have 7 bytes each of the thread's name
	TagLeft    = 24 // time: the innermost call jumped to code whose return is not seen
	// TagRecord has a time. The next word has the tag of a lower.Record, and above
	// that the number of words that follow: its PC, and all that is after its name.
	TagRecord = 26
)

// Message is something that a process tells sonde, or asks of it.
type Message struct {
	State    uint32 // a futex
	Kind     uint32
	Life     uint32
	Version  uint32 // how often the life's objects had changed
	PID, TID uint32
	Time     uint64
	Name     [16]uint8 // the thread's
	Args     [5]uint64
	Answer   uint64
	Object   Object
}

// Object is a loaded file, as sonde describes it to the runtime.
type Object struct {
	Start, End uint64 // of all its segments
	// Area is the memory for its trampolines. In AnswerArea it is a hint.
	Area, AreaSize uint64
	// Data, unless 0, is an address that sonde has to write once it is mapped.
	Data uint64
	// Verdicts is an offset in the tables, of that many offsets from Start in ascending
	// order. At each the verdict on instrumented functions flips, from "record".
	Verdicts, VerdictCount uint32
	// Faults is the offset in Area of patch's table of moved instructions that may fault.
	Faults, FaultCount uint32
}

// The states of a message. Sonde frees a notice, and the sender a request.
const (
	StateNotice = iota + 1
	StateRequest
	StateBegun // from here on the sender cannot give up
	StateAnswered
	StateReturned // the exec has failed
)

// The kinds of notice, with their arguments.
const (
	NoticeForked   = iota + 1 // the parent's life
	NoticeUnloaded            // Object.Start
	NoticeCode                // the start, size and protection of executable memory that has no file
	NoticeLeaving             // the process exits
	NoticeLimit               // one of the limits below
)

// The kinds of request, with their arguments.
const (
	RequestIdentify = iota + 16 // the region, an address and the word there. The answer has sonde's PID above its TID
	RequestStart                // the region, and how many objects have been dealt with
	RequestMapped               // the start, size, offset, descriptor and protection of a file's mapping
	RequestArea                 // the start of the mapping. Object.Area is mapped, or 0
	RequestData                 // Object.Start
	RequestResolved             // the site, its address, and what the resolver returns
	RequestExec                 // a descriptor of the file, and whether the process has a seccomp filter
	RequestCopied               // the start and size of memory that may hold copied code, and where it moves to, or 0
)

// An answer about an object is a set of these.
const (
	AnswerArea      = 1 << iota // map an area and say where
	AnswerObject                // Object is filled in
	AnswerUnwatched             // the code may make system calls that the runtime does not see
	AnswerTrusted               // the code that this object generates makes no system calls
	AnswerMore                  // RequestStart has more objects
	AnswerRestore               // a write has failed, and the code must be restored
	AnswerSeized                // sonde follows the exec, and must be told if it fails
)

// What keeps the runtime from doing all of its work.
const (
	LimitSeccomp = iota + 1 // a filter forbids one of its system calls
	LimitClock              // the program has turned off the CPU's counter
)
