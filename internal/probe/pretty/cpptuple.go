package pretty

import (
	"fmt"
	"strings"

	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// cppTuple reads a std::tuple. Each element is in a base class whose name has its position.
func cppTuple(e *eval.Evaluator, o varloc.Object) eval.View {
	found := map[int]varloc.Object{}
	for steps, left := 0, []varloc.Object{o}; len(left) > 0; steps, left = steps+1, left[1:] {
		t := left[0].Type
		if t.Size < 0 || steps > eval.MaxFields {
			return nil
		}
		template, arguments, _ := strings.Cut(t.Name, "<")
		if template != "_Head_base" && template != "__tuple_leaf" {
			for _, m := range t.Members() {
				left = append(left, e.Part(left[0], m))
			}
			continue
		}
		var position int
		if _, err := fmt.Sscanf(arguments, "%d", &position); err != nil || len(t.Members()) != 1 {
			return nil
		}
		found[position] = e.Part(left[0], t.Members()[0])
	}
	all := make(eval.Tuple, len(found))
	for i := range all {
		if all[i] = found[i]; all[i].Type == nil {
			return nil
		}
	}
	if len(all) == 0 {
		return nil
	}
	return all
}
