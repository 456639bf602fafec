// Each call is on a new goroutine, and outgrows its stack.
package main

import (
	"fmt"
	"time"
)

func descend(depth int) int {
	var room [128]int
	if depth == 0 {
		return 0
	}
	room[depth] = descend(depth - 1)
	return room[depth]
}

//go:noinline
func grows() {
	descend(100)
	for began := time.Now(); time.Since(began) < 2*time.Millisecond; {
	}
}

func main() {
	var total time.Duration
	for round := 0; round < 20; round++ {
		began, done := time.Now(), make(chan bool)
		go func() { grows(); done <- true }()
		<-done
		total += time.Since(began)
	}
	fmt.Println("total", total.Nanoseconds())
}
