package race

import (
	"sync"
	"testing"
)

func count(guard func(func())) int {
	var group sync.WaitGroup
	total := 0
	for worker := 0; worker < 4; worker++ {
		group.Add(1)
		go func() {
			defer group.Done()
			guard(func() { total++ })
		}()
	}
	group.Wait()
	return total
}

func TestSound(t *testing.T) {
	var lock sync.Mutex
	total := count(func(add func()) {
		lock.Lock()
		defer lock.Unlock()
		add()
	})
	if total != 4 {
		t.Fatal(total)
	}
}

func TestRacy(t *testing.T) {
	count(func(add func()) { add() })
}
