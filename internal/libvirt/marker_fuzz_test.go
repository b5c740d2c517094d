package libvirt

import (
	"testing"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// FuzzMarker holds that a marker is found only on the object that it names, and
// survives being written into a definition and read from it.
func FuzzMarker(f *testing.F) {
	f.Add(`{"version":1,"id":"a","project":"p","fragment":"<a>]]>\r\n\uffff</a>","links":[{"mac":"m","address":"192.0.2.2/24"}]}`, "a")
	f.Add(`{"version":1,"id":"original"}`, "clone")
	f.Add(`{"version":2,"id":"a"}`, "a")
	f.Fuzz(func(t *testing.T, data, id string) {
		domain := element("domain")
		putMarker(domain, marker{})
		findMarker(domain).SetText(data)
		m, found, err := readMarker[marker](domain, id)
		if !found {
			return
		}
		if err != nil || m.ID != id || m.CheckVersion() != nil {
			t.Fatalf("object %q is marked with %+v, %v", id, m, err)
		}
		putMarker(domain, m)
		stored, err := xmldoc.Parse(render(domain))
		if err != nil {
			t.Fatal(err)
		}
		again, found, err := readMarker[marker](stored, id)
		if err != nil || !found || render(markerElement(again)) != render(markerElement(m)) {
			t.Fatalf("%+v reads back as %+v, %v", m, again, err)
		}
	})
}

func FuzzVolumeID(f *testing.F) {
	f.Add("default/data.qcow2")
	f.Add("a//b/")
	f.Fuzz(func(t *testing.T, id string) {
		if ref, err := parseVolumeID(id); err == nil && (ref.String() != id || ref.Pool == "" || ref.Name == "") {
			t.Fatalf("%q gives %#v", id, ref)
		}
	})
}
