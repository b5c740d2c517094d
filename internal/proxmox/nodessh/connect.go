// Package nodessh logs in to Proxmox nodes, for the files and imports of other
// providers' projects. The native resources never need it.
package nodessh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

const (
	loginTimeout = time.Minute
	// width is how many connections are open at once. sshd drops logins beyond ten.
	width = 6
)

// Config says how to log in. The agent is tried first, then the key, then the password.
type Config struct {
	User, Password, PrivateKey, AgentSocket string
	// Address returns a node's host and port.
	Address func(ctx context.Context, node string) (string, error)
	// KnownHosts is the file of host keys. A new host's is added, and Notify told.
	KnownHosts string
	Notify     func(text string)
	// OnlySFTP forbids writing a file with tee, as is done where SFTP is off or not allowed to.
	OnlySFTP bool
}

// Shared is what the clients of one provider block have in common.
type Shared struct {
	slots chan struct{}
	hosts sync.Mutex
}

// NewShared returns a Shared.
func NewShared() *Shared { return &Shared{slots: make(chan struct{}, width)} }

// Client is a proxmox.Shell.
type Client struct {
	Config
	*Shared
}

// Check refuses settings that cannot log in anywhere.
func (c Config) Check() error {
	_, err := c.signers()
	return err
}

func (c Config) signers() ([]ssh.Signer, error) {
	if c.User == "" || c.Password+c.PrivateKey+c.AgentSocket == "" {
		return nil, errors.New("this takes SSH to the node, and the provider has no login for that: " +
			"in its ssh block set username, and one of agent = true (with an agent running), private_key and password")
	} else if c.PrivateKey == "" {
		return nil, nil
	}
	key, err := ssh.ParsePrivateKey([]byte(c.PrivateKey))
	if err != nil {
		return nil, fmt.Errorf("ssh.private_key is not a key without a passphrase (%w): give the file's content, or load it into an agent", err)
	}
	return []ssh.Signer{key}, nil
}

// with does work on a connection of its own, which ends with ctx.
func (c Client) with(ctx context.Context, node string, work func(*ssh.Client) error) error {
	keys, err := c.signers()
	if err != nil {
		return err
	}
	address, err := c.Address(ctx, node)
	if err != nil {
		return err
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	dialer := net.Dialer{Timeout: loginTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot reach SSH on node %s: %w. If it has another address or port, give that in a node block inside the provider's ssh block", node, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	client, err := c.logIn(ctx, conn, address, keys)
	if err != nil {
		err = fmt.Errorf("cannot log in to node %s as %s at %s: %w", node, c.User, address, err)
	} else if err = work(client); err != nil {
		err = fmt.Errorf("on node %s, as %s: %w", node, c.User, err)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (c Client) logIn(ctx context.Context, conn net.Conn, address string, keys []ssh.Signer) (*ssh.Client, error) {
	var agentFault error
	if c.AgentSocket != "" {
		socket, err := new(net.Dialer).DialContext(ctx, "unix", c.AgentSocket)
		var held []ssh.Signer
		if err == nil {
			defer socket.Close()
			held, err = agent.NewClient(socket).Signers()
		}
		if keys = append(held, keys...); err != nil {
			agentFault = fmt.Errorf("the agent could not be asked: %w", err)
		} else if len(held) == 0 {
			agentFault = errors.New("the agent holds no key: add one with ssh-add")
		}
	}
	config := &ssh.ClientConfig{User: c.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(keys...)}, HostKeyCallback: c.verify}
	if c.Password != "" {
		config.Auth = append(config.Auth, ssh.Password(c.Password))
	}
	config.HostKeyAlgorithms = c.knownAlgorithms(address, conn.RemoteAddr())
	_ = conn.SetDeadline(time.Now().Add(loginTimeout)) // the handshake reports a closed connection
	link, channels, requests, err := ssh.NewClientConn(conn, address, config)
	if err != nil {
		return nil, errors.Join(err, agentFault)
	}
	return ssh.NewClient(link, channels, requests), conn.SetDeadline(time.Time{})
}
