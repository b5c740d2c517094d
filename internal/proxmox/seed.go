package proxmox

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"net/netip"
	"strings"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/size"
)

// The seed is an ordinary disk. Unlike a CD-ROM or a snippet, it needs no SSH,
// migrates from local storage, and is deleted with the VM.
const (
	seedSerial = "guestform-seed"
	// keyRoom is how much of a marker public keys may take before they are sealed.
	keyRoom = 2500
)

// installAgent runs in guests whose console the login may be unable to read.
//
//go:embed guest/agent.sh
var installAgent string

// seedRecord is what a marker keeps of the seed. Proxmox cannot give a seed back
// and a marker is no place for secrets, so the documents are sealed.
type seedRecord struct {
	// Key is the seed's slot.
	Key        string `json:"key,omitempty"`
	InstanceID string `json:"instance_id,omitempty"`
	// Network is the networkDigest of what the seed says.
	Network string `json:"network,omitempty"`
	// Declared is what the configuration says. Delivered is set only while the
	// guest was given something else.
	Declared  cloudinit.Inputs  `json:"declared,omitzero"`
	Delivered *cloudinit.Inputs `json:"delivered,omitempty"`

	User    string   `json:"user,omitempty"`
	Keys    []string `json:"keys,omitempty"`
	HostKey string   `json:"host_key,omitempty"`
	Reports bool     `json:"reports,omitempty"`
}

func (r seedRecord) seeded() reconcile.Seeded {
	if r.Delivered != nil {
		return reconcile.Seeded{Declared: r.Declared, Delivered: *r.Delivered}
	}
	return reconcile.Seeded{Declared: r.Declared, Delivered: r.Declared}
}

// record notes the inputs that the change policy settled on.
func (r *seedRecord) record(seed reconcile.Seed, token string) {
	salt := shortToken(token)
	switch delivered := r.seeded().Delivered; {
	case seed.Deliver:
		r.User, r.Keys, r.Reports = seed.Inputs.User, access.Fingerprints(seed.Inputs.SSHKeys), !seed.Inputs.Verbatim
		r.Delivered = nil
	case !seed.Changed:
		return
	case reconcile.SameInputs(delivered, seed.Inputs):
		r.Delivered = nil
	default:
		r.Delivered = new(reconcile.Seal(delivered, salt, 0))
	}
	r.Declared = reconcile.Seal(seed.Inputs, salt, keyRoom)
}

// networkDigest sums up what a guest reads from its seed at every boot.
func networkDigest(hostname string, links []link, dns []netip.Addr) string {
	text := fmt.Sprint(hostname, dns)
	for _, l := range links {
		text += fmt.Sprint(" ", l.MAC, l.Address, l.Gateway)
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

func (g *guest) hasSeed() bool {
	return g.marker.Seed.Key != "" && g.drive(g.marker.Seed.Key).options["serial"] == seedSerial
}

// Inputs implements machine.Machines. The documents are sealed.
func (d *Driver) Inputs(ctx context.Context, id string) (cloudinit.Inputs, error) {
	g, err := d.load(ctx, id)
	if err != nil {
		return cloudinit.Inputs{}, err
	} else if g.marker.Adopted {
		return cloudinit.Inputs{User: g.marker.Seed.User}, nil
	}
	return g.marker.Seed.Declared, nil
}

// buildSeed returns the ISO for the changed machine, and the record of it.
func (u *update) buildSeed() ([]byte, seedRecord, error) {
	record, in := u.next.Seed, u.want.CloudInit
	for _, arg := range []struct{ name, text string }{
		{"user_data", in.UserData}, {"vendor_data", in.VendorData}, {"network_config", in.NetworkConfig}, {"ssh_keys", strings.Join(in.SSHKeys, "")},
	} {
		if reconcile.IsSealed(arg.text) || arg.name == "user_data" && arg.text == "" && u.change.seed.Inputs.UserData != "" {
			return nil, record, machine.Argf(arg.name, "this change needs a new cloud-init seed, and Proxmox cannot give back the %s in the old one: set %[1]s", arg.name)
		}
	}
	record.Key, record.Network = u.seedKey, networkDigest(u.want.Name, u.target.links, u.want.DNS)
	seed := cloudinit.Seed{Hostname: u.want.Name, Inputs: in, DNS: u.want.DNS}
	for _, l := range u.target.links {
		seed.NICs = append(seed.NICs, cloudinit.NIC{MAC: l.MAC, Address: l.Address, Gateway: l.Gateway})
	}
	if u.wantsAgent {
		seed.VendorScript = installAgent
	}
	if !u.change.seed.Deliver {
		// The same instance keeps its account, and the host key that it has.
		seed.Inputs.User = record.User
	} else {
		var err error
		if seed.HostKey, err = cloudinit.NewHostKey(); err != nil {
			return nil, record, err
		}
		record.InstanceID, record.HostKey = "guestform-"+u.g.id()+"-"+shortToken(owner.NewToken()), ""
		if seed.PinsHostKey() {
			record.HostKey = seed.HostKey.Public
		}
	}
	seed.InstanceID = record.InstanceID
	iso, err := seed.ISO()
	// Some storages, and QEMU on others, take only whole MiB.
	return append(iso, make([]byte, int(size.Bytes(len(iso)).RoundUp())-len(iso))...), record, err
}

// needsAgent reports whether the guest's agent may be the only way to see it boot.
// A token can open a VM's console only on the last releases of 8.4 and 9.1, and
// cloud images come without an agent.
func (d *Driver) needsAgent(ctx context.Context, spec machine.Spec) (bool, error) {
	version, err := d.release(ctx)
	unwatched := spec.CloudInit.Verbatim || spec.Settings.WaitFor == machine.WaitNone
	return !unwatched && d.api.UsesToken() && !version.AtLeast(9, 2), err
}

// seedFile names a guest's upload. It is the same each time, so that one which an
// interruption left behind is found again.
func seedFile(g *guest) string {
	return fmt.Sprintf("guestform-seed-%d-%s.raw", g.vmid, shortToken(g.marker.Token))
}

// uploadSeed puts the seed where the guest's node can import it. remove deletes
// the upload, and is to be called whatever else happens.
func (u *update) uploadSeed(ctx context.Context) (remove func() error, err error) {
	remove = func() error { return nil }
	iso, record, err := u.buildSeed()
	if err != nil {
		return remove, err
	}
	inbox, err := u.inbox(ctx, u.g.node)
	if err != nil {
		return remove, err
	}
	if record.InstanceID != u.next.Seed.InstanceID {
		u.next.Provisioned = false
	}
	u.next.Seed, u.target.seed = record, inbox.name+":import/"+seedFile(u.g)
	remove = func() error {
		return u.onNode(context.WithoutCancel(ctx), inbox.node, func() error {
			ctx, cancel := afterwards(ctx)
			defer cancel()
			return u.removeVolume(ctx, inbox, u.target.seed)
		})
	}
	file := api.File{
		Node: inbox.node, Storage: inbox.name, Content: contentImports, Name: seedFile(u.g),
		SHA256: fmt.Sprintf("%x", sha256.Sum256(iso)), Data: bytes.NewReader(iso), Size: int64(len(iso)),
	}
	if err = u.onNode(ctx, inbox.node, func() error { return u.api.Upload(ctx, file) }); err != nil {
		err = fmt.Errorf("cannot upload its cloud-init seed to storage %q: %w", inbox.name, err)
	}
	return remove, err
}
