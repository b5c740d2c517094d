package dial

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// conn presents a stream to go-libvirt, and makes up for two of its habits: it never closes a
// connection that the other side has ended, and it takes any four bytes for a length to allocate.
type conn struct {
	io.ReadWriteCloser
	shut    func()
	heard   bool
	foreign atomic.Bool // the peer speaks some other protocol
}

func newConn(stream io.ReadWriteCloser) *conn {
	// A stream that fails to close has already broken, and that error has been reported.
	return &conn{ReadWriteCloser: stream, shut: sync.OnceFunc(func() { _ = stream.Close() })}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if n > 0 && !c.heard {
		c.heard = true
		if p[0] != firstByte {
			c.foreign.Store(true)
			n, err = 0, io.EOF
		}
	}
	if err != nil {
		c.shut()
		return n, io.EOF
	}
	return n, nil
}

// firstByte starts libvirt's first reply, being the top of a small big-endian length.
const firstByte = 0

func (c *conn) Close() error {
	c.shut()
	return nil
}

// go-libvirt asks for a net.Conn but uses neither addresses nor deadlines.

func (*conn) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (*conn) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (*conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// isBrokenStream recognises a failed write to a socket or pipe, and the EINVAL with which
// go-libvirt answers calls on a connection that it knows is lost.
func isBrokenStream(err error) bool {
	var onSocket *net.OpError
	var onPipe *fs.PathError
	return errors.As(err, &onSocket) || errors.As(err, &onPipe) || errors.Is(err, net.ErrClosed) || errors.Is(err, syscall.EINVAL)
}
