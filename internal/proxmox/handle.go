package proxmox

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const handleTokenLength = 10

// handle is a machine's id: "VMID.PRINT" for an imported guest, and
// "VMID.PRINT.TOKEN" for one that guestform made. Proxmox gives a VMID out again
// at once, so the other two say which guest is meant. The token is the marker's.
// The print is a hash of the hardware's identity, for when there is no marker.
type handle struct {
	vmid         int
	print, token string
}

var handleForm = regexp.MustCompile(`^([0-9]{3,9})\.(k?[0-9a-f]*)(?:\.([a-z0-9]+))?$`)

func parseHandle(id string) (handle, error) {
	parts := handleForm.FindStringSubmatch(id)
	if parts == nil || parts[2]+parts[3] == "" {
		return handle{}, fmt.Errorf("%q does not identify a Proxmox machine: import it by its VMID or name", id)
	}
	vmid, err := strconv.Atoi(parts[1])
	return handle{vmid: vmid, print: parts[2], token: parts[3]}, err
}

func (h handle) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%d.%s.%s", h.vmid, h.print, h.token), ".")
}

func shortToken(token string) string { return token[:min(len(token), handleTokenLength)] }

// print hashes what a new guest with g's VMID would not share: a VM's SMBIOS
// UUID, or else the first MAC address, or else the name.
func (g *guest) print() string {
	identity := api.ParseProperties(g.config["smbios1"], "")["uuid"]
	for _, key := range keysLike(g.config, netKey) {
		identity = cmp.Or(identity, g.readLink(key).MAC)
	}
	sum := sha256.Sum256([]byte(string(g.kind) + " " + strings.ToLower(cmp.Or(identity, g.name()))))
	return fmt.Sprintf("%x", sum[:5])
}

// ownHandle returns the handle that leads to g.
func (g *guest) ownHandle() string {
	h := handle{vmid: g.vmid, print: g.print()}
	if !g.marker.Adopted {
		h.token = shortToken(g.marker.Token)
	}
	return cmp.Or(g.marker.Handle, h.String())
}

// answersTo reports whether g is the guest that h was made for.
func (g *guest) answersTo(h handle) bool {
	if h.hasTraits() {
		return g.bearsAny(strings.TrimPrefix(h.print, traitMark)) || h.token != "" && shortToken(g.marker.Token) == h.token
	}
	if g.marker.Adopted {
		return g.marker.Handle == h.String() || g.print() == h.print
	}
	return shortToken(g.marker.Token) == h.token
}

// isCopy reports whether g is a clone that was given the id of its original, whose
// marker it bears. Cloning renews a VM's SMBIOS UUID, and every MAC address.
func (g *guest) isCopy() bool {
	h, err := parseHandle(g.marker.Handle)
	_, ownUUID := g.marker.Raw["smbios1"]
	keepsMAC := slices.ContainsFunc(g.allLinks(), func(now link) bool {
		return slices.ContainsFunc(g.marker.Links, func(was link) bool { return was.MAC == now.MAC })
	})
	hasIdentity := g.config["smbios1"] != "" || !g.isVM() && len(g.marker.Links) > 0
	return err == nil && hasIdentity && h.print != g.print() && !ownUUID && !keepsMAC && !g.marker.Incomplete
}

// owner returns g's mark, unless that is in doubt. A container with new MAC addresses
// may be a copy or the original: a state that has it follows it, and no search finds it.
func (g *guest) owner() owner.Marker {
	if g.isCopy() {
		return owner.Marker{}
	}
	return g.marker.Marker
}
