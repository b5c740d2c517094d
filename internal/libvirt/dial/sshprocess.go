package dial

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// exitGrace is how long ssh may take to finish by itself once its input has ended.
const exitGrace = time.Second

// An sshProcess is a running ssh, read and written through its standard output and input.
type sshProcess struct {
	io.Writer
	cmd     *exec.Cmd
	stdin   io.Closer
	stdout  io.Closer
	replies *bufio.Reader
	exited  <-chan struct{}

	inProtocol bool
	chatter    tail // what was printed before libvirt's first reply
	stderr     tail
}

func startSSH(argv []string) (*sshProcess, error) {
	p := &sshProcess{cmd: exec.Command(argv[0], argv[1:]...)}
	// BatchMode does not reach the ssh of a ProxyJump, which could still open a dialog.
	p.cmd.Env = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never")
	p.cmd.Stderr = &p.stderr
	p.cmd.WaitDelay = exitGrace

	// Not StdoutPipe: that is closed when ssh exits, perhaps before its last words are read.
	stdout, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p.cmd.Stdout, p.stdout, p.replies = theirs, stdout, bufio.NewReader(stdout)

	stdin, err := p.cmd.StdinPipe()
	if err == nil {
		p.Writer, p.stdin = quietPipe{stdin}, stdin
		p.exited, err = startDetached(p.cmd)
	}
	if err != nil {
		_ = stdout.Close()
		return nil, fmt.Errorf("cannot run ssh: %w. Install the OpenSSH client, or name it with ?command=", err)
	}
	return p, nil
}

// Read skips whatever text the login shell prints before libvirt's first reply.
func (p *sshProcess) Read(b []byte) (int, error) {
	for !p.inProtocol {
		c, err := p.replies.ReadByte()
		if err != nil {
			return 0, err
		}
		if p.inProtocol = c == firstByte; p.inProtocol {
			_ = p.replies.UnreadByte()
		} else {
			_, _ = p.chatter.Write([]byte{c})
		}
	}
	return p.replies.Read(b)
}

// Close returns once ssh has exited.
func (p *sshProcess) Close() error {
	_ = p.stdin.Close() // Already closed if ssh has exited.
	select {
	case <-p.exited:
	case <-time.After(exitGrace):
		killTree(p.cmd.Process)
		<-p.exited
	}
	return p.stdout.Close()
}

// quietPipe leaves it to the reading side to notice that ssh has gone. A failed write would have
// the connection closed before ssh's last words were read.
type quietPipe struct{ io.Writer }

func (q quietPipe) Write(b []byte) (int, error) {
	n, err := q.Writer.Write(b)
	if isBrokenStream(err) {
		return len(b), nil
	}
	return n, err
}

// A tail keeps the last 32 KiB written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b...)
	t.text = t.text[max(0, len(t.text)-32<<10):]
	return len(b), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ReplaceAll(string(t.text), "\r", "")
}
