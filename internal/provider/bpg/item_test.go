package bpg

import (
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

func TestAnItemMustReadBackAsItWasSent(t *testing.T) {
	for _, tc := range []struct {
		kind                         itemType
		prior, planned, read, blamed string
	}{
		// Releases before October 2025 do this.
		{tokenType(), `"comment": "old"`, ``, `"comment": "old"`, "comment"},
		{tokenType(), `"comment": "old"`, ``, `"comment": ""`, ""},
		{tokenType(), ``, `"expiration_date": "2040-01-01T02:00:00+02:00"`, `"expiration_date": "2040-01-01T00:00:00Z"`, ""},
		{haType(), `"max_restart": 2, "failback": true`, ``, `"max_restart": 0, "failback": false`, ""},
		{haType(), `"max_restart": 2`, `"max_restart": 0`, `"max_restart": 2`, "max_restart"},
		{userType(), ``, `"password": "secret", "groups": ["b", "a"]`, `"groups": ["a", "b"]`, ""},
		{roleType(), ``, `"privileges": ["VM.Audit", "VM.Monitor"]`, `"privileges": ["VM.Audit"]`, "privileges"},
	} {
		sent := tc.kind.keys(dialect.Change{Prior: fromJSON(t, tc.prior).Attributes(), Planned: fromJSON(t, tc.planned).Attributes()})
		if err := tc.kind.verify(sent, dialect.FromTree(fromJSON(t, tc.read).Attributes())); machine.Blamed(err) != tc.blamed || err != nil && tc.blamed == "" {
			t.Errorf("{%s} to {%s} reads back as {%s}: got %v, want a fault in %q", tc.prior, tc.planned, tc.read, err, tc.blamed)
		}
	}
}

func TestAnHAResourceHasTheTypeOfItsID(t *testing.T) {
	for config, refused := range map[string]bool{
		`"resource_id": "vm:100", "type": "ct"`: true, `"resource_id": "vm:100", "type": "vm"`: false,
		`"resource_id": "ct:100"`: false, `"resource_id": "?", "type": "ct"`: false,
	} {
		if err := haType().check(fromJSON(t, config)); (err != nil) != refused {
			t.Errorf("{%s}: got %v", config, err)
		}
	}
}
