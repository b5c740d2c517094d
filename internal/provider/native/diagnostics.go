package native

import (
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// fail reports each fault in err at the argument that it blames.
func fail(diags *diag.Diagnostics, summary string, err error) bool {
	for _, fault := range machine.Split(err) {
		if holder, ok := errors.AsType[*machine.NameTakenError](fault); ok {
			// The engine does not tell a provider the address that an import block needs.
			holder.Address, _ = project.AddressOf(".", "guestform_"+holder.What, holder.Name)
		}
		if arg := machine.Blamed(fault); arg != "" {
			diags.AddAttributeError(path.Root(arg), summary, hosting.Sentence(fault.Error()))
		} else {
			diags.AddError(summary, hosting.Sentence(fault.Error()))
		}
	}
	return err != nil
}

func warn(diags *diag.Diagnostics, notes []machine.Note) {
	for _, note := range notes {
		diags.AddWarning(note.Summary, hosting.Sentence(note.Detail))
	}
}
