package libvirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

const (
	recordFile    = "guestform.json"
	recordVersion = 1
)

// seedRecord travels in the seed, beside the files that cloud-init reads. It
// holds what is too secret for the marker and the state, and what it takes to
// write the seed again.
type seedRecord struct {
	Version  int    `json:"version"`
	Hostname string `json:"hostname"`
	// Delivered is what the guest was given. Declared is what the configuration
	// says, which differs after a change under the "keep" policy.
	Delivered cloudinit.Inputs `json:"delivered"`
	Declared  cloudinit.Inputs `json:"declared"`
	// The guest's SSH host key.
	PrivateKey string `json:"private_host_key"`
	PublicKey  string `json:"public_host_key"`
	// Network is the networkDigest of what the guest was told.
	Network string `json:"network,omitempty"`
}

// readRecord returns nil if g has no seed of ours.
func (c *conn) readRecord(ctx context.Context, g *guest) (*seedRecord, error) {
	if g.marker.Seed.Volume.isZero() {
		return nil, nil
	}
	handle, err := c.lookupVolume(ctx, g.marker.Seed.Volume)
	if errors.Is(err, machine.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var iso []byte
	length, err := c.fileSize(handle)
	if err == nil {
		iso, err = c.streams.download(ctx, handle, 0, length)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read its cloud-init seed: %w", err)
	}
	var record seedRecord
	read := cloudinit.ReadISO
	if c.containers {
		read = cloudinit.ReadScript
	}
	files, err := read(iso)
	if err == nil {
		err = json.Unmarshal(files[recordFile], &record)
	}
	switch {
	case err != nil && g.marker.Incomplete:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("its cloud-init seed is damaged; delete volume %s to have a new one written: %w", g.marker.Seed.Volume, err)
	case record.Version != recordVersion:
		return nil, fmt.Errorf("its seed has format %d, and this release reads format %d: upgrade guestform", record.Version, recordVersion)
	}
	return &record, nil
}

// Inputs implements machine.Machines.
func (d *Driver) Inputs(ctx context.Context, id string) (cloudinit.Inputs, error) {
	c, g, err := d.load(ctx, id)
	if err != nil {
		return cloudinit.Inputs{}, err
	}
	record, err := c.readRecord(ctx, g)
	if record == nil {
		return cloudinit.Inputs{User: g.marker.User}, err
	}
	return record.Declared, nil
}

// newInstance makes inputs those of a new cloud-init instance. A host key that the
// record already has is kept, so that nobody's known_hosts goes stale.
func (c *conn) newInstance(m *marker, record *seedRecord, inputs cloudinit.Inputs) error {
	if record.PrivateKey == "" {
		key, err := cloudinit.NewHostKey()
		if err != nil {
			return err
		}
		record.PrivateKey, record.PublicKey = key.Private, key.Public
	}
	record.Delivered = inputs
	if m.InstanceID == "" {
		m.InstanceID = m.ID
	} else {
		m.InstanceID = m.ID + "-" + owner.NewToken()[:8]
	}
	m.User, m.Keys = inputs.User, access.Fingerprints(inputs.SSHKeys)
	m.Reports, m.Provisioned, m.HostKey = !inputs.Verbatim || c.containers, false, ""
	if pinsHostKey(inputs) {
		m.HostKey = record.PublicKey
	}
	return nil
}

func pinsHostKey(inputs cloudinit.Inputs) bool {
	return cloudinit.Seed{Inputs: inputs, HostKey: cloudinit.HostKey{Private: "any", Public: "any"}}.PinsHostKey()
}

// buildSeed returns the ISO, or a container's script, for a machine with marker m.
func (c *conn) buildSeed(m marker, record seedRecord) ([]byte, error) {
	nics, dns, err := c.seedNetwork(m)
	if err != nil {
		return nil, err
	}
	record.Version, record.Network = recordVersion, networkDigest(nics, dns)
	data, err := json.Marshal(record)
	if err != nil {
		return nil, err
	}
	seed := cloudinit.Seed{
		InstanceID: m.InstanceID, Hostname: record.Hostname, Inputs: record.Delivered, NICs: nics, DNS: dns,
		HostKey: cloudinit.HostKey{Private: record.PrivateKey, Public: record.PublicKey},
		Extra:   map[string][]byte{recordFile: data},
	}
	if c.containers {
		return seed.Script()
	}
	return seed.ISO()
}

func (c *conn) newSeedName(machineName string) string {
	if c.containers {
		return newVolumeName(machineName, "seed", "sh")
	}
	return newVolumeName(machineName, "seed", "iso")
}

func (c *conn) createSeed(ctx context.Context, g *guest, p pool, name string, seed []byte) error {
	if c.containers {
		return c.createOwned(ctx, p, name, rootOf(g.def), seed)
	}
	return c.createFile(ctx, p, name, seed)
}

// MarkProvisioned implements machine.Guests.
func (d *Driver) MarkProvisioned(ctx context.Context, id string, seen machine.Sighting) error {
	defer d.locks.lock(id)()
	c, g, err := d.load(ctx, id)
	if err != nil || g.marker.Adopted {
		return err
	}
	g.marker.Provisioned = true
	if len(seen.Addresses) > 0 {
		g.marker.Reported = seen.Addresses
	}
	if g.marker.HostKey == "" {
		g.marker.HostKey = seen.HostKey
	}
	return c.saveMarker(g)
}
