// Package libvirt08 is the dialect of dmacvicar/libvirt from 0.6 to 0.8.
package libvirt08

import (
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// Provider declares the line.
func Provider() *dialect.Provider {
	return &dialect.Provider{
		Dialect: project.Libvirt08, Source: virtshared.Source, Oldest: "0.6.0", Before: "0.9.0",
		Fields: virtshared.ProviderFields(), Login: virtshared.Login(project.Libvirt08),
		Resources: []*dialect.Resource{
			// Guests and networks.

			// Storage.
			volume(), pool(), cloudinitDisk(), ignition(), combustion(),
		},
	}
}
