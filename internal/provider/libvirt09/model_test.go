package libvirt09

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

func parse(t *testing.T, text string) dialect.Tree {
	t.Helper()
	var raw any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&raw); err != nil {
		t.Fatal(err)
	}
	return dialect.TreeOf(raw)
}

func newDomains() domains { return domains{derive[libvirtxml.Domain]()} }

// samples returns, for each attribute of s that holds a value, an object that sets only that.
func samples(s *shape, of reflect.Type) (all []map[string]any) {
	for _, m := range s.members {
		t := pointee(of.FieldByIndex(m.index).Type)
		if m.form == list {
			t = pointee(t.Elem())
		}
		var values []any
		switch {
		case m.form == flat:
			parts := samples(m.of, t)
			for _, part := range parts {
				maps.Copy(part, parts[0])
			}
			all = append(all, parts...)
		case m.of != nil:
			for _, inner := range samples(m.of, t) {
				values = append(values, inner)
			}
		case m.form == yesNo || m.form == presence || t.Kind() == reflect.Bool:
			values = []any{true}
		case t.Kind() == reflect.String:
			values = []any{"text"}
		default:
			values = []any{json.Number("7")}
		}
		for _, value := range values {
			if m.form == list {
				value = []any{value}
			}
			all = append(all, map[string]any{m.name: value})
		}
	}
	return all
}

func roundTrip[T any, P interface {
	*T
	libvirtxml.Document
}](t *testing.T, atLeast int) {
	t.Helper()
	m := derive[T]()
	all := samples(m.shape, reflect.TypeFor[T]())
	if len(all) < atLeast {
		t.Fatalf("%T has only %d attributes", new(T), len(all))
	}
	for _, sample := range all {
		values := dialect.TreeOf(sample)
		document, err := m.encode(values)
		if err != nil {
			t.Fatalf("%v: %v", sample, err)
		}
		if back := narrowed(m.decode(document), values); !back.Equal(values) {
			t.Errorf("%v comes back as %v", sample, back.Raw)
		}
		if _, err := P(document).Marshal(); err != nil {
			t.Errorf("%v: %v", sample, err)
		}
	}
}

func TestEveryAttributeReachesItsFieldAndComesBack(t *testing.T) {
	t.Parallel()
	roundTrip[libvirtxml.Domain](t, 2500)
	roundTrip[libvirtxml.Network](t, 100)
	roundTrip[libvirtxml.StoragePool](t, 40)
	roundTrip[libvirtxml.StorageVolume](t, 30)
}

func TestXMLSaysWhatTheFilesSayAndNoMore(t *testing.T) {
	t.Parallel()
	values := parse(t, `{"id": 3, "uuid": "u", "name": "vm", "type": "kvm", "running": true, "memory": 9007199254740993, "memory_unit": "b",
		"current_memory_unit": "MiB", "features": {"acpi": true, "pae": false}, "os": {"type": "hvm", "loader": "", "loader_secure": "no"},
		"devices": {"graphics": [{"vnc": {"auto_port": false}}], "interfaces": [{"source": {"user": {}}, "wait_for_ip": {"timeout": 1}}]}}`)
	got, err := newDomains().xml(values.Set("vcpu", dialect.Unknown{}).Set("vcpu_placement", "auto"))
	want := `<domain type="kvm"> <name>vm</name> <memory unit="b">9007199254740993</memory> <os> <type>hvm</type> <loader secure="no"></loader> </os> ` +
		`<features> <acpi></acpi> </features> <devices> <interface type="user"></interface> <graphics type="vnc" autoport="no"></graphics> </devices> </domain>`
	if got = strings.Join(strings.Fields(got), " "); got != want || err != nil {
		t.Errorf("got %s (%v)\nwant %s", got, err, want)
	}
}

