package libvirt09

import (
	"testing"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
)

func TestSchema(t *testing.T) {
	t.Parallel()
	p := Provider()
	dialecttest.Schema(t, p, "libvirt-0.9.7")
	if len(p.Resources) != 7 || len(p.DataSources) != 4 {
		t.Errorf("it has %d resource types and %d data sources, and upstream has 7 and 4", len(p.Resources), len(p.DataSources))
	}
}
