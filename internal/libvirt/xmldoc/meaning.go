// Package xmldoc compares and merges libvirt's XML by its meaning.
//
// A definition comes back from libvirt reordered, respelt, filled in, and with some of
// it dropped. The functions here tell that from a change, and edit a definition so that
// whatever was never declared stays as it is. They contact nothing.
package xmldoc

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/beevik/etree"
)

// text stands for an element's text wherever an attribute's name is expected.
const text = ""

// value returns an attribute of e, or its text. e may be nil.
func value(e *etree.Element, key string) (_ string, present bool) {
	if e == nil {
		return "", false
	} else if key == text {
		trimmed := strings.TrimSpace(e.Text())
		return trimmed, trimmed != ""
	}
	for _, a := range e.Attr {
		if a.FullKey() == key {
			return a.Value, true
		}
	}
	return "", false
}

// keys returns the values that e has. A unit is part of the amount that it measures.
func keys(e *etree.Element) (all []string) {
	if e == nil {
		return nil
	}
	for _, a := range e.Attr {
		if a.Space != "xmlns" && a.Key != "xmlns" && (a.Key != "unit" || UnitSize(a.Value) == 0) {
			all = append(all, a.FullKey())
		}
	}
	if _, has := value(e, text); has {
		all = append(all, text)
	}
	return all
}

// UnitSize returns the bytes in one of libvirt's units, or 0 if it is none.
func UnitSize(unit string) int64 {
	unit = strings.ToLower(unit)
	switch unit {
	case "b", "byte", "bytes":
		return 1
	case "":
		return 0
	}
	base := map[string]int64{"": 1024, "ib": 1024, "b": 1000}[unit[1:]]
	size := int64(0)
	if power := strings.IndexByte("kmgtpe", unit[0]); power >= 0 {
		for size = base; power > 0; power-- {
			size *= base
		}
	}
	return size
}

func isAmount(e *etree.Element, key string) bool {
	return key == text || e.Tag == "cell" && key == "memory" || e.Tag == "page" && key == "size"
}

func rootOf(e *etree.Element) *etree.Element {
	for e.Parent() != nil && e.Parent().Tag != "" {
		e = e.Parent()
	}
	return e
}

// unitOf returns the bytes in e's unit, and in that which libvirt stores.
func unitOf(e *etree.Element) (unit, stored int64) {
	if stored = 1; rootOf(e).Tag == "domain" {
		stored = 1024
	}
	if unit = UnitSize(e.SelectAttrValue("unit", "")); unit == 0 {
		unit = stored
	}
	return unit, stored
}

// Bytes returns the amount in e's text, rounded up as libvirt does, or 0.
func Bytes(e *etree.Element) int64 {
	if e == nil {
		return 0
	}
	return amount(e, text)
}

func amount(e *etree.Element, key string) int64 {
	raw, _ := value(e, key)
	n, ok := new(big.Int).SetString(raw, 10)
	if !ok {
		return 0
	}
	unit, stored := unitOf(e)
	if n.Mul(n, big.NewInt(unit)); n.BitLen() > 62 {
		return 1 << 62
	}
	return (n.Int64() + stored - 1) / stored * stored
}

var hexID = regexp.MustCompile(`^(?:0x)?[0-9A-Fa-f][0-9A-Fa-f:-]{11,}$`)

// same reports whether a and b mean the same by key. Both must have it.
func same(a, b *etree.Element, key string) bool {
	x, inA := value(a, key)
	y, inB := value(b, key)
	switch {
	case !inA || !inB:
		return false
	case isAmount(a, key) && UnitSize(a.SelectAttrValue("unit", ""))+UnitSize(b.SelectAttrValue("unit", "")) > 0:
		return amount(a, key) == amount(b, key)
	case x == y:
		return true
	case key == "machine":
		return x == MachineFamily(y) || y == MachineFamily(x)
	case isFreeText(a, key):
		return false
	case hexID.MatchString(x) && hexID.MatchString(y):
		return bareHex(x) == bareHex(y)
	}
	m, okA := number(x)
	n, okB := number(y)
	return okA && okB && m == n
}

func isFreeText(e *etree.Element, key string) bool {
	switch key {
	case "passwd", "value", "name", "volume", "network", "pool":
		return true
	case text:
		return e.Tag != "uuid" && e.Tag != "wwn" && e.Tag != "mode" && e.Tag != "genid"
	}
	return false
}

func bareHex(id string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(id, "0x"), "-", ""))
}

func number(s string) (uint64, bool) {
	base := 10
	if digits, hex := strings.CutPrefix(strings.ToLower(s), "0x"); hex {
		s, base = digits, 16
	}
	n, err := strconv.ParseUint(s, base, 64)
	return n, err == nil
}

// MachineFamily returns the alias that stands for the newest version of a machine type.
func MachineFamily(machine string) string {
	switch {
	case strings.HasPrefix(machine, "pc-q35-"):
		return "q35"
	case strings.HasPrefix(machine, "pc-i440fx-"):
		return "pc"
	}
	for _, family := range []string{"virt", "pseries", "s390-ccw-virtio"} {
		if strings.HasPrefix(machine, family+"-") {
			return family
		}
	}
	return machine
}

// copyValue gives to the value that from has by key, with its unit.
func copyValue(to, from *etree.Element, key string) {
	if key == text {
		to.SetText(from.Text())
	} else {
		v, _ := value(from, key)
		to.CreateAttr(key, v)
	}
	if !isAmount(from, key) {
		return
	}
	if unit := from.SelectAttrValue("unit", ""); UnitSize(unit) > 0 {
		to.CreateAttr("unit", unit)
	} else if UnitSize(to.SelectAttrValue("unit", "")) > 0 {
		to.RemoveAttr("unit")
	}
}

func removeValue(e *etree.Element, key string) {
	if key == text {
		e.SetText("")
	} else {
		e.RemoveAttr(key)
	}
}

// pathOf names a value of e's from below the root, such as "devices/disk/driver@cache".
func pathOf(e *etree.Element, key string) (path string) {
	for root := rootOf(e); e != root; e = e.Parent() {
		path = strings.TrimSuffix(e.FullTag()+"/"+path, "/")
	}
	if key != text {
		path += "@" + key
	}
	return path
}
