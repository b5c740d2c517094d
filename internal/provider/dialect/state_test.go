package dialect

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/provider/hosting"
)

func TestPrivateStateSuitsBothOfUpstreamsLibraries(t *testing.T) {
	stored := Private{Identity: "100.ab"}.into([]byte("null"))
	// The framework reads every value as JSON in base64.
	var keys map[string][]byte
	if err := json.Unmarshal(stored, &keys); err != nil || !json.Valid(keys["guestform.dialect.v1"]) {
		t.Fatalf("%s: %v", stored, err)
	}
	kept, rest, err := ReadPrivate(Private{Identity: "100.ab"}.into([]byte(`{"timeouts":{"create":1200000000000}}`)))
	if err != nil || kept.Identity != "100.ab" || string(rest) != `{"timeouts":{"create":1200000000000}}` {
		t.Errorf("got %+v, %s, %v", kept, rest, err)
	}
	if _, _, err := ReadPrivate([]byte(`{"guestform.dialect.v2":"e30="}`)); err == nil || !strings.Contains(err.Error(), "upgrade guestform") {
		t.Errorf("a later format gave %v", err)
	}
}

func TestOlderStatesAreFittedToTheSchema(t *testing.T) {
	r := &Resource{
		Fields: Fields{
			"description": String(), "acpi": Bool().Default(true), "vmid": Int(), "backup": Bool(), "addresses": List(String()).Output(),
			"cpu": Block(Fields{"type": String()}), "disk": Blocks(Fields{"size": String(), "aio": String().Default("io_uring")}),
		},
		Upgrade: func(state map[string]any) { state["description"] = state["desc"] },
	}
	c := &Call{codec: codec{compiled: compile(r)}}
	old := &tfprotov6.RawState{JSON: []byte(`{"id":"a","desc":"d","vmid":"999999999","backup":1,"cpu":"host","disk":[{"size":8,"gone":true}]}`)}
	got := hosting.PlanJSON(c.value(c.upgrade(0, old)))
	const want = `{"acpi":true,"addresses":[],"backup":true,"cpu":[],"description":"d","disk":[{"aio":"io_uring","size":"8"}],"id":"a","vmid":999999999}`
	if string(got) != want || c.failed() {
		t.Errorf("got  %s\nwant %s\n%v", got, want, hosting.ErrorsIn(c.report()))
	}
	if c.upgrade(1, old); !c.failed() {
		t.Error("a later schema version was read")
	}
}
