package engine

import (
	"bytes"
	"cmp"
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
	// Provider is its provider configuration, such as provider["host/a/b"].alias.
	Provider string
	// Deposed marks the old object of an unfinished create_before_destroy.
	Deposed    bool
	Attributes json.RawMessage
	// Private is what the provider keeps beside the attributes.
	Private []byte
}

// Resource is a managed resource in the state, with its objects.
type Resource struct {
	// Module is the address of its module instance, and empty in the root.
	Module, Type, Name string
	Objects            []Object
}

// Object is an Instance, and what else the state says of it.
type Object struct {
	Instance
	// Key is its count index or for_each key, as JSON, if it has one.
	Key json.RawMessage
	// Dependencies are the addresses of resources, without any instance keys.
	Dependencies []string
	// Sensitive are the paths of its sensitive values, such as "users.0.password".
	Sensitive []string
}

// Address is as the engine writes it, such as module.a["b"].type.c.
func (r Resource) Address() string { return strings.TrimPrefix(r.Module+"."+r.Type+"."+r.Name, ".") }

// ParseState returns the managed objects of a state file. Empty input is an
// empty state.
func ParseState(data []byte) ([]Instance, error) {
	resources, err := ParseResources(data)
	var instances []Instance
	for _, resource := range resources {
		for _, object := range resource.Objects {
			instances = append(instances, object.Instance)
		}
	}
	return instances, err
}

// ParseResources is ParseState, by resource.
func ParseResources(data []byte) ([]Resource, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, nil
	}
	var state struct {
		Version    int
		Encryption string `json:"encryption_version"`
		Resources  []struct {
			Module, Mode, Type, Name, Provider string
			Instances                          []struct {
				Key               json.RawMessage `json:"index_key"`
				Deposed, Provider string
				Attributes        json.RawMessage
				Dependencies      []string
				Private           []byte
				Sensitive         [][]pathStep `json:"sensitive_attributes"`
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
	var resources []Resource
	for _, stored := range state.Resources {
		if stored.Mode != "managed" {
			continue
		}
		r := Resource{Module: stored.Module, Type: stored.Type, Name: stored.Name}
		for _, object := range stored.Instances {
			o := Object{
				Instance: Instance{
					Address: r.Address() + indexSuffix(object.Key), Type: r.Type, Provider: cmp.Or(object.Provider, stored.Provider),
					Deposed: object.Deposed != "", Attributes: object.Attributes, Private: object.Private,
				},
				Key: object.Key, Dependencies: object.Dependencies,
			}
			for _, path := range object.Sensitive {
				o.Sensitive = append(o.Sensitive, joinPath(path))
			}
			r.Objects = append(r.Objects, o)
		}
		resources = append(resources, r)
	}
	return resources, nil
}

// pathStep holds an attribute's name, or an index with its type.
type pathStep struct{ Value json.RawMessage }

func joinPath(path []pathStep) string {
	names := make([]string, len(path))
	for i, step := range path {
		var index pathStep
		if json.Unmarshal(step.Value, &index) == nil {
			step = index
		}
		if json.Unmarshal(step.Value, &names[i]) != nil {
			names[i] = string(step.Value)
		}
	}
	return strings.Join(names, ".")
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
