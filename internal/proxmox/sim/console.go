package sim

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
)

// terminalPatience is how long a terminal waits for its client. It is not
// scaled, as a client needs a TLS handshake to get there.
const terminalPatience = 10 * time.Second

// terminal is a termproxy process, which serves one connection.
type terminal struct {
	guest        *guest
	user, ticket string
	// serial is the port of a VM that it attaches to.
	serial        string
	joined        bool
	taken, closed chan struct{}
}

func (t *router) addConsole(k kind) {
	console := needOnGuest("VM.Console")
	t.add("POST"+k.path()+"/termproxy", k.pick("serial:serial0|serial1|serial2|serial3", ""), console, withGuest(k, (*call).openTerminal), forks)
	t.add("GET"+k.path()+"/vncwebsocket", "port!:int(5900,5999) vncticket!:len(,512)", console, withGuest(k, (*call).joinTerminal))
}

func (r *call) openTerminal(g *guest) (reply, error) {
	port := 5900
	for r.terminals[port] != nil {
		port++
	}
	if port > 5999 {
		return nil, die("unable to find free port (5900-6000)")
	}
	term := &terminal{
		guest: g, user: r.who, ticket: fmt.Sprintf("PVEVNC:%08X::%s+/==", time.Now().Unix(), rand.Text()), serial: r.p["serial"],
		taken: make(chan struct{}), closed: make(chan struct{}),
	}
	upid, err := r.fork("vncproxy", r.args["vmid"], func(r *call) error {
		defer delete(r.terminals, port)
		if taken, err := r.await(term.taken, terminalPatience); !taken {
			return cmp.Or(err, die("command '/usr/bin/termproxy %d' failed: exit code 1", port))
		}
		_, err := r.await(term.closed, forever)
		return err
	})
	if err != nil {
		return nil, err
	}
	r.terminals[port] = term
	return object{"user": r.who, "ticket": term.ticket, "port": port, "upid": upid}, nil
}

func (r *call) joinTerminal(g *guest) (reply, error) {
	term := r.terminals[r.number("port", 0)]
	if term == nil || term.guest != g || term.user != r.who || !sameSecret(term.ticket, r.p["vncticket"]) {
		return nil, &failure{code: http.StatusUnauthorized, message: "permission denied - invalid PVEVNC ticket\n"}
	}
	if term.joined {
		return nil, errUnreachable()
	}
	term.joined = true
	r.upgrade = func(w http.ResponseWriter, req *http.Request) {
		close(term.taken)
		defer close(term.closed)
		socket, err := websocket.Accept(w, req, &websocket.AcceptOptions{Subprotocols: []string{"binary"}})
		if err != nil {
			return
		}
		defer func() { _ = socket.Close(websocket.StatusNormalClosure, "") }() // the client may be gone
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		r.converse(ctx, term, socket)
	}
	return nil, nil
}

// messages returns the bytes of a socket's messages, text and binary alike.
func messages(ctx context.Context, socket *websocket.Conn) net.Conn {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		for {
			_, data, err := socket.Read(context.WithoutCancel(ctx))
			if err == nil {
				_, err = far.Write(data)
			}
			if err != nil {
				return
			}
		}
	}()
	return near
}

// converse speaks termproxy's protocol: "USER:TICKET\n" is answered by "OK",
// and then the client's frames go to the guest and its output comes back as it is.
func (c *Cluster) converse(ctx context.Context, term *terminal, socket *websocket.Conn) {
	stream := messages(ctx, socket)
	defer stream.Close()
	say := func(text string) { _ = socket.Write(ctx, websocket.MessageBinary, []byte(text)) } // reading notices a client that left
	in := bufio.NewReader(stream)
	_ = stream.SetReadDeadline(time.Now().Add(terminalPatience))
	login, _ := in.ReadString('\n')
	_ = stream.SetReadDeadline(time.Time{})
	c.enter()
	greeting, run := term.attach()
	refused := !c.tokenConsoles && strings.Contains(term.user, "!")
	c.leave()
	if refused || login != term.user+":"+term.ticket+"\n" {
		return
	}
	say("OK")
	if say(greeting); run == nil {
		return
	}
	left := make(chan struct{})
	go func() {
		defer close(left)
		for keys, err := readFrame(in); err == nil; keys, err = readFrame(in) {
			if keys != "" && !run.system.Hung {
				say(strings.ReplaceAll(keys, "\r", "\r\n"))
			}
		}
	}()
	// A serial port has no memory: what was written before now is gone.
	var booted <-chan time.Time
	if wait := time.Until(run.at.Add(c.scaled(bootTime) + run.system.BootDelay)); wait > 0 && !run.system.Hung {
		booted = time.After(wait)
	}
	for {
		select {
		case <-booted:
			say(cmp.Or(run.system.Console, "This guest is simulated.\r\nlogin: "))
		case <-left:
			return
		case <-run.off:
			return
		case <-c.done:
			return
		}
	}
}

// attach returns what the console command prints, and the run that it attached to, if any.
func (term *terminal) attach() (string, *boot) {
	g, serial := term.guest, term.serial
	if ports := g.keysOf("serial"); serial == "" && len(ports) > 0 {
		serial = ports[0]
	}
	switch {
	case g.kind == vm && g.conf[serial] != "socket":
		return "unable to find a serial interface\r\n", nil
	case g.boot == nil:
		return g.String() + " not running\r\n", nil
	}
	return g.kind.pick("starting serial terminal on interface "+serial+"\r\n", "\r\n"), g.boot
}

// readFrame reads "0:LENGTH:KEYS", "1:COLUMNS:ROWS:" or the ping "2", and returns the keys.
func readFrame(in *bufio.Reader) (string, error) {
	kind, err := in.ReadByte()
	var fields []string
	for err == nil && len(fields) < map[byte]int{'0': 2, '1': 3}[kind] {
		var field string
		field, err = in.ReadString(':')
		fields = append(fields, strings.TrimSuffix(field, ":"))
	}
	if err != nil || kind != '0' {
		return "", err
	}
	keys, err := io.ReadAll(io.LimitReader(in, int64(atoi(fields[1]))))
	return string(keys), err
}