func TestValidationNamesTheArgumentAndTheFix(t *testing.T) {
	t.Parallel()
	for config, want := range map[string][2]string{
		`{"vcpu": -1}`:                                            {"vcpu", "not negative"},
		`{"vcpu_placement": "auto"}`:                              {"vcpu_placement", "no effect without vcpu"},
		`{"os": {"loader_secure": "no"}}`:                         {"os.loader_secure", "no effect without os.loader"},
		`{"current_memory": 1024}`:                                {"current_memory", `current_memory_unit = "MiB"`},
		`{"metadata": {"xml": "<a><b></a>"}}`:                     {"metadata", "not well-formed"},
		`{"devices": {"disks": [{}, {"boot": {"order": 1e30}}]}}`: {"devices.disks.1.boot.order", "fits in 64 bits"},
		`{"devices": {"disks": [{}, {"source": {"file": {"file": "/a"}, "volume": {}}}]}}`: {"devices.disks.1.source.volume", "source.file and"},
		`{"devices": {"serials": [{"source": {"null": false, "file": {}, "tcp": {}}}]}}`:   {"devices.serials.0.source.tcp", "source.file and"},
		`{"devices": {"graphics": [{"vnc": {}, "spice": {}}]}}`:                            {"devices.graphics.0.spice", "remove one"},
		`{"create": {"paused": true}, "devices": {"interfaces": [{"wait_for_ip": {}}]}}`:   {"create", "remove create.paused"},
	} {
		err := newDomains().validate(parse(t, config))
		if faults := machine.Split(err); len(faults) != 1 || machine.Blamed(faults[0]) != want[0] || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}

func TestAnArgumentThatTheXMLDropsIsNamed(t *testing.T) {
	t.Parallel()
	d, values := newDomains(), parse(t, `{"name": "vm", "running": true, "devices": {"interfaces": [{"source": {"user": {}}, "wait_for_ip": {"timeout": 1}}],
		"disks": [{"read_only": false, "source": {"file": {"file": "/a"}}}], "controllers": [{"type": "scsi", "usb": {"port": 4}}]}}`)
	text, err := d.xml(values)
	var plan machine.Plan
	if d.noteUnwritten(&plan, values, text); err != nil || len(plan.Notes) != 1 || !strings.Contains(plan.Notes[0].Detail, "for devices.controllers[0].usb.port beside") {
		t.Errorf("got %v (%v)", plan.Notes, err)
	}
}

func TestDriftKeepsTheSpellingOfAllElse(t *testing.T) {
	t.Parallel()
	prior := parse(t, `{"title": "", "vcpu": 1, "running": true, "features": {"acpi": true, "pae": false},
		"nics": [{"net": "a", "wait": 1}, {"net": "b", "wait": 2}], "disks": [{"dev": "vda", "shareable": false}, {"dev": "vdb", "shareable": false}]}`)
	was := parse(t, `{"vcpu": 1, "features": {"acpi": true}, "nics": [{"net": "a"}, {"net": "b"}], "disks": [{"dev": "vda"}, {"dev": "vdb"}]}`)
	is := parse(t, `{"vcpu": 2, "vcpu_current": 1, "features": {}, "nics": [{"net": "a"}, {"net": "c"}], "disks": [{"dev": "vdb"}]}`)
	want := parse(t, `{"title": "", "vcpu": 2, "vcpu_current": 1, "running": true, "features": {"acpi": null, "pae": false},
		"nics": [{"net": "a", "wait": 1}, {"net": "c", "wait": 2}], "disks": [{"dev": "vdb", "shareable": false}]}`)
	if diff := cmp.Diff(want.Raw, drifted(prior, was, is).Raw); diff != "" {
		t.Error(diff)
	}
}

func TestARestartNamesArguments(t *testing.T) {
	t.Parallel()
	var got []string
	for _, element := range []string{"maxMemory", "cputune", "type", "qemu:commandline", "an unfinished change"} {
		got = append(got, newDomains().argumentFor(element))
	}
	if want := []string{"maximum_memory", "cpu_tune", "type", "qemu_commandline", "an unfinished change"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
