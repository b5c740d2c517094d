// Package display shows progress: as rows that change in place on a terminal,
// and as plain lines anywhere else.
package display

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/guestform/guestform/internal/progress"
)

const (
	frameInterval = 100 * time.Millisecond
	// transferInterval is the least time between plain lines about one transfer.
	transferInterval = 5 * time.Second
)

// Display writes progress to a stream. It is safe for concurrent use.
type Display struct {
	out io.Writer
	// measure returns the terminal's size. It is nil without a terminal.
	measure func() (width, height int)

	mu      sync.Mutex
	color   bool
	live    bool
	tasks   []*task
	noticed map[string]bool
	// drawn counts the rows on the screen, which end just above the cursor.
	drawn int
	// midLine says that other output has left the cursor inside a line.
	midLine bool
}

// task is a subject whose work has not ended.
type task struct {
	progress.Event
	started, printed time.Time
}

// New returns a Display that writes to out.
func New(out io.Writer) *Display {
	d := &Display{out: out, noticed: map[string]bool{}}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(file) {
		d.color = os.Getenv("NO_COLOR") == ""
		d.measure = func() (int, int) {
			if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 && height > 0 {
				return width, height
			}
			return 80, 24
		}
	}
	return d
}

// Terminal reports whether Animate has any effect.
func (d *Display) Terminal() bool { return d.measure != nil }

// NoColor turns colours off.
func (d *Display) NoColor() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.color = false
}

// Animate keeps a row for each unfinished subject on the terminal until stop is
// called. Meanwhile, all other output must go through Above.
func (d *Display) Animate() (stop func()) {
	if !d.Terminal() {
		return func() {}
	}
	d.redraw(func() { d.live = true })
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(frameInterval); ; {
			select {
			case <-done:
				return
			case <-tick:
				d.frame()
			}
		}
	}()
	return sync.OnceFunc(func() {
		close(done)
		d.redraw(func() { d.live, d.tasks = false, nil })
	})
}

// Above returns a writer to w whose text scrolls by above the rows. It never
// fails, so that a program writing through it outlives a closed pipe.
func (d *Display) Above(w io.Writer) io.Writer { return above{d, w} }

type above struct {
	display *Display
	out     io.Writer
}

func (a above) Write(p []byte) (int, error) {
	a.display.redraw(func() {
		_, _ = a.out.Write(p)
		if text := Uncolored(string(p)); text != "" {
			a.display.midLine = !strings.HasSuffix(text, "\n")
		}
	})
	return len(p), nil
}

// Send shows e. It is a progress.Sink.
func (d *Display) Send(e progress.Event) {
	e.Subject = oneLine(e.Subject)
	d.mu.Lock()
	defer d.mu.Unlock()
	if line := d.record(e); line != "" {
		if d.live && d.midLine {
			line = "\n" + line
		}
		d.midLine = false
		fmt.Fprint(d.out, d.erase()+line+"\n"+d.draw())
	}
}

// record takes e in, and returns the lasting line that it calls for, if any.
func (d *Display) record(e progress.Event) string {
	if e.Kind == progress.Notice {
		text := strings.TrimPrefix(e.Subject+": ", ": ") + e.Text
		if d.noticed[text] {
			return ""
		}
		d.noticed[text] = true
		return d.paint(yellow, "Note:") + " " + text
	}
	e.Text = oneLine(e.Text)
	now := time.Now()
	i := slices.IndexFunc(d.tasks, func(t *task) bool { return t.Subject == e.Subject })
	if i < 0 {
		i = len(d.tasks)
		d.tasks = append(d.tasks, &task{started: now})
	}
	t := d.tasks[i]
	previous := t.Event
	t.Event = e
	if e.Kind != progress.Step {
		d.tasks = slices.Delete(d.tasks, i, i+1)
		return d.outcome(t, now)
	}
	if d.live || e.Text == previous.Text && (e.Bytes == previous.Bytes || now.Sub(t.printed) < transferInterval) {
		return ""
	}
	t.printed = now
	return strings.TrimSpace(e.Subject + ": " + e.Text + " " + amount(e))
}

func (d *Display) outcome(t *task, now time.Time) string {
	line := t.Subject + ": " + t.Text
	if took := now.Sub(t.started); took >= time.Second {
		line += " " + d.paint(dim, "("+elapsed(took)+")")
	}
	switch {
	case !d.live:
		return line
	case t.Kind == progress.Failed:
		return d.paint(red, "✗") + " " + line
	}
	return d.paint(green, "✓") + " " + line
}

// redraw makes a change with the rows off the screen.
func (d *Display) redraw(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.emit(d.erase())
	change()
	d.emit(d.draw())
}

// frame replaces the rows in one write, so that they do not flicker.
func (d *Display) frame() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.emit(d.erase() + d.draw())
}

func (d *Display) emit(text string) {
	if text != "" {
		fmt.Fprint(d.out, text)
	}
}

func (d *Display) erase() string {
	if d.drawn == 0 {
		return ""
	}
	up := d.drawn
	d.drawn = 0
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", up)
}

func (d *Display) draw() string {
	if !d.live || d.midLine || len(d.tasks) == 0 {
		return ""
	}
	width, height := d.measure()
	rows := d.rows(width-1, max(height-2, 1), time.Now())
	d.drawn = len(rows)
	// With wrapping off, a row of wide characters still takes one line.
	return "\x1b[?7l" + strings.Join(rows, "\n") + "\n\x1b[?7h"
}
