package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
)

const (
	// greetingTime is past the 3 s by which the server delays a refusal.
	greetingTime = 10 * time.Second
	keepAlive    = 30 * time.Second
)

// ErrTerminalRefused means that the terminal proxy did not accept the login. Only
// the last releases of 8.4 and 9.1, and later ones, accept a token for a guest.
var ErrTerminalRefused = errors.New("the node's terminal proxy does not accept this login")

// Terminal is a guest's console. One guest has room for one at a time.
type Terminal struct {
	conn net.Conn
	stop context.CancelFunc
}

// OpenTerminal connects to the console of the guest at path, until ctx ends.
func (c *Client) OpenTerminal(ctx context.Context, path string, params Params) (*Terminal, error) {
	var proxy Object
	err := c.Repeat(ctx, func() (err error) {
		proxy, err = Call[Object](ctx, c, http.MethodPost, path+"/termproxy", params)
		return err
	})
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	if err := c.login.sign(ctx, c, header); err != nil {
		return nil, err
	}
	target := c.endpoints[c.current.Load()] + apiRoot + path + "/vncwebsocket?" + Params{"port": proxy["port"], "vncticket": proxy["ticket"]}.encode()
	//nolint:bodyclose // the connection owns the body
	socket, resp, err := websocket.Dial(ctx, target, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: header, Subprotocols: []string{"binary"}})
	if err != nil {
		// The error would quote the URL, and with it the ticket.
		if resp != nil {
			return nil, fmt.Errorf("the console's connection was answered with status %d", resp.StatusCode)
		}
		return nil, errors.New("the console's connection failed; a proxy in between must pass WebSockets")
	}
	ctx, stop := context.WithCancel(ctx)
	t := &Terminal{conn: websocket.NetConn(ctx, socket, websocket.MessageBinary), stop: stop}
	if err := t.greet(proxy["user"], proxy["ticket"]); err != nil {
		_ = t.Close()
		return nil, err
	}
	go t.keep(ctx)
	return t, nil
}

func (t *Terminal) greet(user, ticket string) error {
	timer := time.AfterFunc(greetingTime, t.stop)
	defer timer.Stop()
	answer := make([]byte, 2)
	_, err := io.WriteString(t.conn, user+":"+ticket+"\n")
	if err == nil {
		_, err = io.ReadFull(t.conn, answer)
	}
	if err != nil || string(answer) != "OK" {
		return ErrTerminalRefused
	}
	return nil
}

// keep stops the proxy from taking a quiet console for a dead one, and hangs up
// when ctx ends.
func (t *Terminal) keep(ctx context.Context) {
	defer t.conn.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(keepAlive):
			if _, err := io.WriteString(t.conn, "2"); err != nil {
				return
			}
		}
	}
}

// Read returns what the guest writes.
func (t *Terminal) Read(p []byte) (int, error) { return t.conn.Read(p) }

// Write types p.
func (t *Terminal) Write(p []byte) (int, error) {
	if _, err := t.conn.Write(append(fmt.Appendf(nil, "0:%d:", len(p)), p...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close hangs up.
func (t *Terminal) Close() error {
	defer t.stop()
	return t.conn.Close()
}
