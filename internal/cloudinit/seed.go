// Package cloudinit builds the NoCloud seed that configures a guest, checks
// what users put into it, and reads from a serial console how the boot went.
// It knows no hypervisor and does no I/O.
package cloudinit

import (
	"fmt"
	"net/netip"
	"regexp"
)

// The files that cloud-init reads from a NoCloud seed.
const (
	UserDataFile      = "user-data"
	MetaDataFile      = "meta-data"
	VendorDataFile    = "vendor-data"
	NetworkConfigFile = "network-config"
)

// Seed is everything a guest learns from its NoCloud volume.
type Seed struct {
	// InstanceID decides whether cloud-init's once-per-instance work runs:
	// it does on the first boot with a new id.
	InstanceID string
	Hostname   string
	Inputs     Inputs
	// NICs and DNS make the network config, unless Inputs brings one.
	NICs []NIC
	DNS  []netip.Addr
	// HostKey is installed when PinsHostKey says so.
	HostKey HostKey
	// VendorScript is a script of ours, which runs after the user's vendor-data. A
	// Verbatim seed has none.
	VendorScript string
	// Extra holds further files for the root of the volume.
	Extra map[string][]byte
}

var (
	instanceIDPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)
	extraNamePattern  = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,19}(\.[a-z0-9]{1,8})?$`)
)

// Files returns the seed's files by name. Equal seeds give equal bytes.
// vendor-data is left out when there is none, and network-config when there
// is neither a NIC nor a config of the user's.
func (s Seed) Files() (map[string][]byte, error) {
	if !instanceIDPattern.MatchString(s.InstanceID) {
		return nil, fmt.Errorf("instance id %q is not usable: use 1 to 128 letters, digits and . _ : -", s.InstanceID)
	}
	meta, err := s.metaData()
	if err != nil {
		return nil, err
	}
	user, vendor, err := s.userAndVendorData()
	if err != nil {
		return nil, err
	}
	network, err := s.networkConfig()
	if err != nil {
		return nil, err
	}

	files := map[string][]byte{MetaDataFile: []byte(meta), UserDataFile: []byte(user)}
	if vendor != "" {
		files[VendorDataFile] = []byte(vendor)
	}
	if network != "" {
		files[NetworkConfigFile] = []byte(network)
	}
	for name, content := range s.Extra {
		switch name {
		case UserDataFile, MetaDataFile, VendorDataFile, NetworkConfigFile:
			return nil, fmt.Errorf("extra seed file %q would replace one of cloud-init's: choose another name", name)
		}
		if !extraNamePattern.MatchString(name) {
			return nil, fmt.Errorf("extra seed file %q has a name that ISO 9660 would change: use up to 20 lower-case letters, digits, _ and -, and one extension", name)
		}
		files[name] = content
	}
	return files, nil
}

// ISO returns the seed as an ISO 9660 volume labelled cidata. Its size is a
// multiple of 4 KiB, and equal seeds give equal bytes.
func (s Seed) ISO() ([]byte, error) {
	files, err := s.Files()
	if err != nil {
		return nil, err
	}
	return WriteISO(files), nil
}

// metaData alone carries the hostname, because cloud-init reads it again on
// every boot: a rename needs no new instance id.
func (s Seed) metaData() (string, error) {
	meta := mapping(field{"instance-id", str(s.InstanceID)})
	if s.Hostname != "" {
		set(meta, "local-hostname", str(s.Hostname))
	}
	return encodeYAML(meta)
}
