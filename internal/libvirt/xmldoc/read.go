package xmldoc

import (
	"errors"

	"github.com/beevik/etree"
)

// Parse returns the root of a document.
func Parse(text string) (*etree.Element, error) {
	doc := etree.NewDocument()
	if err := doc.ReadFromString(text); err != nil {
		return nil, err
	} else if doc.Root() == nil {
		return nil, errors.New("there is no element in it")
	}
	return doc.Root(), nil
}

// TextAt returns the text of the first element at path, or "".
func TextAt(from *etree.Element, path string) string {
	if e := from.FindElement(path); e != nil {
		return e.Text()
	}
	return ""
}

// AttrAt returns an attribute of the first element at path, or "".
func AttrAt(from *etree.Element, path, name string) string {
	if e := from.FindElement(path); e != nil {
		return e.SelectAttrValue(name, "")
	}
	return ""
}
