package libvirt

import (
	"context"
	"io"
	"sync"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/dial"
)

const (
	maxStreams = 3
	// The client library never closes a finished download, so the daemon keeps
	// its descriptors until the connection ends.
	usesPerConnection = 50
)

// streams runs uploads and downloads, each alone on a side connection. A stream
// that fails half-way can wedge every call that shares its connection, and
// closing the connection is the only way to cancel one.
type streams struct {
	target dial.Target
	slots  chan struct{}

	mu   sync.Mutex
	idle []*streamConn
}

type streamConn struct {
	rpc  *virt.Libvirt
	uses int
}

func newStreams(target dial.Target) *streams {
	return &streams{target: target, slots: make(chan struct{}, maxStreams)}
}

func (s *streams) upload(ctx context.Context, vol virt.StorageVol, from io.Reader, offset, length int64) error {
	return s.run(ctx, func(rpc *virt.Libvirt) error {
		return rpc.StorageVolUpload(vol, from, uint64(offset), uint64(length), 0)
	})
}

// download copies length bytes, or all that follow offset if length is 0. After
// an error, to may still be written to.
func (s *streams) download(ctx context.Context, vol virt.StorageVol, to io.Writer, offset, length int64) error {
	return s.run(ctx, func(rpc *virt.Libvirt) error {
		return rpc.StorageVolDownload(vol, to, uint64(offset), uint64(length), 0)
	})
}

func (s *streams) run(ctx context.Context, transfer func(*virt.Libvirt) error) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	sc, err := s.take(ctx)
	if err != nil {
		return err
	}
	err = untilDone(ctx, func() error { return transfer(sc.rpc) })
	if sc.uses++; err != nil || sc.uses >= usesPerConnection {
		hangUp(sc.rpc)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, sc)
	return nil
}

func (s *streams) take(ctx context.Context) (*streamConn, error) {
	s.mu.Lock()
	for len(s.idle) > 0 {
		sc := s.idle[0]
		s.idle = s.idle[1:]
		if sc.rpc.IsConnected() {
			s.mu.Unlock()
			return sc, nil
		}
	}
	s.mu.Unlock()
	rpc, err := s.target.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &streamConn{rpc: rpc}, nil
}

func (s *streams) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sc := range s.idle {
		hangUp(sc.rpc)
	}
	s.idle = nil
}

// untilDone returns call's result, or leaves it running when ctx ends.
func untilDone(ctx context.Context, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
