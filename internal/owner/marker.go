package owner

import (
	"crypto/rand"
	"crypto/sha256"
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

// A pin has no room for a marker. It is a hash of the project and workspace, a hash
// of the image's source, and a random part.
const (
	pinOwnerLength  = 10
	pinSourceLength = 6
	pinRandomLength = 6
)

// NewPin returns a token with which a guestform_image holds on to its image.
func (p Project) NewPin(source string) (string, error) {
	id, err := p.ensureID()
	return pinPrefix(id, p.Workspace, source) + NewToken()[:pinRandomLength], err
}

// OwnsPin reports whether pin is of this project and workspace.
func (p Project) OwnsPin(pin string) bool {
	id, err := p.ID()
	return err == nil && id != "" && strings.HasPrefix(pin, pinPrefix(id, p.Workspace, "")[:pinOwnerLength])
}

// PinIsFor reports whether pin was made for an image with this source.
func PinIsFor(pin, source string) bool {
	return len(pin) > pinOwnerLength && strings.HasPrefix(pin[pinOwnerLength:], pinPrefix("", "", source)[pinOwnerLength:])
}

func pinPrefix(project, workspace, source string) string {
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	return hash(project + " " + workspace)[:pinOwnerLength] + hash(source)[:pinSourceLength]
}

// CheckVersion refuses a marker that this release would misread.
func (m Marker) CheckVersion() error {
	if m.Version != MarkerVersion {
		return fmt.Errorf("its guestform marker has format %d, and this release reads format %d: upgrade guestform", m.Version, MarkerVersion)
	}
	return nil
}
