package reconcile

import (
	"crypto/sha256"
	"fmt"

	"github.com/guestform/guestform/internal/image"
)

// Origin is how a marker remembers the source of a machine's image.
type Origin struct {
	// Image is the source without a URL's secrets. ImageKey is a hash of the
	// whole source, where the two differ.
	Image    string `json:"image"`
	ImageKey string `json:"image_key,omitempty"`
}

// SetImage records source.
func (o *Origin) SetImage(source string) {
	o.Image, o.ImageKey = image.Redact(source), ""
	if o.Image != source {
		o.ImageKey = fmt.Sprintf("%x", sha256.Sum256([]byte(source)))
	}
}

// HasImage reports whether source is a spelling of the recorded one.
func (o Origin) HasImage(source string) bool {
	var other Origin
	other.SetImage(source)
	return o.ImageKey == other.ImageKey && image.SameSource(o.Image, other.Image)
}
