package libvirt

import "sync"

// keyedMutex is one lock per name.
type keyedMutex struct {
	mu    sync.Mutex
	locks map[string]*sync.RWMutex
}

func (k *keyedMutex) get(key string) *sync.RWMutex {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.locks == nil {
		k.locks = map[string]*sync.RWMutex{}
	}
	if k.locks[key] == nil {
		k.locks[key] = new(sync.RWMutex)
	}
	return k.locks[key]
}

func (k *keyedMutex) lock(key string) (unlock func()) {
	lock := k.get(key)
	lock.Lock()
	return lock.Unlock
}

// busy reports whether someone holds the lock.
func (k *keyedMutex) busy(key string) bool {
	lock := k.get(key)
	if !lock.TryLock() {
		return true
	}
	lock.Unlock()
	return false
}
