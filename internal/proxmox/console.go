package proxmox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// unreadKept bounds what a console log holds between two reads.
const unreadKept = 4 << 20

func (d *Driver) openConsole(ctx context.Context, g *guest) (*api.Terminal, error) {
	params := api.Params{}
	if g.isVM() {
		if params["serial"] = "serial0"; g.config["serial0"] != "socket" {
			return nil, errors.New(`it has no serial port: add one with proxmox = { serial0 = "socket" }`)
		}
	}
	if err := d.readStatus(ctx, g); err != nil {
		return nil, err
	} else if g.isOff() {
		return nil, fmt.Errorf("it is stopped: start it with `guestform start %s`", g.name())
	}
	// Each refusal takes seconds, and the next would be the same.
	err := api.ErrTerminalRefused
	if !g.isVM() || !d.consoleRefused.Load() {
		var terminal *api.Terminal
		if terminal, err = d.api.OpenTerminal(ctx, g.path(), params); err == nil {
			return terminal, nil
		}
	}
	if errors.Is(err, api.ErrTerminalRefused) && d.api.UsesToken() {
		d.consoleRefused.Store(g.isVM() || d.consoleRefused.Load())
		return nil, fmt.Errorf("%w. Older releases of Proxmox open no console to a token: update the node, or log in with a user and password", err)
	}
	return nil, fmt.Errorf("cannot open its console: %w", err)
}

// ConsoleLog implements machine.Guests. Proxmox keeps no record of a console, so
// the log starts now.
func (d *Driver) ConsoleLog(ctx context.Context, id string) (machine.ConsoleLog, error) {
	g, err := d.load(ctx, id)
	if err != nil {
		return nil, err
	} else if !g.isVM() {
		return nil, fmt.Errorf("container %q: %w; `guestform attach` opens its console", g.name(), machine.ErrNoConsoleLog)
	}
	terminal, err := d.openConsole(ctx, g)
	if err != nil {
		return nil, fmt.Errorf("machine %q: %w, and %w", g.name(), machine.ErrNoConsoleLog, err)
	}
	log := new(consoleLog)
	go func() {
		defer terminal.Close()
		// However the connection ends, the log ends with it.
		_, _ = io.Copy(log, terminal)
		log.mu.Lock()
		defer log.mu.Unlock()
		log.ended = true
	}()
	return log, nil
}

type consoleLog struct {
	mu     sync.Mutex
	unread []byte
	ended  bool
}

func (l *consoleLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unread = append(l.unread, p...)
	l.unread = l.unread[max(0, len(l.unread)-unreadKept):]
	return len(p), nil
}

// Next implements machine.ConsoleLog.
func (l *consoleLog) Next(context.Context) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	more := l.unread
	if l.unread = nil; len(more) == 0 && l.ended {
		return nil, fmt.Errorf("%w, and its console has closed", machine.ErrNoConsoleLog)
	}
	return more, nil
}

// Attach implements machine.Guests.
func (d *Driver) Attach(ctx context.Context, id string, in io.Reader, out io.Writer) error {
	g, err := d.load(ctx, id)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	terminal, err := d.openConsole(ctx, g)
	if err != nil {
		return err
	}
	defer terminal.Close()
	go func() {
		defer cancel()
		// A failure to type shows as the end of the output.
		_, _ = io.Copy(terminal, in)
	}()
	if _, err := io.Copy(out, terminal); err != nil && ctx.Err() == nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("the console's connection broke: %w", err)
	}
	return nil
}
