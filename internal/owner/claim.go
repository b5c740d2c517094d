package owner

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/durable"
)

// ClaimVersion is the format of the claims that this release writes.
const ClaimVersion = 1

// Claim says that this folder and workspace set out to make something that bears only
// the user's name for it. It lasts until a state is seen to have that, so one that a
// create finds was left by an apply whose work never reached the state.
type Claim struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// Name tells it from all else at URL.
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
	// Traits tell what was asked for from anything else of that name.
	Traits   string `json:"traits"`
	Finished bool   `json:"finished"`
}

// VolumeClaim is the Name of a claim to a volume.
func VolumeClaim(pool, name string) string { return pool + "/" + name }

// PoolClaim is the Name of a claim to a storage pool.
func PoolClaim(name string) string { return "pool " + name }

func (p Project) claimPath(url, name string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{p.RealDir(), p.Workspace, url, name}, "\x00")))
	return p.Path("claims", fmt.Sprintf("%x.json", sum[:16]))
}

// SaveClaim writes c, in place of any other claim to its name.
func (p Project) SaveClaim(c Claim) error {
	if err := p.Prepare(); err != nil {
		return err
	}
	c.Version = ClaimVersion
	data, _ := json.Marshal(c) // plain fields cannot fail
	if err := durable.Write(p.claimPath(c.URL, c.Name), data, 0o600); err != nil {
		return fmt.Errorf("cannot write the journal in %s: %w", p.Path("claims"), err)
	}
	return nil
}

// Claim returns the claim to a name, if there is one.
func (p Project) Claim(url, name string) (c Claim, found bool, err error) {
	found, err = readRecord(p.claimPath(url, name), &c, &c.Version, ClaimVersion)
	return c, found, err
}

// Claims returns those of this folder and workspace. It leaves a damaged one for its create to report.
func (p Project) Claims() (claims []Claim) {
	files, _ := os.ReadDir(p.Path("claims")) // a missing folder holds none
	for _, file := range files {
		var c Claim
		path := p.Path("claims", file.Name())
		if found, _ := readRecord(path, &c, &c.Version, ClaimVersion); found && path == p.claimPath(c.URL, c.Name) {
			claims = append(claims, c)
		}
	}
	return claims
}

// DropClaim forgets the claim to a name, if there is one.
func (p Project) DropClaim(url, name string) error { return removeRecord(p.claimPath(url, name)) }
