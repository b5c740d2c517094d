package dialect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

func (s *server) UpgradeResourceState(_ context.Context, req *tfprotov6.UpgradeResourceStateRequest) (*tfprotov6.UpgradeResourceStateResponse, error) {
	c, err := s.call(s.resources, req.TypeName)
	if err != nil {
		return nil, err
	}
	state := c.upgrade(req.Version, req.RawState)
	return &tfprotov6.UpgradeResourceStateResponse{UpgradedState: state, Diagnostics: c.report()}, nil
}

func (s *server) MoveResourceState(_ context.Context, req *tfprotov6.MoveResourceStateRequest) (*tfprotov6.MoveResourceStateResponse, error) {
	c, err := s.call(s.resources, req.TargetTypeName)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(c.Names, req.SourceTypeName) || !strings.HasSuffix(req.SourceProviderAddress, "/"+strings.ToLower(s.Source)) {
		c.fail(c.cannot("move to"), fmt.Errorf("a %s is another kind of resource: use a removed block and an import block", req.SourceTypeName))
	}
	state := c.upgrade(req.SourceSchemaVersion, req.SourceState)
	return &tfprotov6.MoveResourceStateResponse{TargetState: state, TargetPrivate: req.SourcePrivate, Diagnostics: c.report()}, nil
}

// upgrade fits what any release of the line has stored to the declared schema.
func (c *Call) upgrade(version int64, raw *tfprotov6.RawState) *tfprotov6.DynamicValue {
	var state map[string]any
	var err error
	switch {
	case version > int64(c.Version):
		err = fmt.Errorf("its state has schema version %d, and guestform reads up to %d: upgrade guestform, or add -upstream", version, c.Version)
	case raw == nil || len(raw.JSON) == 0:
		err = errors.New("its state is from before Terraform 0.12: run `guestform apply -refresh-only -upstream` once")
	default:
		state, err = decodeObject(raw.JSON)
	}
	if c.fail(c.cannot("read"), err) || state == nil {
		return nil
	}
	if c.Upgrade != nil {
		c.Upgrade(state)
	}
	if c.Plain == nil {
		c.Fields.fill(state)
	}
	return c.pack(state, c.outer)
}

// fill adds the fields that came after the release which wrote object.
func (f Fields) fill(object map[string]any) {
	for name, field := range f {
		value, present := object[name]
		list, isList := value.([]any)
		switch {
		case field.isBlock() && !isList:
			object[name] = []any{}
		case !present && field.sdk.Default != nil:
			object[name] = field.sdk.Default
		case !present && field.sdk.Computed && (field.sdk.Type == schema.TypeList || field.sdk.Type == schema.TypeSet):
			// The SDK would plan a computed list that the state lacks as unknown.
			object[name] = []any{}
		case !present && field.sdk.Computed && field.sdk.Type == schema.TypeMap:
			object[name] = map[string]any{}
		}
		for _, element := range list {
			if inner, ok := element.(map[string]any); ok {
				field.fields.fill(inner)
			}
		}
	}
}
