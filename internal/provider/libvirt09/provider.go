// Package libvirt09 is the dialect of dmacvicar/libvirt from 0.9.1 on, whose resources
// mirror libvirt's XML. Their schemas are derived from libvirtxml, as upstream's are.
package libvirt09

import (
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// Provider declares the line.
func Provider() *dialect.Provider {
	return &dialect.Provider{
		Dialect: project.Libvirt09, Source: virtshared.Source, Oldest: "0.9.1", Before: "0.10.0",
		At: at, Releases: []string{lastWithTimeout, lastWithComputedIDs, "0.9.7"},
		Fields: virtshared.ProviderFields(), Login: virtshared.Login(project.Libvirt09),
		DataSources: append(nodeSources(), interfaceAddresses()),
		Resources: []*dialect.Resource{
			// Domains.
			domain(),

			// Networks.
			network(),

			// Storage.
			volume(), pool(), cloudinitDisk(), ignition(), combustion(),
		},
	}
}
