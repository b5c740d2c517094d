package native

import (
	"context"
	"encoding/json"

	"github.com/hashicorp/terraform-plugin-framework/diag"
)

// memo is what a resource keeps in the engine's private state.
type memo struct {
	// Declared names the arguments of a machine that its configuration set when
	// it was last applied: see machineModel.declared.
	Declared []string `json:"declared,omitempty"`
	// Adopted marks a machine that guestform did not make.
	Adopted bool `json:"adopted,omitempty"`
	// Unready marks a machine whose last boot was waited for in vain.
	Unready bool `json:"unready,omitempty"`
	// Interrupted marks one whose last change did not finish, and Incomplete one
	// that is half made or half deleted. Each refresh finds these out anew.
	Interrupted bool `json:"interrupted,omitempty"`
	Incomplete  bool `json:"incomplete,omitempty"`
	// Unguarded marks one whose filters are not as they should be. So does each refresh.
	Unguarded bool `json:"unguarded,omitempty"`
	// WasRunning says that the interrupted change was to leave an adopted machine running.
	WasRunning bool `json:"was_running,omitempty"`
	// Pin is an image's hold on its base.
	Pin string `json:"pin,omitempty"`
	// StorageID identifies a volume's pool.
	StorageID string `json:"storage_id,omitempty"`
}

const memoKey = "guestform.v1"

// PinIn returns an image's pin, given its private data as the state has it.
func PinIn(private []byte) string {
	var keys map[string][]byte
	var m memo
	// An image without a pin has no such data.
	_ = json.Unmarshal(private, &keys)
	_ = json.Unmarshal(keys[memoKey], &m)
	return m.Pin
}

type privateState interface {
	GetKey(context.Context, string) ([]byte, diag.Diagnostics)
	SetKey(context.Context, string, []byte) diag.Diagnostics
}

// readMemo returns the zero memo where there is none, which errs towards
// leaving things alone.
func readMemo(ctx context.Context, private privateState) (m memo) {
	data, _ := private.GetKey(ctx, memoKey)
	_ = json.Unmarshal(data, &m)
	return m
}

func (m memo) save(ctx context.Context, private privateState) diag.Diagnostics {
	data, _ := json.Marshal(m) // this type always marshals
	return private.SetKey(ctx, memoKey, data)
}
