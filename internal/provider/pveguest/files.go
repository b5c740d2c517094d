package pveguest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// namesakes are the files of one volume id, on any node, in one apply.
type namesakes struct {
	// turn lets writes run side by side, and a delete only alone.
	turn sync.RWMutex
	mu   sync.Mutex
	// written are the nodes that have been given the file.
	written []string
}

type allNamesakes struct{ byVolume sync.Map }

func namesakesOf(c *dialect.Call, f proxmox.File) *namesakes {
	all := dialect.Shared(c.Session, func() *allNamesakes { return &allNamesakes{} })
	n, _ := all.byVolume.LoadOrStore(f.Volume(), &namesakes{})
	return n.(*namesakes)
}

// WriteFile runs what puts f in place, so that DeleteFile knows of it.
func WriteFile(c *dialect.Call, f proxmox.File, write func() error) error {
	n := namesakesOf(c, f)
	n.turn.RLock()
	defer n.turn.RUnlock()
	if err := write(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.written = append(n.written, f.Node)
	return nil
}

// DeleteFile removes f, unless the same apply has written it. It is then another resource's:
// a renamed one, or the replacement under create_before_destroy.
func DeleteFile(ctx context.Context, c *dialect.Call, f proxmox.File) error {
	n := namesakesOf(c, f)
	n.turn.Lock()
	defer n.turn.Unlock()
	if slices.Contains(n.written, f.Node) {
		return nil
	} else if len(n.written) > 0 {
		storages, err := Driver(c).StorageFacts(ctx, f.Node, api.Params{"storage": f.Storage})
		if err != nil {
			return fmt.Errorf("cannot tell whether it is the file that node %s has just been given: %w", n.written[0], err)
		} else if len(storages) > 0 && storages[0].Bool("shared") {
			return nil
		}
	}
	return Driver(c).DeleteFile(ctx, f)
}

// UploadFile stores f. If that is a new resource's, it warns of a file that was there.
func UploadFile(ctx context.Context, c *dialect.Call, f proxmox.File, u proxmox.Upload, isNew bool, advice string) error {
	return WriteFile(c, f, func() error {
		replaced, err := Driver(c).UploadFile(ctx, f, u)
		if err == nil && replaced && isNew {
			c.Warn(f.Volume()+" was overwritten", "Node %s had a file of that name. %s", f.Node, advice)
		}
		return err
	})
}
