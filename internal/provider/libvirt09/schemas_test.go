package libvirt09

import (
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
)

func TestSchema(t *testing.T) {
	t.Parallel()
	p := Provider()
	for name, fields := range map[string]dialect.Fields{
		"libvirt_domain": domainFields(derive[libvirtxml.Domain]()), "libvirt_network": networkFields(derive[libvirtxml.Network]()),
		"libvirt_pool": poolFields(derive[libvirtxml.StoragePool]()), "libvirt_volume": volumeFields(derive[libvirtxml.StorageVolume]()),
	} {
		if p.Resource(name) == nil {
			p.Resources = append(p.Resources, &dialect.Resource{Names: []string{name}, Fields: fields, Plain: &dialect.Plain{}})
		}
	}
	dialecttest.Schema(t, p, "libvirt-0.9.7")
}
