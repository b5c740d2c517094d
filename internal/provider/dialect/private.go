package dialect

import (
	"encoding/json"
	"fmt"
	"strings"
)

// privateKey holds a Private in a resource's private state. Its value is JSON in base64,
// the only form that both of upstream's libraries accept. They drop it when they change
// the resource, so nothing may depend on its being there.
const (
	privatePrefix = "guestform.dialect."
	privateKey    = privatePrefix + "v1"
)

// Private is what a resource keeps beside its attributes.
type Private struct {
	// URL is the hypervisor that the resource was last seen on.
	URL string `json:"url,omitempty"`
	// Identity is the driver's handle of a guest.
	Identity string `json:"identity,omitempty"`
	// Incomplete has the next plan replace a guest that is half made or half deleted.
	Incomplete bool `json:"incomplete,omitempty"`
	// Unfinished has the next plan update a guest, even if no argument differs.
	Unfinished bool `json:"unfinished,omitempty"`
	// Imported says that a Plain type has its values from an import, and not yet from the files.
	Imported bool `json:"imported,omitempty"`
	// Notes are the dialect's own.
	Notes map[string]string `json:"notes,omitempty"`
}

// ReadPrivate returns ours in a resource's private state, and the rest of that.
func ReadPrivate(data []byte) (p Private, rest []byte, err error) {
	var keys map[string]json.RawMessage
	if len(data) > 0 {
		err = json.Unmarshal(data, &keys)
	}
	for key, raw := range keys {
		var ours []byte
		if key == privateKey {
			if err = json.Unmarshal(raw, &ours); err == nil {
				err = json.Unmarshal(ours, &p)
			}
		} else if strings.HasPrefix(key, privatePrefix) {
			return p, nil, fmt.Errorf("its private state has format %s, and this release reads v1: upgrade guestform", strings.TrimPrefix(key, privatePrefix))
		}
	}
	if err != nil {
		return p, nil, fmt.Errorf("its private state is damaged; remove it with `guestform state rm`, and import it again: %w", err)
	}
	if p.Notes == nil {
		p.Notes = map[string]string{}
	}
	if delete(keys, privateKey); len(keys) > 0 {
		rest, err = json.Marshal(keys)
	}
	return p, rest, err
}

// into returns the SDK's private state with p in it.
func (p Private) into(data []byte) []byte {
	// The SDK has written data, and plain fields cannot fail.
	var keys map[string]json.RawMessage
	if _ = json.Unmarshal(data, &keys); keys == nil {
		keys = map[string]json.RawMessage{}
	}
	ours, _ := json.Marshal(p)
	keys[privateKey], _ = json.Marshal(ours)
	data, _ = json.Marshal(keys)
	return data
}
