package bpg

import (
	"context"
	"fmt"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// importImage copies an image that is stored as iso content into a new volume of a VM's, and returns that.
func importImage(_ context.Context, _ *dialect.Call, _ string, _ int, image, _, _ string) (string, error) {
	return "", fmt.Errorf(`Proxmox's API cannot import %s: store the image with content_type = "import". %s`, image, dialect.UpstreamFix)
}
