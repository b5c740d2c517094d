package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/guestform/guestform/internal/check"
)

// warn shows the warnings of a plan's check.
func (c *change) warn(warnings []string) error {
	for _, warning := range warnings {
		var err error
		if c.request.json {
			err = message{Level: "warn", Message: "Warning: " + warning, Type: "diagnostic", Diagnostic: diagnose("warning", warning)}.send(c.Stdout)
		} else {
			_, err = fmt.Fprintf(c.Stdout, "\nWarning: %s\n", warning)
		}
		if err != nil {
			return fmt.Errorf("cannot show the plan's warnings: %w", err)
		}
	}
	return nil
}

// showEffects says what a plan does to the machines and the data that exist.
func (c *change) showEffects(effects []check.Effect) error {
	if len(effects) == 0 {
		return nil
	}
	write := effectsAsText
	if c.request.json {
		write = effectsAsJSON
	}
	if err := write(c.Stdout, effects); err != nil {
		return fmt.Errorf("cannot show the plan's summary: %w", err)
	}
	return nil
}

func effectsAsText(out io.Writer, effects []check.Effect) error {
	var text strings.Builder
	text.WriteString("\nWhat this plan does to existing machines and data:\n\n")
	width := 0
	for _, e := range effects {
		width = max(width, len(e.Action))
	}
	for _, e := range effects {
		fmt.Fprintf(&text, "  %-*s  %s\n", width, e.Action, e.Subject())
		for _, loss := range e.Lost {
			fmt.Fprintf(&text, "  %*s    loses %s\n", width, "", loss)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func effectsAsJSON(out io.Writer, effects []check.Effect) error {
	for _, e := range effects {
		if err := (message{Level: "info", Message: string(e.Action) + " " + e.Subject(), Type: "guestform_effect", Effect: &e}).send(out); err != nil {
			return err
		}
	}
	return nil
}
