package owner

import (
	"crypto/rand"
	"fmt"
	"strings"
)

// MarkerVersion is the format of the markers that this release writes.
const MarkerVersion = 1

// Marker says who made a guest or network. Drivers store it on the object.
type Marker struct {
	Version   int    `json:"version"`
	Project   string `json:"project"`
	Workspace string `json:"workspace"`
	// Token is unique to one create, and names its journal entry.
	Token string `json:"token"`
	// ID is the object's own id. A clone copies the marker but not the id.
	ID string `json:"id"`
}

// NewToken returns a random name that is safe in file and volume names.
func NewToken() string { return strings.ToLower(rand.Text()) }

// NewMarker returns a marker for the object with this id, giving the project an
// id of its own if it has none yet.
func (p Project) NewMarker(id string) (Marker, error) {
	project, err := p.ensureID()
	if err != nil {
		return Marker{}, err
	}
	return Marker{Version: MarkerVersion, Project: project, Workspace: p.Workspace, Token: NewToken(), ID: id}, nil
}

// Owns reports whether m is the mark of this project and workspace.
func (p Project) Owns(m Marker) bool {
	id, err := p.ID()
	return err == nil && id != "" && m.Project == id && m.Workspace == p.Workspace
}

// CheckVersion refuses a marker that this release would misread.
func (m Marker) CheckVersion() error {
	if m.Version != MarkerVersion {
		return fmt.Errorf("its guestform marker has format %d, and this release reads format %d: upgrade guestform", m.Version, MarkerVersion)
	}
	return nil
}
