package libvirt09

import (
	"slices"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
)

const (
	// lastWithTimeout is the last release that has destroy.timeout.
	lastWithTimeout = "0.9.2"
	// lastWithComputedIDs is the last in which each nested id, uuid and key is computed.
	lastWithComputedIDs = "0.9.4"
)

// at declares one release of the line.
func at(release string) *dialect.Provider {
	p := Provider()
	upTo := func(last string) bool {
		v, err := version.NewVersion(release)
		return err == nil && v.Core().LessThanOrEqual(version.Must(version.NewVersion(last)))
	}
	if domain := p.Resource("libvirt_domain"); upTo(lastWithTimeout) {
		domain.Fields = domain.Fields.At("destroy.timeout", as(secondsField()))
	}
	if !upTo(lastWithComputedIDs) {
		return p
	}
	for _, r := range p.Resources {
		for _, path := range identifiers(r.Fields, "") {
			r.Fields = r.Fields.At(path, func(f dialect.Field) dialect.Field {
				return f.With(func(s *schema.Schema) { s.Required, s.Optional, s.Computed = false, true, true })
			})
		}
	}
	return p
}

// identifiers returns the paths of the values that libvirtxml calls id, uuid or key.
func identifiers(fields dialect.Fields, prefix string) (paths []string) {
	for name, field := range fields {
		if facts := field.Facts(); facts.Fields != nil {
			paths = append(paths, identifiers(facts.Fields, prefix+name+".")...)
		} else if facts.Derived && slices.Contains([]string{"id", "uuid", "key"}, name) {
			paths = append(paths, prefix+name)
		}
	}
	return paths
}
