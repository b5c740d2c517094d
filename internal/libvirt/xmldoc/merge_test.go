package xmldoc

import (
	"strings"
	"testing"

	"github.com/beevik/etree"
)

func domainOf(t *testing.T, body string) *etree.Element {
	t.Helper()
	doc := etree.NewDocument()
	if err := doc.ReadFromString("<domain>" + body + "</domain>"); err != nil {
		t.Fatal(err)
	}
	return doc.Root()
}

func devices(all ...string) string { return "<devices>" + strings.Join(all, "") + "</devices>" }

// nic is on a network, and has a MAC that ends in the digit, if there is one.
func nic(network, digit string) string {
	mac := ""
	if digit != "" {
		mac = `<mac address="52:54:00:00:00:0` + digit + `"/>`
	}
	return `<interface type="network">` + mac + `<source network="` + network + `"/></interface>`
}

func TestMerge(t *testing.T) {
	t.Parallel()
	const (
		open   = `<listen type="address" address="0.0.0.0"/>`
		loader = `<loader type="pflash">/code.fd</loader>`
		vars   = `<nvram>/vars.fd</nvram>`
		wishes = `<firmware><feature name="secure-boot" enabled="no"/></firmware>`
	)
	a, b, c := nic("a", ""), nic("b", ""), nic("c", "")
	for name, test := range map[string]struct{ actual, was, want, merged string }{
		"the first of two like NICs moves": {
			devices(nic("a", "1"), nic("a", "2")), devices(a, a), devices(b, a), devices(nic("b", "1"), nic("a", "2")),
		},
		"the middle of three like NICs moves": {
			devices(nic("a", "1"), nic("a", "2"), nic("a", "3")), devices(a, a, a), devices(a, b, a), devices(nic("a", "1"), nic("b", "2"), nic("a", "3")),
		},
		"the first of two like NICs moves, and a third is added": {
			devices(nic("a", "1"), nic("a", "2")), devices(a, a), devices(b, a, c), devices(nic("b", "1"), nic("a", "2"), c),
		},
		"a NIC is put before two like ones": {
			devices(nic("a", "1"), nic("a", "2")), devices(a, a), devices(b, a, a), devices(nic("a", "1"), nic("a", "2"), b),
		},
		"the first NIC goes": {
			devices(nic("a", "1"), nic("b", "2")), devices(a, b), devices(b), devices(nic("b", "2")),
		},
		"NICs change places": {
			devices(nic("a", "1"), nic("b", "2")), devices(a, b), devices(b, a), devices(nic("a", "1"), nic("b", "2")),
		},
		"a display stops listening where the files no longer say": {
			devices(`<graphics type="vnc" listen="0.0.0.0">` + open + `</graphics>`), devices(`<graphics type="vnc">` + open + `</graphics>`),
			devices(`<graphics type="vnc"/>`), devices(`<graphics type="vnc"/>`),
		},
		"a display leaves a network": {
			devices(`<graphics type="vnc"><listen type="network" network="a"/></graphics>`), devices(`<graphics type="vnc"><listen type="network" network="a"/></graphics>`),
			devices(`<graphics type="vnc"/>`), devices(`<graphics type="vnc"/>`),
		},
		"a display's address is spelt the other way": {
			devices(`<graphics type="vnc" listen="0.0.0.0">` + open + `</graphics>`), devices(`<graphics type="vnc">` + open + `</graphics>`),
			devices(`<graphics type="vnc" listen="0.0.0.0"/>`), devices(`<graphics type="vnc" listen="0.0.0.0">` + open + `</graphics>`),
		},
		"a display that listened nowhere gets its port back": {
			devices(`<graphics type="spice"><listen type="none"/></graphics>`), devices(`<graphics type="spice" autoport="yes"><listen type="none"/></graphics>`),
			devices(`<graphics type="spice" autoport="yes"/>`), devices(`<graphics type="spice" autoport="yes"/>`),
		},
		"UEFI stays when its loader leaves the files": {
			`<os>` + loader + vars + `</os>`, `<os firmware="efi">` + wishes + loader + vars + `</os>`,
			`<os firmware="efi">` + wishes + vars + `</os>`, `<os firmware="efi">` + wishes + vars + `</os>`,
		},
		"a disk that becomes raw has no backing file": {
			devices(`<disk><driver type="qcow2"/><backingStore type="file"/></disk>`), devices(`<disk><driver type="qcow2"/></disk>`),
			devices(`<disk><driver type="raw"/></disk>`), devices(`<disk><driver type="raw"/></disk>`),
		},
		"an emulator leaves the files": {
			devices(`<emulator>/opt/qemu</emulator>`), devices(`<emulator>/opt/qemu</emulator>`), devices(), devices(),
		},
	} {
		merged, _ := Merge(domainOf(t, test.actual), domainOf(t, test.was), domainOf(t, test.want))
		if !Equivalent(merged, domainOf(t, test.merged)) {
			got, _ := etree.NewDocumentWithRoot(merged).WriteToString()
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.merged)
		}
	}
}
