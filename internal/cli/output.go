package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/check"
	"github.com/guestform/guestform/internal/cli/display"
	"github.com/guestform/guestform/internal/engine"
)

// lineWriter passes the engine's output on by lines, each through edit.
type lineWriter struct {
	out io.Writer
	// edit returns what to write for a line; nothing drops it.
	edit    func(line string) string
	pending []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	whole := bytes.LastIndexByte(w.pending, '\n') + 1
	var edited strings.Builder
	for line := range strings.Lines(string(w.pending[:whole])) {
		edited.WriteString(w.edit(line))
	}
	w.pending = w.pending[whole:]
	if strings.HasSuffix(display.Uncolored(string(w.pending)), "Enter a value: ") {
		edited.Write(w.pending)
		w.pending = nil
	}
	_, err := io.WriteString(w.out, edited.String())
	return len(p), err
}

func (w *lineWriter) flush() {
	if len(w.pending) > 0 {
		_, _ = w.out.Write(w.pending)
		w.pending = nil
	}
}

var (
	heartbeat = regexp.MustCompile(`^(module\..*\.)?guestform_\w+\..*: Still \w+\.\.\. \[.*elapsed\]`)
	// A saved plan is applied even when it destroys, and the engine says so.
	appliedDestroy = regexp.MustCompile(`Apply complete! Resources: 0 added, 0 changed, `)
)

const destroyComplete = "Destroy complete! Resources: "

// applyText edits an apply's output for people. Beside live rows, the engine's
// "Still creating..." lines about our resources say nothing new.
func applyText(destroy, live bool) func(string) string {
	return func(line string) string {
		if live && heartbeat.MatchString(display.Uncolored(line)) {
			return ""
		}
		if destroy {
			return appliedDestroy.ReplaceAllLiteralString(line, destroyComplete)
		}
		return line
	}
}

// applyJSON edits an apply's -json stream. After a plan of our own, it drops the
// messages that the plan has sent, so that the two read as one run.
func applyJSON(destroy, planned bool) func(string) string {
	return func(line string) string {
		switch kind := messageType(line); {
		case planned && (kind == "version" || kind == "planned_change"):
			return ""
		case destroy && kind == "change_summary":
			line = strings.Replace(line, `"operation":"apply"`, `"operation":"destroy"`, 1)
			return appliedDestroy.ReplaceAllLiteralString(line, destroyComplete)
		}
		return line
	}
}

// firstVersionOnly keeps a plan that runs again after an init from opening its
// -json stream twice.
func firstVersionOnly() func(string) string {
	seen := false
	return func(line string) string {
		if messageType(line) == "version" {
			if seen {
				return ""
			}
			seen = true
		}
		return line
	}
}

func messageType(line string) string {
	var message struct{ Type string }
	_ = json.Unmarshal([]byte(line), &message) // other text has no type
	return message.Type
}

// message is a line of the engines' -json streams.
type message struct {
	Level      string      `json:"@level"`
	Message    string      `json:"@message"`
	Module     string      `json:"@module"`
	Timestamp  time.Time   `json:"@timestamp"`
	Type       string      `json:"type"`
	Diagnostic *diagnostic `json:"diagnostic,omitempty"`
	// Effect goes with the type "guestform_effect", which is our own.
	Effect *check.Effect `json:"effect,omitempty"`
}

type diagnostic struct {
	Severity string `json:"severity"`
	Summary  string `json:"summary"`
	Detail   string `json:"detail"`
}

func (m message) send(out io.Writer) error {
	m.Module, m.Timestamp = "guestform", time.Now()
	return json.NewEncoder(out).Encode(m)
}

func diagnose(severity, text string) *diagnostic {
	summary, detail, _ := strings.Cut(text, "\n")
	return &diagnostic{severity, summary, strings.TrimSpace(detail)}
}

// reportAsJSON writes err as the engines' -json streams write errors.
func reportAsJSON(out io.Writer, err error) error {
	for _, fault := range faults(err) {
		d := diagnose("error", fault.Error())
		if err := (message{Level: "error", Message: "Error: " + d.Summary, Type: "diagnostic", Diagnostic: d}).send(out); err != nil {
			return fmt.Errorf("%w (and it could not be written as JSON: %w)", fault, err)
		}
	}
	return engine.ExitError{Code: 1}
}
