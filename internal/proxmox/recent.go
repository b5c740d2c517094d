package proxmox

import (
	"sync"
	"time"
)

// recent is what a driver knows from its own work. It spares a run of many creates from
// listing every guest of the cluster again for each. The zero value is ready.
type recent struct {
	mu sync.Mutex
	// names holds the name that it gave each guest, which a list from before lacks.
	names map[int]string
	// made holds the guests that it made in no pool, by handle, until they are changed.
	made map[string]newborn
}

// newborn is a guest that was made a moment ago.
type newborn struct {
	// checked is the guest as it was read back at the end, at that time. It is nil once
	// it has been handed on, and for a guest that was started.
	checked *guest
	at      time.Time
}

func (r *recent) noteName(g *guest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names == nil {
		r.names = map[int]string{}
	}
	r.names[g.vmid] = g.name()
}

// called returns the VMIDs of the guests that were given this name.
func (r *recent) called(name string) (ids []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for vmid, given := range r.names {
		if given == name {
			ids = append(ids, vmid)
		}
	}
	return ids
}

// isPlain reports whether a guest's configuration and power state are all there is to it.
func (g *guest) isPlain() bool { return g.pool == "" && !g.ha }

// noteMade records a guest whose create has succeeded.
func (r *recent) noteMade(g *guest) {
	if !g.isPlain() {
		return
	}
	born := newborn{at: time.Now()}
	if g.isOff() {
		born.checked = g
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.made == nil {
		r.made = map[string]newborn{}
	}
	r.made[g.handle] = born
}

// recall reports whether id is a guest that was made in no pool. The first call soon
// after also gets the guest, if it was left off.
func (r *recent) recall(id string) (g *guest, made bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	born, made := r.made[id]
	if made {
		r.made[id] = newborn{}
	}
	if born.at.After(lately()) {
		g = born.checked
	}
	return g, made
}

// changing drops what a change to a guest outdates.
func (r *recent) changing(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.made, id)
}

// original returns what find gives for a guest to clone. A template, which hardly ever
// changes, is read once for all who ask within a while.
func (d *Driver) original(key string, find func() (*guest, error)) (*guest, error) {
	g, err := d.originals.since(key, lately(), find)
	if err != nil {
		return nil, err
	} else if !g.isTemplate() {
		d.originals.drop(key)
	}
	return g.with(nil), nil
}
