package display

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
)

// Colours, as SGR parameters.
const (
	dim    = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

const spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

// rows lays the tasks out in at most width columns and height rows.
func (d *Display) rows(width, height int, now time.Time) []string {
	shown := d.tasks
	if len(shown) > height {
		// Transfers go first: they are what the others are waiting for.
		var transfers, others []*task
		for _, t := range d.tasks {
			if t.Bytes > 0 {
				transfers = append(transfers, t)
			} else {
				others = append(others, t)
			}
		}
		shown = append(transfers, others...)[:height-1]
	}
	nameWidth := 0
	for _, t := range shown {
		nameWidth = min(max(nameWidth, length(t.Subject)), width/3)
	}
	frames := []rune(spinner)
	frame := string(frames[now.UnixMilli()/frameInterval.Milliseconds()%int64(len(frames))])
	var rows []string
	for _, t := range shown {
		head := fmt.Sprintf("%-*s", nameWidth, clip(t.Subject, nameWidth))
		clock := fmt.Sprintf("%5s", elapsed(now.Sub(t.started)))
		room := width - length(frame+" "+head+" "+clock+"  ")
		if room < 4 {
			rows = append(rows, clip(frame+" "+t.Subject, width))
			continue
		}
		rows = append(rows, d.paint(cyan, frame)+" "+head+" "+d.paint(dim, clock)+"  "+activity(t.Event, room))
	}
	if hidden := len(d.tasks) - len(shown); hidden > 0 {
		rows = append(rows, d.paint(dim, clip(fmt.Sprintf("  and %d more", hidden), width)))
	}
	return rows
}

// activity describes a step in room columns. A transfer gives up its byte
// counts first, then its bar, and its percentage last.
func activity(e progress.Event, room int) string {
	if e.Total <= 0 {
		return clip(strings.TrimSpace(e.Text+" "+amount(e)), room)
	}
	done := min(max(float64(e.Bytes)/float64(e.Total), 0), 1)
	percent := fmt.Sprintf(" %3d%%", int(done*100))
	counts := fmt.Sprintf(" %10s of %s", size.Bytes(e.Bytes).Approx(), size.Bytes(e.Total).Approx())
	for _, tail := range []string{percent + counts, percent} {
		if cells := min(room-length(e.Text+" "+tail), 24); cells >= 8 {
			full := int(done * float64(cells))
			return e.Text + " " + strings.Repeat("█", full) + strings.Repeat("░", cells-full) + tail
		}
	}
	return strings.TrimSpace(clip(e.Text, room-length(percent)) + percent)
}

// amount says how far a transfer is, or nothing for any other step.
func amount(e progress.Event) string {
	switch {
	case e.Total > 0:
		return fmt.Sprintf("%d%% of %s", min(e.Bytes*100/e.Total, 100), size.Bytes(e.Total).Approx())
	case e.Bytes > 0:
		return size.Bytes(e.Bytes).Approx()
	}
	return ""
}

func elapsed(d time.Duration) string { return d.Truncate(time.Second).String() }

func (d *Display) paint(color, text string) string {
	if !d.color {
		return text
	}
	return "\x1b[" + color + "m" + text + "\x1b[0m"
}

func length(text string) int { return utf8.RuneCountInString(text) }

func clip(text string, width int) string {
	switch {
	case length(text) <= width:
		return text
	case width < 1:
		return ""
	}
	return string([]rune(text)[:width-1]) + "…"
}

// oneLine keeps text, which may quote a guest, from moving the cursor.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, Uncolored(text))
}

var colorCode = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// Uncolored returns text without its colour codes.
func Uncolored(text string) string { return colorCode.ReplaceAllString(text, "") }
