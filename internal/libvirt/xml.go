package libvirt

import (
	"github.com/beevik/etree"
)

// Definitions are edited as trees, not as libvirtxml's structs: a tree keeps the
// elements that a newer libvirt or the user added. Values only ever enter as
// attributes or text, which etree escapes.

// element returns <tag> with attributes given as name and value in turn.
func element(tag string, attrs ...string) *etree.Element {
	e := etree.NewElement(tag)
	for i := 0; i < len(attrs); i += 2 {
		e.CreateAttr(attrs[i], attrs[i+1])
	}
	return e
}

// add appends a new element to parent and returns it.
func add(parent *etree.Element, tag string, attrs ...string) *etree.Element {
	e := element(tag, attrs...)
	parent.AddChild(e)
	return e
}

// child returns parent's first <tag>, adding one if there is none.
func child(parent *etree.Element, tag string) *etree.Element {
	if e := parent.SelectElement(tag); e != nil {
		return e
	}
	return add(parent, tag)
}

// drop removes parent's children with these tags.
func drop(parent *etree.Element, tags ...string) {
	for _, tag := range tags {
		for _, e := range parent.SelectElements(tag) {
			parent.RemoveChild(e)
		}
	}
}

func render(e *etree.Element) string {
	doc := etree.NewDocumentWithRoot(e.Copy())
	doc.WriteSettings.CanonicalText = true
	doc.WriteSettings.CanonicalAttrVal = true
	text, _ := doc.WriteToString() // a string takes every write
	return text
}
