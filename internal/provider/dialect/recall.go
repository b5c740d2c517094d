package dialect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// Lost is a guest that the project made and its state lacks.
type Lost struct {
	Type string
	// Planned are the values that a plan would create it with.
	Planned            json.RawMessage
	Identity, ID, Node string
}

// Recall returns a lost guest as its create would have put it into the state. An import
// alone would lack what no hypervisor records, such as the template that it came from.
func (p *Provider) Recall(ctx context.Context, project owner.Project, driver machine.Driver, lost Lost) (hosting.Imported, error) {
	s := &server{catalogue: newCatalogue(p), session: &Session{Project: project, Driver: driver}}
	defer s.Close()
	c, err := s.call(s.resources, lost.Type)
	if err != nil {
		return hosting.Imported{}, err
	}
	found, err := s.ImportResourceState(ctx, &tfprotov6.ImportResourceStateRequest{TypeName: lost.Type, ID: c.Guest.ImportID(lost.Node, lost.ID)})
	if err != nil {
		return hosting.Imported{}, err
	} else if err := hosting.ErrorsIn(found.Diagnostics); err != nil {
		return hosting.Imported{}, err
	}
	stub := found.ImportedResources[0]
	state := c.tree(stub.State)
	planned, err := decodeObject(lost.Planned)
	if err != nil {
		return hosting.Imported{}, fmt.Errorf("cannot read the plan: %w", err)
	}
	for name, value := range planned {
		// The import of a Plain type has arguments that the files leave out.
		if name != "id" && (value != nil || c.Plain != nil && c.Fields[name].Facts().Nullable) {
			state[name] = value
		}
	}
	private := c.open(stub.Private)
	c.Private.Identity, c.Private.Imported = lost.Identity, false
	read, err := s.ReadResource(ctx, &tfprotov6.ReadResourceRequest{TypeName: lost.Type, CurrentState: c.pack(state, c.outer), Private: c.Private.into(private)})
	if err != nil {
		return hosting.Imported{}, err
	}
	value := c.value(read.NewState)
	if err = errors.Join(hosting.ErrorsIn(read.Diagnostics), c.err); err == nil && value.IsNull() {
		err = errors.New("it has just been deleted: run the command again")
	}
	return hosting.Imported{SchemaVersion: int64(c.Version), Attributes: hosting.PlanJSON(value), Private: read.Private}, err
}
