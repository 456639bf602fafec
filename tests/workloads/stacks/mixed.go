// Go code, and C code that it calls on another stack.
package main

/*
#include <time.h>
__attribute__((noipa)) void c_leaf(void) { for (volatile int i = 0; i < 20000; i++) {} }
void c_work(int ms) {
	for (clock_t end = clock() + ms * (CLOCKS_PER_SEC / 1000); clock() < end;) c_leaf();
}
*/
import "C"
import (
	"runtime"
	"time"
)

// Some CPUs take no interrupt in a function of a few instructions.
//
//go:noinline
func leaf(n int) int {
	for i := 0; i < 20; i++ {
		n = n*n + 1
	}
	return n
}

//go:noinline
func goWork() (sum int) {
	for end := C.clock() + 150_000; C.clock() < end; {
		for i := 0; i < 200_000; i++ {
			sum += leaf(i)
		}
	}
	return sum
}

//go:noinline
func callsC() {
	// The pauses let a recorder that is short of CPU see the first samples before the rest come.
	for i := 0; i < 6; i++ {
		C.c_work(10)
		time.Sleep(30 * time.Millisecond)
	}
	C.c_work(300)
}

func main() {
	runtime.LockOSThread()
	goWork()
	callsC()
}
