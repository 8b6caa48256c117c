package debuginfo

import (
	"runtime"

	"github.com/sonde-trace/sonde/internal/core/bulk"
)

// eachUnit calls work for every compile unit on all processors, and returns the
// results in file order. The calling goroutine finds the units meanwhile, which
// inflates their section just ahead of the work.
func eachUnit[T any](d *Data, work func(*Unit) T) []T {
	type job struct {
		u      *Unit
		result T
	}
	var jobs []*job
	var workers bulk.Group
	queue := make(chan *job, 4096)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			defer func() {
				for range queue { // After a panic, the sender must not be left waiting.
				}
			}()
			for j := range queue {
				if j.u.isCompileUnit() {
					j.result = work(j.u.full())
				}
			}
		})
	}
	func() {
		defer workers.Wait()
		defer close(queue)
		for u := range d.main.units() {
			jobs = append(jobs, &job{u: u})
			queue <- jobs[len(jobs)-1]
		}
	}()
	results := make([]T, len(jobs))
	for i, j := range jobs {
		results[i] = j.result
	}
	return results
}
