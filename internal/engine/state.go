package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Instance is one object of a managed resource in the state.
type Instance struct {
	// Address is as the engine writes it, such as module.a.type.b["c"].
	Address string
	Type    string
	// Deposed marks the old object of an unfinished create_before_destroy.
	Deposed    bool
	Attributes json.RawMessage
	// Private is what the provider keeps beside the attributes.
	Private []byte
}

// ParseState returns the managed objects of a state file. Empty input is an
// empty state.
func ParseState(data []byte) ([]Instance, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, nil
	}
	var state struct {
		Version    int
		Encryption string `json:"encryption_version"`
		Resources  []struct {
			Module, Mode, Type, Name string
			Instances                []struct {
				Key        json.RawMessage `json:"index_key"`
				Deposed    string
				Attributes json.RawMessage
				Private    []byte
			}
		}
	}
	if err := json.Unmarshal(data, &state); err != nil {
		return nil, fmt.Errorf("it is not a state file: %w", err)
	}
	if state.Encryption != "" {
		return nil, errors.New("it is encrypted, so only the engine can read it: name it in a local backend's path instead")
	}
	if state.Version != 4 {
		return nil, fmt.Errorf("it has format %d, and this release reads format 4: upgrade guestform", state.Version)
	}
	var instances []Instance
	for _, resource := range state.Resources {
		if resource.Mode != "managed" {
			continue
		}
		address := strings.TrimPrefix(resource.Module+"."+resource.Type+"."+resource.Name, ".")
		for _, object := range resource.Instances {
			instances = append(instances, Instance{
				Address: address + indexSuffix(object.Key), Type: resource.Type,
				Deposed: object.Deposed != "", Attributes: object.Attributes, Private: object.Private,
			})
		}
	}
	return instances, nil
}

func indexSuffix(key json.RawMessage) string {
	var text string
	switch {
	case len(key) == 0 || string(key) == "null":
		return ""
	case json.Unmarshal(key, &text) == nil:
		return "[" + strings.NewReplacer("${", "$${", "%{", "%%{").Replace(fmt.Sprintf("%q", text)) + "]"
	}
	return "[" + string(key) + "]"
}
