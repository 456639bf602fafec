// Calls with frames and without, and the runtime's assembly. None checks its stack, since the
// scheduler would take that chance to preempt a goroutine as slow as one that is stepped.
package main

import "runtime"

var numbers, spare = make([]int, 10), make([]int, 10)

//go:noinline
//go:nosplit
func leaf(n int) int { return n*n + 1 }

//go:noinline
//go:nosplit
func work() {
	for i := range numbers {
		numbers[i] = leaf(i) % 7
	}
	copy(spare, numbers)
}

func init() { runtime.LockOSThread() }

func main() {
	runtime.Breakpoint()
	for {
		work()
	}
}
