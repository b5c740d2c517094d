// Package libvirt08 is the dialect of dmacvicar/libvirt from 0.6 to 0.8.
package libvirt08

import (
	"slices"

	"github.com/hashicorp/go-version"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

const (
	newest = "0.8.3"
	// lastWithCPUMap is the last release in which a domain's cpu is a map, and no block.
	lastWithCPUMap = "0.6.10"
)

// Provider declares the line's newest release.
func Provider() *dialect.Provider { return at(newest) }

func at(release string) *dialect.Provider {
	v, err := version.NewVersion(release)
	cpuIsMap := err == nil && v.Core().LessThanOrEqual(version.Must(version.NewVersion(lastWithCPUMap)))
	return &dialect.Provider{
		Dialect: project.Libvirt08, Source: virtshared.Source, Oldest: "0.6.0", Before: "0.9.0",
		At: at, Releases: []string{lastWithCPUMap, "0.6.14", "0.7.6", newest},
		// Upstream's uri is required unless LIBVIRT_DEFAULT_URI is set.
		Fields: dialect.Fields{"uri": virtshared.ProviderFields()["uri"].Unrecorded()}, Login: virtshared.Login(project.Libvirt08),
		DataSources: slices.Concat(templates(), nodeSources()),
		Resources: []*dialect.Resource{
			// Guests and networks.
			domainType(cpuIsMap), networkType(),

			// Storage.
			volume(), pool(), cloudinitDisk(), ignition(), combustion(),
		},
	}
}
