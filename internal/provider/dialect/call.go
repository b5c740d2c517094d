package dialect

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// Call is one request of the engine's about one resource.
type Call struct {
	*Session
	// Type is the resource's type, as the files name it.
	Type string
	// Private is saved with what a hook leaves in it.
	Private Private
	Change  Change

	codec
	source string
	// subject is how an error names the resource.
	subject string
	diags   []*tfprotov6.Diagnostic
	// checking says that the plan has a change in it, which verdict is about.
	checking bool
	verdict  hosting.Verdict
}

type callKey struct{}

// in returns a context through which the SDK hands c back to the hooks.
func (c *Call) in(ctx context.Context) context.Context { return context.WithValue(ctx, callKey{}, c) }

func callIn(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}

// Warn gives the user a warning, from any hook.
func (c *Call) Warn(summary, format string, a ...any) {
	c.add(&tfprotov6.Diagnostic{Severity: tfprotov6.DiagnosticSeverityWarning, Summary: summary, Detail: hosting.Sentence(fmt.Sprintf(format, a...))})
}

// WarnOf gives each note as a warning.
func (c *Call) WarnOf(notes []machine.Note) {
	for _, note := range notes {
		c.Warn(note.Summary, "%s", note.Detail)
	}
}

func (c *Call) add(d *tfprotov6.Diagnostic) {
	if !slices.ContainsFunc(c.diags, func(given *tfprotov6.Diagnostic) bool { return given.Summary == d.Summary && given.Detail == d.Detail }) {
		c.diags = append(c.diags, d)
	}
}

// fail reports each fault in err at the argument that it blames, and whether there is any.
func (c *Call) fail(summary string, err error) bool {
	for _, fault := range machine.Split(err) {
		c.add(&tfprotov6.Diagnostic{
			Severity: tfprotov6.DiagnosticSeverityError, Summary: summary, Detail: hosting.Sentence(fault.Error()), Attribute: c.Fields.pathTo(machine.Blamed(fault)),
		})
	}
	return err != nil
}

func (c *Call) cannot(verb string) string { return "Cannot " + verb + " " + c.subject }

func (c *Call) cannotPlan(exists bool) string {
	return c.cannot(map[bool]string{false: "create", true: "change"}[exists])
}

func (c *Call) refuse(r Refusal) {
	c.fail("Not supported by guestform", machine.Argf(r.Path, "%s %s", r.Message(c.source, c.Type), UpstreamFix))
}

// hear takes the SDK's diagnostics.
func (c *Call) hear(diags []*tfprotov5.Diagnostic) {
	for _, d := range diags {
		c.add(&tfprotov6.Diagnostic{Severity: tfprotov6.DiagnosticSeverity(d.Severity), Summary: d.Summary, Detail: d.Detail, Attribute: d.Attribute})
	}
}

func (c *Call) failed() bool {
	return c.err != nil || slices.ContainsFunc(c.diags, func(d *tfprotov6.Diagnostic) bool { return d.Severity == tfprotov6.DiagnosticSeverityError })
}

// report returns what the engine is told.
func (c *Call) report() []*tfprotov6.Diagnostic {
	c.fail(c.cannot("handle"), c.err)
	return c.diags
}

// open takes our part of the private state, and returns the SDK's.
func (c *Call) open(private []byte) []byte {
	ours, rest, err := ReadPrivate(private)
	c.Private = ours
	c.keep(err)
	return rest
}
