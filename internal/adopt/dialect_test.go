package adopt

import (
	"testing"

	"github.com/guestform/guestform/internal/provider/dialects"
)

func TestEveryGuestAndStorageThatADialectServesIsKnown(t *testing.T) {
	for _, p := range dialects.All() {
		for _, r := range p.Resources {
			for _, name := range r.Names {
				switch known, isGuest := guestTypeOf(name); {
				case isGuest != (r.Guest != nil), isGuest && known.kind != r.Guest.Kind:
					t.Errorf("%s declares %s with the guest %+v, and adopt has %+v", p.Dialect, name, r.Guest, known)
				case r.Storage != nil && !isPart(name):
					t.Errorf("%s of %s would stay behind, and go with the next destroy", name, p.Dialect)
				}
			}
		}
	}
}
