package libvirt

import (
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// prolog matches what a file has above its first element. Whatever encoding it
// declares, the text is UTF-8 by now.
var prolog = regexp.MustCompile(`^[ \t\r\n\x{feff}]*(?:<\?xml\s[^>]*\?>)?`)

// parseFragment reads the `libvirt` argument: children of <domain>, with or
// without that element around them. It returns them under a <domain>.
func parseFragment(text string) (*etree.Element, error) {
	text = prolog.ReplaceAllStringFunc(text, func(found string) string { return strings.Repeat("\n", strings.Count(found, "\n")) })
	// etree gives no line numbers.
	for decoder := xml.NewDecoder(strings.NewReader(text)); ; {
		if _, err := decoder.Token(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, machine.Argf("libvirt", "the fragment is not XML: %w", err)
		}
	}
	root, err := xmldoc.Parse("<domain>" + text + "</domain>")
	if err != nil {
		return nil, machine.Argf("libvirt", "the fragment is not XML: %w", err)
	}
	if children := root.ChildElements(); len(children) == 1 && children[0].Tag == "domain" && !hasText(root) {
		root = children[0]
	}
	if hasText(root) {
		return nil, machine.Argf("libvirt", `the fragment must be XML elements, such as "<devices>...</devices>"`)
	}
	for _, e := range root.ChildElements() {
		arg, managed := map[string]string{
			"name": "name", "uuid": "an import", "memory": "memory", "currentMemory": "memory", "vcpu": "cpus", "description": "description",
		}[e.Tag]
		if managed {
			return nil, machine.Argf("libvirt", "the fragment sets <%s>, which guestform manages: use %s instead", e.Tag, arg)
		}
	}
	if xmldoc.AttrAt(root, "os", "firmware") != "" || xmldoc.AttrAt(root, "os/loader", "type") == "pflash" {
		return nil, machine.Argf("libvirt", "the fragment chooses the firmware, which guestform manages: use firmware instead")
	}
	return root, nil
}

// hasText reports whether there is text anywhere between e's children.
func hasText(e *etree.Element) bool {
	return slices.ContainsFunc(e.Child, func(token etree.Token) bool {
		text, ok := token.(*etree.CharData)
		return ok && strings.TrimSpace(text.Data) != ""
	})
}

// setFragment takes the fragment old out of domain and merges next in. defaults
// supplies the values that old had overridden, and ours are the devices that it
// never had.
func setFragment(domain, defaults *etree.Element, old, next string, ours ...*etree.Element) error {
	before, err := parseFragment(old)
	if err != nil {
		return err
	}
	after, err := parseFragment(next)
	if err != nil {
		return err
	}
	// Our own devices can look like one of the fragment's, so they sit this out.
	devices := child(domain, "devices")
	places := make([]int, len(ours))
	for i, device := range ours {
		places[i] = device.Index()
		devices.RemoveChild(device)
	}
	unmerge(domain, before, defaults)
	for i, device := range slices.Backward(ours) {
		devices.InsertChildAt(places[i], device)
	}
	merge(domain, after)
	return nil
}

// counterpart returns the child of parent that e is merged into, or nil if e is
// to be added beside the others. parent may be nil.
func counterpart(parent, e *etree.Element) *etree.Element {
	if parent == nil || repeats(e) {
		return nil
	}
	for _, c := range parent.SelectElements(e.FullTag()) {
		if c.SelectAttrValue("name", "") == e.SelectAttrValue("name", "") {
			return c
		}
	}
	return nil
}

// repeats reports whether e is one of a list rather than a setting.
func repeats(e *etree.Element) bool {
	switch parent := e.Parent(); parent.Tag {
	case "devices":
		return !slices.Contains([]string{"emulator", "memballoon", "video"}, e.Tag)
	case "commandline":
		return true
	default:
		return e.SelectAttr("name") == nil && len(parent.SelectElements(e.FullTag())) > 1
	}
}

func merge(into, from *etree.Element) {
	if from.Tag == "cpu" && from.SelectAttr("mode") != nil {
		// The other attributes that libvirt fills in belong to the old mode.
		into.Attr = nil
	}
	for _, a := range from.Attr {
		into.CreateAttr(a.FullKey(), a.Value)
	}
	if strings.TrimSpace(from.Text()) != "" {
		into.SetText(from.Text())
	}
	for _, e := range from.ChildElements() {
		if e.Space == "qemu" {
			into.CreateAttr("xmlns:qemu", qemuNamespace)
		}
		if existing := counterpart(into, e); existing != nil {
			merge(existing, e)
		} else {
			into.AddChild(e.Copy())
		}
	}
}

// unmerge undoes merge, on a definition that libvirt has since filled in.
func unmerge(from, fragment, defaults *etree.Element) {
	for _, a := range fragment.Attr {
		if a.Space != "xmlns" {
			from.RemoveAttr(a.FullKey())
		}
		if original := defaults.SelectAttr(a.FullKey()); original != nil {
			from.CreateAttr(a.FullKey(), original.Value)
		}
	}
	if fragment.Tag == "cpu" && fragment.SelectAttr("mode") != nil {
		from.Attr = slices.Clone(defaults.Attr)
	}
	if strings.TrimSpace(fragment.Text()) != "" {
		from.SetText(defaults.Text())
	}
	for _, e := range fragment.ChildElements() {
		merged, original := counterpart(from, e), counterpart(defaults, e)
		switch {
		case merged != nil && original != nil:
			unmerge(merged, e, original)
		case merged != nil && (e.Tag == "metadata" || e.Tag == "commandline"):
			// guestform keeps things of its own in these.
			unmerge(merged, e, element(e.Tag))
		case merged != nil:
			from.RemoveChild(merged)
		default:
			if added := closest(from.SelectElements(e.FullTag()), e); added != nil {
				from.RemoveChild(added)
			}
		}
	}
}

// closest returns the last candidate that says all that e says, or nil.
func closest(candidates []*etree.Element, e *etree.Element) *etree.Element {
	for _, candidate := range slices.Backward(candidates) {
		if covers(candidate, e) {
			return candidate
		}
	}
	return nil
}

// covers reports whether have agrees with all of want. libvirt drops defaults
// and respells numbers, so only an attribute that is there can disagree.
func covers(have, want *etree.Element) bool {
	for _, a := range want.Attr {
		if got := have.SelectAttr(a.FullKey()); got != nil && !sameValue(got.Value, a.Value) {
			return false
		}
	}
	if text := strings.TrimSpace(want.Text()); text != "" && want.SelectAttr("unit") == nil && text != strings.TrimSpace(have.Text()) {
		return false
	}
	for _, e := range want.ChildElements() {
		if same := have.SelectElements(e.FullTag()); len(same) > 0 && closest(same, e) == nil {
			return false
		}
	}
	return true
}

func sameValue(a, b string) bool {
	number := func(s string) string { return strings.TrimLeft(strings.TrimPrefix(strings.ToLower(s), "0x"), "0") }
	return number(a) == number(b)
}
