package dialect

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
	"slices"
	"strconv"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// This file moves trees to and from the protocol's bytes. tftypes could, but it checks all of
// a value's type at each level, which for libvirt's domain costs more than the rest of a plan.

// unpack returns a value of type t as decoded JSON would have it.
func unpack(data []byte, t tftypes.Type) (any, error) {
	return readTree(msgpack.NewDecoder(bytes.NewReader(data)), t)
}

func elementOf(t tftypes.Type) tftypes.Type {
	switch t := t.(type) {
	case tftypes.List:
		return t.ElementType
	case tftypes.Set:
		return t.ElementType
	case tftypes.Map:
		return t.ElementType
	}
	return nil
}

func readTree(d *msgpack.Decoder, t tftypes.Type) (any, error) {
	switch code, err := d.PeekCode(); {
	case err != nil:
		return nil, err
	case msgpcode.IsExt(code):
		return Unknown{}, d.Skip()
	case code == msgpcode.Nil:
		return nil, d.Skip()
	}
	switch t.(type) {
	case tftypes.Object, tftypes.Map:
		return readObject(d, t)
	case tftypes.List, tftypes.Set:
		n, err := d.DecodeArrayLen()
		list := make([]any, max(n, 0))
		for i := 0; i < n && err == nil; i++ {
			list[i], err = readTree(d, elementOf(t))
		}
		return list, err
	}
	value, err := d.DecodeInterfaceLoose()
	if t.Is(tftypes.Number) {
		value = json.Number(textOf(value))
	}
	return value, err
}

func readObject(d *msgpack.Decoder, t tftypes.Type) (map[string]any, error) {
	n, err := d.DecodeMapLen()
	object := make(map[string]any, max(n, 0))
	for ; n > 0 && err == nil; n-- {
		var name string
		if name, err = d.DecodeString(); err != nil {
			break
		} else if kind := memberOf(t, name); kind == nil {
			err = errors.New("the engine has sent the unknown attribute " + name)
		} else {
			object[name], err = readTree(d, kind)
		}
	}
	return object, err
}

func memberOf(t tftypes.Type, name string) tftypes.Type {
	if object, ok := t.(tftypes.Object); ok {
		return object.AttributeTypes[name]
	}
	return elementOf(t)
}

// writeTree undoes readTree. It fits the tree to the type: an object and a list of one
// stand for each other, text and numbers do, and what is left is null.
func writeTree(e *msgpack.Encoder, tree any, t tftypes.Type) error {
	if _, open := tree.(Unknown); open {
		_, err := e.Writer().Write([]byte{msgpcode.FixExt1, 0, 0})
		return err
	}
	object, isObject := tree.(map[string]any)
	list, isList := tree.([]any)
	switch kind := t.(type) {
	case tftypes.Object:
		if len(list) > 0 {
			return writeTree(e, list[0], t)
		} else if isObject {
			return writeObject(e, object, slices.Sorted(maps.Keys(kind.AttributeTypes)), t)
		}
	case tftypes.Map:
		if isObject {
			return writeObject(e, object, slices.Sorted(maps.Keys(object)), t)
		}
	case tftypes.List, tftypes.Set:
		if isObject {
			list = []any{object}
		} else if !isList {
			break
		}
		err := e.EncodeArrayLen(len(list))
		for i := 0; i < len(list) && err == nil; i++ {
			err = writeTree(e, list[i], elementOf(t))
		}
		return err
	default:
		if tree != nil {
			return writePrimitive(e, tree, t)
		}
	}
	return e.EncodeNil()
}

func writeObject(e *msgpack.Encoder, object map[string]any, names []string, t tftypes.Type) error {
	err := e.EncodeMapLen(len(names))
	for _, name := range names {
		err = errors.Join(err, e.EncodeString(name), writeTree(e, object[name], memberOf(t, name)))
	}
	return err
}

func writePrimitive(e *msgpack.Encoder, tree any, t tftypes.Type) error {
	switch text := textOf(tree); {
	case t.Is(tftypes.Bool):
		if flag, err := strconv.ParseBool(text); err == nil {
			return e.EncodeBool(flag)
		}
	case t.Is(tftypes.Number):
		if flag, ok := tree.(bool); ok {
			text = map[bool]string{false: "0", true: "1"}[flag]
		}
		if number, _, err := big.ParseFloat(text, 10, 512, big.ToNearestEven); err == nil {
			return writeNumber(e, number)
		}
	case text != "" || tree == "":
		return e.EncodeString(text)
	}
	return e.EncodeNil()
}

// writeNumber uses text for a number that neither an int64 nor a float64 holds.
func writeNumber(e *msgpack.Encoder, number *big.Float) error {
	if whole, accuracy := number.Int64(); accuracy == big.Exact {
		return e.EncodeInt(whole)
	} else if fraction, accuracy := number.Float64(); accuracy == big.Exact && !number.IsInt() {
		return e.EncodeFloat64(fraction)
	}
	return e.EncodeString(number.Text('f', -1))
}
