package libvirt

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/progress"
)

const (
	maxStreams    = 3
	downloadTries = 3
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

// download returns the bytes from offset to the end, of which there are at least
// length. The daemon ends a download that fails on its side as it ends any
// other, so the count is checked.
func (s *streams) download(ctx context.Context, vol virt.StorageVol, offset, length int64) ([]byte, error) {
	// Only seeds and logs are downloaded, and they are small.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for tries := 1; ; tries++ {
		var data bytes.Buffer
		err := s.run(ctx, func(rpc *virt.Libvirt) error {
			err := rpc.StorageVolDownload(vol, &data, uint64(offset), 0, 0)
			if err == nil && int64(data.Len()) < length {
				return io.ErrUnexpectedEOF
			}
			return err
		})
		if err == nil {
			return data.Bytes(), nil
		} else if !errors.Is(err, io.ErrUnexpectedEOF) || tries == downloadTries {
			return nil, err
		}
	}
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

// meter reports the bytes written to it.
type meter struct {
	sink  progress.Sink
	event progress.Event
}

func (m *meter) Write(p []byte) (int, error) {
	m.event.Bytes += int64(len(p))
	m.sink.Send(m.event)
	return len(p), nil
}
