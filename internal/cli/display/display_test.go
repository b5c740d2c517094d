package display

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/guestform/guestform/internal/progress"
)

func TestPlainLines(t *testing.T) {
	var out strings.Builder
	d := New(&out)
	defer d.Animate()()
	sink := progress.Sink(d.Send)
	for n := range int64(100) {
		sink.Step("web", "booting")
		sink.Send(progress.Event{Subject: "image", Text: "downloading", Bytes: n << 20, Total: 100 << 20})
		sink.Send(progress.Event{Kind: progress.Notice, Text: "No KVM."})
	}
	d.tasks[1].printed = time.Now().Add(-transferInterval)
	sink.Send(progress.Event{Subject: "image", Text: "downloading", Bytes: 100 << 20, Total: 100 << 20})
	sink.Step("web", "two\nlines \x1b[31min red")
	d.tasks[0].started = time.Now().Add(-62 * time.Second)
	sink.Finish("web", "ready", true)
	want := "web: booting\nimage: downloading 0% of 100.0 MiB\nNote: No KVM.\nimage: downloading 100% of 100.0 MiB\n" +
		"web: two lines in red\nweb: ready (1m2s)\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

var erasure = regexp.MustCompile(`\r\x1b\[(\d+)A\x1b\[J`)

// screen returns what a terminal shows after output.
func screen(output string) string {
	output = strings.NewReplacer("\x1b[?7l", "", "\x1b[?7h", "").Replace(output)
	for at := erasure.FindStringSubmatchIndex(output); at != nil; at = erasure.FindStringSubmatchIndex(output) {
		up, _ := strconv.Atoi(output[at[2]:at[3]])
		lines := strings.SplitAfter(output[:at[0]], "\n")
		output = strings.Join(lines[:len(lines)-1-up], "") + output[at[1]:]
	}
	return output
}

func TestRowsStayBelowOtherOutput(t *testing.T) {
	var out strings.Builder
	d := New(&out)
	d.measure = func() (int, int) { return 80, 24 }
	shows := func(pattern string) {
		t.Helper()
		d.frame()
		d.mu.Lock()
		defer d.mu.Unlock()
		if got := screen(out.String()); !regexp.MustCompile(`\A` + pattern + `\z`).MatchString(got) {
			t.Errorf("the screen is %q, want %q", got, pattern)
		}
	}
	stop := d.Animate()
	sink := progress.Sink(d.Send)
	sink.Step("web", "booting")
	sink.Step("db", "booting")
	fmt.Fprintln(d.Above(&out), "first")
	shows(`first\n. web +\ds  booting\n. db +\ds  booting\n`)
	sink.Finish("web", "ready", true)
	fmt.Fprint(d.Above(&out), "a prompt: ")
	shows(`first\n✓ web: ready.*\na prompt: `)
	fmt.Fprintln(d.Above(&out), "answered")
	shows(`(?s).*answered\n. db +\ds  booting\n`)
	stop()
	shows(`first\n✓ web: ready.*\na prompt: answered\n`)
}

func TestRowsFitAnyTerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := New(&strings.Builder{})
		for i := range rapid.IntRange(1, 40).Draw(t, "tasks") {
			d.Send(progress.Event{
				Subject: fmt.Sprint(i, " ", rapid.String().Draw(t, "subject")), Text: rapid.String().Draw(t, "text"),
				Bytes: rapid.Int64Range(0, 1<<40).Draw(t, "bytes"), Total: rapid.Int64Range(0, 1<<40).Draw(t, "total"),
			})
		}
		width, height := rapid.IntRange(0, 200).Draw(t, "width"), rapid.IntRange(1, 50).Draw(t, "height")
		rows := d.rows(width, height, time.Now())
		if len(rows) != min(height, len(d.tasks)) {
			t.Fatalf("%d rows for %d tasks", len(rows), len(d.tasks))
		}
		for _, row := range rows {
			if length(row) > width || strings.ContainsAny(row, "\r\n\x1b") {
				t.Fatalf("%q does not fit", row)
			}
		}
	})
}
