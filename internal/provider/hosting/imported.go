package hosting

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
)

// Imported is an object as the engine's import would put it into the state.
type Imported struct {
	SchemaVersion int64           `json:"schema_version"`
	Attributes    json.RawMessage `json:"attributes"`
	Private       []byte          `json:"private,omitempty"`
}

// ErrorsIn returns the errors among the diagnostics of a provider that is called without an engine.
func ErrorsIn(diags []*tfprotov6.Diagnostic) (err error) {
	for _, d := range diags {
		if d.Severity == tfprotov6.DiagnosticSeverityError {
			err = errors.Join(err, fmt.Errorf("%s: %s", d.Summary, d.Detail))
		}
	}
	return err
}
