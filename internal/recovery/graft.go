package recovery

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/provider/hosting"
)

// place is where a resource goes in a state.
type place struct {
	module, name, provider string
	// key is its count index or for_each key, if it has one.
	key json.RawMessage
	// sensitive names the arguments that have a sensitive value. If the state lacks
	// that, the engine plans an update that changes nothing else.
	sensitive []string
}

type pathStep struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

// Graft is an object on its way into the state.
type Graft struct {
	Want     Want
	Imported hosting.Imported
}

// record is an object of a state file. What is not set stays as the engine wrote it.
type record map[string]json.RawMessage

// field returns the zero value for one that is missing.
func field[T string | uint64 | []record](r record, name string) (v T) {
	_ = json.Unmarshal(r[name], &v) // the engine has written it, and engine.ParseState read it
	return v
}

func setField[T string | uint64 | []record | [][]pathStep](r record, name string, v T) {
	r[name], _ = json.Marshal(v) // none of these can fail
}

// Grafted returns the successor of a state, which may be empty, with grafts in it.
// Each takes the place of what the state has at its address.
func Grafted(text []byte, grafts []Graft) ([]byte, error) {
	state := record{}
	if len(bytes.TrimSpace(text)) == 0 {
		setField(state, "version", uint64(4))
	} else if err := json.Unmarshal(text, &state); err != nil {
		return nil, fmt.Errorf("cannot read the state: %w", err)
	}
	if field[string](state, "lineage") == "" {
		setField(state, "lineage", uuid.NewString())
	}
	setField(state, "serial", field[uint64](state, "serial")+1)
	resources := field[[]record](state, "resources")
	for _, g := range grafts {
		at := g.Want.place
		names := map[string]string{"module": at.module, "mode": "managed", "type": g.Want.resourceType(), "name": at.name}
		i := slices.IndexFunc(resources, func(r record) bool {
			for name, value := range names {
				if field[string](r, name) != value {
					return false
				}
			}
			return true
		})
		if i < 0 {
			i, resources = len(resources), append(resources, record{})
			for name, value := range names {
				setField(resources[i], name, value)
			}
			setField(resources[i], "provider", at.provider)
		}
		if err := g.addTo(resources[i]); err != nil {
			return nil, err
		}
	}
	setField(state, "resources", resources)
	return json.Marshal(state)
}

func (g Graft) addTo(resource record) error {
	var instance record
	data, err := json.Marshal(g.Imported)
	if err == nil {
		err = json.Unmarshal(data, &instance)
	}
	if err != nil {
		return err
	}
	at := g.Want.place
	if at.key != nil {
		instance["index_key"] = at.key
	}
	paths := [][]pathStep{}
	for _, name := range at.sensitive {
		paths = append(paths, []pathStep{{"get_attr", name}})
	}
	setField(instance, "sensitive_attributes", paths)
	// OpenTofu names a provider with for_each in each instance instead.
	if field[string](resource, "provider") == "" {
		setField(instance, "provider", at.provider)
	}
	others := slices.DeleteFunc(field[[]record](resource, "instances"), func(old record) bool {
		return bytes.Equal(old["index_key"], at.key) && field[string](old, "deposed") == ""
	})
	setField(resource, "instances", append(others, instance))
	return nil
}
