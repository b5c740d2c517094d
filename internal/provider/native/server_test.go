package native

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/provider/hosting"
)

func TestTheShortWayPlansAsTheFrameworkDoes(t *testing.T) {
	ctx, p := t.Context(), New(hosting.Options{})
	s := &session{token: "token"}
	p.session.Store(s)
	short, long := p.Server(), providerserver.NewProtocol6(preconfigured{p, s})()
	if _, err := long.GetProviderSchema(ctx, &tfprotov6.GetProviderSchemaRequest{}); err != nil {
		t.Fatal(err)
	} else if _, err := long.ConfigureProvider(ctx, &tfprotov6.ConfigureProviderRequest{}); err != nil {
		t.Fatal(err)
	}
	value := func(text string) *tfprotov6.DynamicValue { return &tfprotov6.DynamicValue{JSON: []byte(text)} }
	const machine = `{"name": "vm", "image": "debian:13", %s}`
	protected := fmt.Sprintf(machine, `"protect": true, "networks": [{"mac": "52:54:00:00:00:01"}]`)
	for name, c := range map[string]struct{ state, config, private string }{
		"a create":              {"null", fmt.Sprintf(machine, `"disks": {"a": {"size": "1G"}}, "user_data_wo": "#!/bin/sh", "user_data_wo_version": 1`), ""},
		"a refused change":      {protected, fmt.Sprintf(machine, `"cpus": 2`), `{"later.key": "MQ=="}`},
		"a repair":              {protected, protected, `{"guestform.v1": "eyJpbmNvbXBsZXRlIjp0cnVlfQ=="}`},
		"a destroy":             {fmt.Sprintf(machine, `"disk": "1G"`), "null", `{"schema_version": 1}`},
		"a protected's destroy": {protected, "null", ""},
	} {
		req := &tfprotov6.PlanResourceChangeRequest{
			TypeName: machineType, PriorState: value(c.state), Config: value(c.config), ProposedNewState: value(c.config), PriorPrivate: []byte(c.private),
		}
		got, err := short.PlanResourceChange(ctx, req)
		want, _ := long.PlanResourceChange(ctx, req)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s (%v):\n got %+v\nwant %+v", name, err, got, want)
		}
	}
	if fields := reflect.TypeFor[machineModel]().NumField(); fields != len(layout().schema.Attributes) {
		t.Errorf("the model has %d fields, and the schema %d attributes", fields, len(layout().schema.Attributes))
	}
}
