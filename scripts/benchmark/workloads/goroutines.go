// Goroutines, maps, JSON and garbage.
package main

import (
	"encoding/json"
	"strconv"
	"sync"
)

func work(group *sync.WaitGroup) {
	defer group.Done()
	for round := 0; round < 25; round++ {
		rows := map[string][]int{}
		for i := 0; i < 10000; i++ {
			rows[strconv.Itoa(i)] = []int{i, round}
		}
		text, _ := json.Marshal(rows)
		json.Unmarshal(text, &rows)
	}
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go work(&group)
	}
	group.Wait()
}
