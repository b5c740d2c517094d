package libvirt09

import (
	"maps"
	"math"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// as returns a change for Fields.At that puts field in place of what is there.
func as(field dialect.Field) func(dialect.Field) dialect.Field {
	return func(dialect.Field) dialect.Field { return field }
}

func flags(names ...string) dialect.Fields {
	fields := dialect.Fields{}
	for _, name := range names {
		fields[name] = dialect.Bool()
	}
	return fields
}

func volumeFields(m model[libvirtxml.StorageVolume]) dialect.Fields {
	text, number := dialect.String().Output(), dialect.Int().Output()
	return m.fields.And(dialect.Fields{
		"id": text, "key": text, "path": text, "allocation": number, "physical": number,
		"name": dialect.String().Required().ForceNew(), "pool": dialect.String().Required().ForceNew(), "capacity": dialect.Int().Computed(),
		"create": dialect.Object(dialect.Fields{"content": dialect.Object(dialect.Fields{"url": dialect.String().Required()}).Required()}),
	}).At("target.path", as(text))
}

func poolFields(m model[libvirtxml.StoragePool]) dialect.Fields {
	text, number := dialect.String().Output(), dialect.Int().Output()
	return m.fields.And(dialect.Fields{
		"id": text, "uuid": text, "capacity": number, "allocation": number, "available": number,
		"name": dialect.String().Required().ForceNew(), "type": dialect.String().Required().ForceNew(),
		"create": dialect.Object(flags("build", "start", "autostart")), "destroy": dialect.Object(flags("delete")),
	})
}

func networkFields(m model[libvirtxml.Network]) dialect.Fields {
	return m.fields.And(dialect.Fields{
		"id": dialect.String().Output(), "uuid": dialect.String().Output(),
		"name": dialect.String().Required().ForceNew(), "autostart": dialect.Bool().Computed(),
	}).At("bridge.name", dialect.Field.Computed)
}

func secondsField() dialect.Field { return dialect.Int().Between(0, math.MaxInt32) }

func domainFields(m model[libvirtxml.Domain]) dialect.Fields {
	shutdown := dialect.Object(dialect.Fields{"timeout": secondsField()})
	fields := m.fields
	// The libvirtxml that upstream is built with requires these.
	for _, path := range []string{"cpu_tune.memory_tune.vcpus", "devices.interfaces.route.address", "devices.interfaces.source.ethernet.route.address"} {
		fields = fields.At(path, dialect.Field.Required)
	}
	return fields.And(flags("running", "autostart"), dialect.Fields{
		"id": dialect.Int().Output(), "uuid": dialect.String().Output(),
		"name": dialect.String().Required(), "type": dialect.String().Required(),
		"create":  dialect.Object(flags(slices.Collect(maps.Keys(startFlags()))...)),
		"update":  dialect.Object(dialect.Fields{"shutdown": shutdown}),
		"destroy": dialect.Object(dialect.Fields{"shutdown": shutdown, "graceful": dialect.Bool()}),
	}).At("devices.interfaces.wait_for_ip", as(dialect.Object(dialect.Fields{"timeout": secondsField(), "source": sourceField()})))
}
