package dialect

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/provider/hosting"
)

func plainToy() *Call {
	r := &Resource{Plain: &Plain{Update: func(context.Context, *Call) (Tree, error) { return Tree{}, nil }}, Fields: Fields{
		"id": String().Output(), "copies": Int().Default(1).Between(1, 9),
		"parts": Objects(Fields{"kind": String().ForceNew(), "size": Int(), "path": String().Output()}),
	}}
	return (&server{catalogue: newCatalogue(&Provider{}), session: &Session{}}).callOn(compile(r), "toy")
}

// jsonTree reads JSON in which "?" is unknown.
func jsonTree(text string) map[string]any {
	tree, _ := decodeObject([]byte(text))
	for i, part := range (Tree{tree}).Get("parts").Items() {
		if part.Get("kind").Text() == "?" {
			tree = Tree{tree}.Set(fmt.Sprintf("parts.%d.kind", i), Unknown{}).Attributes()
		}
	}
	return tree
}

func TestAPlainTypeIsPlannedFromItsDeclaration(t *testing.T) {
	t.Parallel()
	const prior = `{"id": "a", "copies": 3, "parts": [{"kind": "x", "size": 1, "path": "/a"}]}`
	for _, tc := range []struct{ name, prior, config, proposed, want string }{
		{"a create", "", `{"parts": [{"kind": "x"}]}`, `{"parts": [{"kind": "x"}]}`, `true [] {"copies":1,"parts":[{"kind":"x","size":null}]}`},
		{"no change", prior, `{"copies": 3, "parts": [{"kind": "x", "size": 1}]}`, prior, `false [] {"copies":3,"id":"a","parts":[{"kind":"x","path":"/a","size":1}]}`},
		{"a default returns", prior, `{"parts": [{"kind": "x", "size": 1}]}`, prior, `true [] {"copies":1,"id":"a","parts":[{"kind":"x","path":"/a","size":1}]}`},
		{
			"a new part", prior, `{"copies": 3, "parts": [{"kind": "x"}, {"size": 2}]}`, `{"id": "a", "copies": 3, "parts": [{"kind": "x", "path": "/a"}, {"size": 2}]}`,
			`true [] {"copies":3,"id":"a","parts":[{"kind":"x","path":"/a","size":null},{"kind":null,"size":2}]}`,
		},
		{
			"an unknown that forces", prior, `{"copies": 3, "parts": [{"kind": "?"}]}`, `{"id": "a", "copies": 3, "parts": [{"kind": "?", "path": "/a"}]}`,
			`true [AttributeName("parts")] {"copies":3,"id":"a","parts":[{"path":"/a","size":null}]}`,
		},
		{"a forcing part leaves", prior, `{"copies": 3}`, `{"id": "a", "copies": 3}`, `true [AttributeName("parts")] {"copies":3,"id":"a","parts":null}`},
	} {
		c := plainToy()
		req := &tfprotov6.PlanResourceChangeRequest{PriorState: c.pack(jsonTree(tc.prior), c.outer), ProposedNewState: c.pack(jsonTree(tc.proposed), c.outer)}
		c.Change = Change{Prior: c.tree(req.PriorState), Config: jsonTree(tc.config)}
		resp, changed := c.draftPlain(t.Context(), req)
		if got := fmt.Sprintf("%t %v %s", changed, resp.RequiresReplace, planJSON(c.tree(resp.PlannedState))); got != tc.want || c.failed() {
			t.Errorf("%s: got %s (%v)\nwant %s", tc.name, got, hosting.ErrorsIn(c.report()), tc.want)
		}
	}
}

func TestAnApplyFillsInOnlyWhatThePlanLeftUnknown(t *testing.T) {
	t.Parallel()
	planned := Tree{jsonTree(`{"copies": 3, "parts": [{"kind": "?", "size": 1}, {"kind": "?"}]}`)}
	got := planned.settled(Tree{jsonTree(`{"copies": 4, "id": "a", "parts": [{"kind": "x", "size": 2}]}`)})
	if want := `{"copies":3,"parts":[{"kind":"x","size":1},{"kind":null}]}`; string(planJSON(got.Raw)) != want {
		t.Errorf("got %s, want %s", planJSON(got.Raw), want)
	}
}

func TestAPlainTypeChecksItsValues(t *testing.T) {
	t.Parallel()
	c := plainToy()
	c.validatePlain(Tree{jsonTree(`{"copies": 10, "parts": [{"kind": "?"}, {"size": 1.5}]}`)})
	got := fmt.Sprint(hosting.ErrorsIn(c.report()))
	if !strings.Contains(got, "10 is out of range: use 1 to 9") || !strings.Contains(got, "1.size is 1.5: use a whole number") {
		t.Errorf("got %s", got)
	}
}
