package libvirt

import (
	"context"
	"errors"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
)

// isCode reports whether err is a libvirt error with one of the codes.
func isCode(err error, codes ...virt.ErrorNumber) bool {
	var e virt.Error
	return errors.As(err, &e) && slices.Contains(codes, virt.ErrorNumber(e.Code))
}

// isAnswer reports whether the daemon itself refused a call, so that the call
// surely had no effect. After a lost connection, it may have.
func isAnswer(err error) bool { return errors.As(err, new(virt.Error)) }

func idOf(dom virt.Domain) string { return uuid.UUID(dom.UUID).String() }

func boolToInt(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// hangUp closes a connection without depending on the daemon to answer.
func hangUp(rpc *virt.Libvirt) {
	closed := make(chan struct{})
	go func() {
		_ = rpc.Disconnect()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(2 * time.Second):
	}
}

// poll calls done, soon at first and then less often, until it holds or fails.
// It reports false if limit passes first.
func poll(ctx context.Context, limit time.Duration, done func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		if time.Now().After(deadline) {
			return false, nil
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pause):
		}
	}
}
