// main calls outer, into which middle is inlined, which calls leaf.
package main

//go:noinline
func leaf() {
	for i := 0; i < 200_000_000; i++ { // leaf
	}
}

func middle() {
	leaf() // middle
}

//go:noinline
func outer() {
	middle() // outer
}

func main() {
	outer() // main
}
