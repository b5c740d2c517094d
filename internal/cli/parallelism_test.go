package cli

import (
	"testing"

	tfjson "github.com/hashicorp/terraform-json"
)

func TestWhatNothingHoldsBack(t *testing.T) {
	inner := &tfjson.ConfigModule{Resources: []*tfjson.ConfigResource{{Address: "terraform_data.set", Provisioners: []*tfjson.ConfigProvisioner{{Type: "local-exec"}}}}}
	config := &tfjson.Config{RootModule: &tfjson.ConfigModule{ModuleCalls: map[string]*tfjson.ModuleCall{"m": {Module: inner}}}}
	for _, c := range []struct {
		address, provider string
		action            tfjson.Action
		want              int
	}{
		{"guestform_machine.vm[0]", "registry.opentofu.org/guestform/guestform", tfjson.ActionCreate, 0},
		{"local_file.hosts", "registry.terraform.io/hashicorp/local", tfjson.ActionCreate, 0},
		{"terraform_data.set[1]", "terraform.io/builtin/terraform", tfjson.ActionCreate, 0},
		{`module.m["a\"]"].terraform_data.set[1]`, "terraform.io/builtin/terraform", tfjson.ActionCreate, 1},
		{"dns_a_record_set.vm", "registry.terraform.io/hashicorp/dns", tfjson.ActionNoop, 0},
		{"dns_a_record_set.vm", "registry.terraform.io/hashicorp/dns", tfjson.ActionDelete, 1},
		{"data.dns_a_record_set.vm", "registry.terraform.io/hashicorp/dns", tfjson.ActionRead, 1},
	} {
		plan := &tfjson.Plan{Config: config, ResourceChanges: []*tfjson.ResourceChange{
			{Address: c.address, ProviderName: c.provider, Change: &tfjson.Change{Actions: tfjson.Actions{c.action}}},
		}}
		if got := unrestrained(plan, func(source string) bool { return source == "guestform/guestform" }); got != c.want {
			t.Errorf("%s of %s counts %d, want %d", c.action, c.address, got, c.want)
		}
	}
}
