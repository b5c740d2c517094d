package native

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// Recalled is what the hypervisor cannot tell an import.
type Recalled struct {
	// Unready says that nobody saw the machine become ready.
	Unready bool
	// Protect and Node are the arguments of a volume, and Image those of an image.
	Protect bool
	Node    string
	Image   machine.ImageSpec
	// Pin is the image's hold, and TemplateID the copy that has it.
	Pin        string
	TemplateID int
}

// preconfigured is a provider that has its session already.
type preconfigured struct {
	*Provider
	session *session
}

func (p preconfigured) Configure(_ context.Context, _ provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	resp.ResourceData = p.session
}

// Recall imports and reads the object with this id, as an engine would ask the provider to.
func Recall(ctx context.Context, project owner.Project, driver machine.Driver, what, id string, recalled Recalled) (hosting.Imported, error) {
	server := providerserver.NewProtocol6(preconfigured{New(hosting.Options{}), &session{project: project, driver: driver, recalled: recalled}})()
	name := "guestform_" + what
	schemas, err := server.GetProviderSchema(ctx, &tfprotov6.GetProviderSchemaRequest{})
	if err == nil {
		_, err = server.ConfigureProvider(ctx, &tfprotov6.ConfigureProviderRequest{})
	}
	if err != nil {
		return hosting.Imported{}, err
	}
	found, err := server.ImportResourceState(ctx, &tfprotov6.ImportResourceStateRequest{TypeName: name, ID: id})
	if err != nil {
		return hosting.Imported{}, err
	} else if err := hosting.ErrorsIn(found.Diagnostics); err != nil {
		return hosting.Imported{}, err
	}
	stub, schema := found.ImportedResources[0], schemas.ResourceSchemas[name]
	read, err := server.ReadResource(ctx, &tfprotov6.ReadResourceRequest{TypeName: name, CurrentState: stub.State, Private: stub.Private})
	if err != nil {
		return hosting.Imported{}, err
	} else if err := hosting.ErrorsIn(read.Diagnostics); err != nil {
		return hosting.Imported{}, err
	}
	state, err := read.NewState.Unmarshal(schema.ValueType())
	if err == nil && state.IsNull() {
		err = errors.New("it has just been deleted: run the command again")
	}
	return hosting.Imported{SchemaVersion: schema.Version, Attributes: hosting.PlanJSON(state), Private: read.Private}, err
}
