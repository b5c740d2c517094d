package libvirt

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/size"
)

// meets reports whether have says all that want does.
func meets(have, want *etree.Element) bool {
	if want == nil {
		return true
	} else if have == nil {
		return false
	}
	for _, a := range want.Attr {
		if a.Key != "unit" && a.Key != "xmlns" && a.Space != "xmlns" && have.SelectAttrValue(a.Key, "") != a.Value {
			return false
		}
	}
	if text := meaningOf(want); text != "" && text != meaningOf(have) {
		return false
	}
	return !slices.ContainsFunc(want.ChildElements(), func(inner *etree.Element) bool {
		return !slices.ContainsFunc(have.SelectElements(inner.Tag), func(e *etree.Element) bool { return meets(e, inner) })
	})
}

// meaningOf returns an element's text in one spelling.
func meaningOf(e *etree.Element) string {
	text := strings.TrimSpace(e.Text())
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		scale, _ := UnitOf(e.SelectAttrValue("unit", ""))
		return strconv.FormatInt(n*int64(scale), 10)
	} else if e.Tag == "path" && text != "" {
		return path.Clean(text)
	}
	return text
}

// UnitOf returns what one of a unit is in libvirt's storage XML.
func UnitOf(unit string) (size.Bytes, error) {
	name := strings.ToLower(unit)
	if slices.Contains([]string{"", "b", "byte", "bytes"}, name) {
		return 1, nil
	}
	power, step := strings.IndexByte("kmgtpe", name[0])+1, map[string]size.Bytes{"": 1024, "ib": 1024, "b": 1000}[name[1:]]
	if power == 0 || step == 0 {
		return 1, fmt.Errorf(`%q is not a unit that libvirt knows: use one such as "bytes", "MiB", "GiB" or "GB"`, unit)
	}
	scale := size.Bytes(1)
	for range power {
		scale *= step
	}
	return scale, nil
}

func meaningAt(from *etree.Element, at string) string {
	if e := from.FindElement(at); e != nil {
		return meaningOf(e)
	}
	return ""
}
