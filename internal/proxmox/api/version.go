package api

import (
	"context"
	"fmt"
)

// Version is a release of Proxmox VE.
type Version struct{ Major, Minor int }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// AtLeast reports whether v is that release or a later one.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

// Version returns the release of the node that the client talks to.
func (c *Client) Version(ctx context.Context) (Version, error) {
	reply, err := Get[Object](ctx, c, "/version", nil)
	if err != nil {
		return Version{}, err
	}
	var v Version
	if _, err := fmt.Sscanf(reply["version"], "%d.%d", &v.Major, &v.Minor); err != nil {
		return v, fmt.Errorf("%s gives its version as %q, so it is not a Proxmox VE server", c.URL(), reply["version"])
	}
	return v, nil
}
