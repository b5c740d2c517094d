package native

import (
	"errors"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/guestform/guestform/internal/machine"
)

// fail reports err, if there is one, at the argument that it blames.
func fail(diags *diag.Diagnostics, summary string, err error) bool {
	if err == nil {
		return false
	}
	if blamed, ok := errors.AsType[*machine.ArgError](err); ok {
		diags.AddAttributeError(path.Root(blamed.Arg), summary, sentence(err.Error()))
	} else {
		diags.AddError(summary, sentence(err.Error()))
	}
	return true
}

func warn(diags *diag.Diagnostics, notes []machine.Note) {
	for _, note := range notes {
		diags.AddWarning(note.Summary, sentence(note.Detail))
	}
}

// sentence capitalises a Go error, unless it starts with a name or a URL.
func sentence(text string) string {
	first, _, _ := strings.Cut(text, " ")
	switch first {
	case "a", "an", "the", "this", "it", "its", "cannot", "gave", "interrupted", "machine", "machines", "volume", "network", "there", "only", "no", "you":
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}

// series joins words as a sentence would.
func series(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}
