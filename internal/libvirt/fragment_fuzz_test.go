package libvirt

import (
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// FuzzFragment holds that an editor's habits do not change a fragment, and that
// one that is accepted merges into a definition that is still XML.
func FuzzFragment(f *testing.F) {
	for _, seed := range []string{
		"<devices>\n<rng model='virtio'/>\n</devices>", `<domain><cpu mode="custom"><model>a &amp; b</model></cpu></domain>`,
		`<qemu:commandline><qemu:arg value="-a"/></qemu:commandline><!-- why -->`, "<a/>stray", "<domain>stray</domain>", "\f",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		root, err := parseFragment(text)
		if err != nil {
			return
		}
		for _, token := range root.ChildElements() {
			if strings.TrimSpace(root.Text()+token.Tail()) != "" {
				t.Fatalf("%q has text that the merge would drop", text)
			}
		}
		if !strings.ContainsAny(text, "\r\ufeff") && !strings.Contains(text, "<!") && !strings.Contains(text, "<?") {
			for _, spelling := range []string{
				"\ufeff" + text, "\n  \ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), `<?xml version="1.0" encoding="utf-16"?>` + text,
			} {
				again, err := parseFragment(spelling)
				if err != nil {
					t.Fatalf("%q passes, but not %q: %v", text, spelling, err)
				}
				got, want := element("domain"), element("domain")
				merge(got, again)
				if merge(want, root); render(got) != render(want) {
					t.Fatalf("%q gives %s, but %q gives %s", text, render(want), spelling, render(got))
				}
			}
		}
		domain := element("domain")
		add(child(domain, "devices"), "disk")
		defaults := domain.Copy()
		for _, change := range [][2]string{{"", text}, {text, ""}} {
			if err := setFragment(domain, defaults, change[0], change[1]); err != nil {
				t.Fatal(err)
			}
			if _, err := xmldoc.Parse(render(domain)); err != nil {
				t.Fatalf("%q leaves %s: %v", text, render(domain), err)
			}
		}
	})
}
