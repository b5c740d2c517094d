package native

import (
	"context"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework/types"
)

// An engine plans a replacement that it has decided on by itself, for -replace or
// replace_triggered_by, as an update and then as a create. Only the private state
// passes from one to the other. The mark in it can reach the state file, so it holds
// the session's token, and means nothing to a later one.
const protectedKey = "guestform.protected"

// markProtected lets refusesSuccessor know of a resource that has protect set.
func (h *hearing) markProtected(ctx context.Context, protect types.Bool) {
	if protect.ValueBool() && !h.reviewed && !h.opts.Unchecked {
		h.diags.Append(h.resp.Private.SetKey(ctx, protectedKey, []byte(strconv.Quote(h.token)))...)
	}
}

// refusesSuccessor refuses a create that replaces a protected resource.
func (h *hearing) refusesSuccessor(ctx context.Context, name types.String) bool {
	mark, _ := h.req.Private.GetKey(ctx, protectedKey)
	return h.refuseProtected(h.diags, types.BoolValue(string(mark) == strconv.Quote(h.token)), name, "replace")
}
