package dialect

import (
	"bytes"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/provider/hosting"
)

func TestTreesHaveTheBytesAndTheJSONThatTftypesGives(t *testing.T) {
	t.Parallel()
	inner := Fields{"text": String(), "open": Int()}
	c := codec{compiled: compile(&Resource{Plain: &Plain{}, Fields: Fields{
		"numbers": List(Float()), "flags": Map(Bool()), "names": Set(String()), "one": Object(inner), "many": Objects(inner), "none": Objects(inner), "open": String(),
	}})}
	const data = `{"numbers": [0, -1, 300, 0.5, 0.1, 9007199254740993, 18446744073709551615, 1e30, null], "flags": {"a": false},
		"names": ["", "é<"], "one": {"text": "x", "open": 1}, "many": [{"text": null, "open": 2}, null], "none": [], "open": "x"}`
	value, err := tftypes.ValueFromJSONWithOpts([]byte(data), c.outer, tftypes.ValueFromJSONOpts{})
	if err == nil {
		value, err = tftypes.Transform(value, func(path *tftypes.AttributePath, v tftypes.Value) (tftypes.Value, error) {
			if path.LastStep() == tftypes.AttributeName("open") {
				return tftypes.NewValue(v.Type(), tftypes.UnknownValue), nil
			}
			return v, nil
		})
	}
	theirs, failed := tfprotov6.NewDynamicValue(c.outer, value)
	if err != nil || failed != nil {
		t.Fatal(err, failed)
	}
	tree := c.tree(&theirs)
	if ours := c.pack(tree, c.outer); !bytes.Equal(ours.MsgPack, theirs.MsgPack) || c.err != nil {
		t.Errorf("got %q (%v)\nwant %q", ours.MsgPack, c.err, theirs.MsgPack)
	}
	if got, want := planJSON(tree), hosting.PlanJSON(value); !bytes.Equal(got, want) {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if got := string(planJSON(c.tree(c.pack(nil, c.outer)))); got != "null" {
		t.Errorf("null became %s", got)
	}
	for end := range len(theirs.MsgPack) {
		if _, err := unpack(theirs.MsgPack[:end], c.outer); err == nil {
			t.Fatalf("the first %d bytes were taken for a whole value", end)
		}
	}
}
