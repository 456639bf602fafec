// Writes pointers while the collector marks, and so runs in the frameless stubs of the write barrier.
package main

import "runtime"

type node struct{ next, other *node }

//go:noinline
func relink(nodes []node) {
	for i := 1; i < len(nodes); i++ {
		nodes[i].next, nodes[i-1].other = &nodes[i-1], &nodes[i]
	}
}

func main() {
	nodes := make([]node, 1<<20)
	done := make(chan bool, 1)
	go func() {
		for i := 0; i < 15; i++ {
			runtime.GC()
		}
		done <- true
	}()
	for len(done) == 0 {
		relink(nodes)
	}
}
