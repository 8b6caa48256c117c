package uprobe

import (
	"fmt"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
)

// taskLayout reads the kernel's BTF, which only some programs need.
var taskLayout = sync.OnceValues(func() (*bpfgen.TaskLayout, error) {
	types, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, err
	}
	return bpfgen.NewTaskLayout(addr.Host(), func(structure string, path ...string) (int32, error) {
		var s *btf.Struct
		if err := types.TypeByName(structure, &s); err != nil {
			return 0, err
		}
		offset, ok := memberOffset(s, path)
		if !ok {
			return 0, fmt.Errorf("struct %s has no member %v", structure, path)
		}
		return offset, nil
	})
})

func memberOffset(t btf.Type, path []string) (int32, bool) {
	if len(path) == 0 {
		return 0, true
	}
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		rest := path
		if m.Name == path[0] {
			rest = path[1:]
		} else if m.Name != "" {
			continue
		}
		if offset, ok := memberOffset(m.Type, rest); ok {
			return int32(m.Offset.Bytes()) + offset, true
		}
	}
	return 0, false
}
