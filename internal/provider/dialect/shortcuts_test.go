package dialect

import (
	"context"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

func TestARefreshLeavesTheStateThatTheSDKWould(t *testing.T) {
	inner := Fields{"text": String(), "count": Int().Default(3), "on": Bool(), "words": List(String()), "deep": Block(Fields{"share": Float()})}
	r := &Resource{Fields: Fields{
		"unset": String(), "cleared": String(), "tags": List(String()), "lists": List(List(String())).Output(), "names": Map(String()),
		"kept": Blocks(inner), "read": Blocks(inner), "gone": Blocks(inner),
	}}
	r.Refresh = func(_ context.Context, _ *Call, d State) error {
		d.SetId("new")
		return Store(d, map[string]any{
			"cleared": nil, "tags": []string(nil), "lists": [][]string{{"a"}, nil}, "names": map[string]string{"a": "b"}, "gone": []any{},
			"read": []any{map[string]any{"count": 0, "deep": []any{map[string]any{"share": 0.5}}}, map[string]any{"on": true}},
		})
	}
	c := &Call{codec: codec{compiled: compile(r)}}
	block := []any{map[string]any{"text": "a", "deep": []any{map[string]any{"share": 2}}}}
	prior := c.pack(map[string]any{"id": "old", "cleared": "a", "kept": block, "read": block, "gone": block}, c.outer)

	sdk := schema.NewGRPCProviderServer(&schema.Provider{ResourcesMap: map[string]*schema.Resource{sdkName: {
		Schema: r.Fields.forSDK(),
		ReadContext: func(ctx context.Context, d *schema.ResourceData, _ any) diag.Diagnostics {
			return diag.FromErr(r.Refresh(ctx, c, d))
		},
	}}})
	want, err := sdk.ReadResource(t.Context(), &tfprotov5.ReadResourceRequest{TypeName: sdkName, CurrentState: c.down(prior)})
	if err != nil || len(want.Diagnostics) > 0 {
		t.Fatal(err, want)
	}
	c.behold(prior, nil, nil)
	state, err := c.redraft(t.Context())
	if got, want := c.value(c.pack(state.Attributes(), c.outer)), c.value(c.up(want.NewState, nil)); err != nil || c.err != nil || !got.Equal(want) {
		t.Errorf("got  %v (%v, %v)\nwant %v", got, err, c.err, want)
	}
}
