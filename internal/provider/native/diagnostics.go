package native

import (
	"errors"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/project"
)

// fail reports each fault in err at the argument that it blames.
func fail(diags *diag.Diagnostics, summary string, err error) bool {
	for _, fault := range machine.Split(err) {
		if holder, ok := errors.AsType[*machine.NameTakenError](fault); ok {
			// The engine does not tell a provider the address that an import block needs.
			holder.Address, _ = project.AddressOf(".", "guestform_"+holder.What, holder.Name)
		}
		if arg := machine.Blamed(fault); arg != "" {
			diags.AddAttributeError(path.Root(arg), summary, sentence(fault.Error()))
		} else {
			diags.AddError(summary, sentence(fault.Error()))
		}
	}
	return err != nil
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
	case "a", "an", "the", "this", "it", "its", "cannot", "gave", "interrupted", "machine", "machines", "volume", "network", "node", "storage", "there", "only", "no", "you":
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}
