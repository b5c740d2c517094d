package dial

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A packet is its length, six words of header, and a payload. Words are 32 bits, big-endian.
const (
	headerSize    = 28
	maxPacketSize = 32<<20 + 4
	typeOffset    = 19 // the low byte of the type: 0 for a call, 1 for a reply
	firstByte     = 0  // of the daemon's first reply, which is short

	// closeHeader starts the call that closes a connection, and its reply: length, program,
	// version and procedure.
	closeHeader = "\x00\x00\x00\x1c" + "\x20\x00\x80\x86" + "\x00\x00\x00\x01" + "\x00\x00\x00\x02"
)

// conn presents a stream to go-libvirt in whole packets. That library takes any four bytes for a
// length to allocate, and never closes a connection that the other side has ended.
type conn struct {
	stream io.ReadWriter
	shut   func()
	unread bytes.Reader
	order  sequencer

	// foreign is set if the peer speaks some other protocol.
	foreign atomic.Bool
	// closeReply is the reply that Disconnect waits for. virt-ssh-helper exits without passing it
	// on, so the end of the stream stands in for it.
	closeReply atomic.Pointer[[]byte]
}

func newConn(stream io.ReadWriteCloser) *conn {
	// A stream that fails to close has already broken, and that error has been reported.
	return &conn{stream: stream, shut: sync.OnceFunc(func() { _ = stream.Close() })}
}

func (c *conn) Read(p []byte) (int, error) {
	if c.unread.Len() == 0 {
		packet, err := c.order.next(c.readPacket)
		if err != nil {
			c.shut()
			reply := c.closeReply.Swap(nil)
			if reply == nil {
				return 0, io.EOF
			}
			packet = *reply
		} else if isClose(packet) {
			c.closeReply.Store(nil)
		}
		c.unread.Reset(packet)
	}
	return c.unread.Read(p)
}

func (c *conn) readPacket() ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(c.stream, length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size < headerSize || size > maxPacketSize {
		c.foreign.Store(true)
		return nil, fmt.Errorf("a packet cannot have %d bytes", size)
	}
	packet := make([]byte, size)
	_, err := io.ReadFull(c.stream, packet[copy(packet, length[:]):])
	return packet, err
}

func (c *conn) Write(p []byte) (int, error) {
	if !isClose(p) {
		return c.stream.Write(p)
	}
	reply := bytes.Clone(p)
	reply[typeOffset] = typeReply
	c.closeReply.Store(&reply)
	if _, err := c.stream.Write(p); err != nil {
		c.shut()
	}
	return len(p), nil
}

func isClose(packet []byte) bool {
	return len(packet) == headerSize && bytes.HasPrefix(packet, []byte(closeHeader))
}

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
