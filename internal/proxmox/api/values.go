package api

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Object is a reply's keys with every value as text, because the server gives
// the same value now as a number and now as a string. A guest's configuration is
// an Object, with its digest under "digest". Nested values stay JSON.
type Object map[string]string

// UnmarshalJSON implements json.Unmarshaler.
func (o *Object) UnmarshalJSON(data []byte) error {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*o = make(Object, len(raw))
	for key, value := range raw {
		var text string
		switch literal := string(value); {
		case literal == "null":
			continue
		case literal == "true", literal == "false":
			text = Flag(literal == "true")
		case json.Unmarshal(value, &text) != nil:
			text = literal
		}
		(*o)[key] = text
	}
	return nil
}

// Int returns the number under key, or 0.
func (o Object) Int(key string) int64 {
	if n, err := strconv.ParseInt(o[key], 10, 64); err == nil {
		return n
	}
	n, _ := strconv.ParseFloat(o[key], 64)
	return int64(n)
}

// Bool reports whether key is set, in any of the server's spellings of true.
func (o Object) Bool(key string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(o[key]))
}

// List splits a value such as a storage's content types or a guest's tags.
func (o Object) List(key string) []string {
	return strings.FieldsFunc(o[key], func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
}

// Nested returns the object under key, or nil.
func (o Object) Nested(key string) (nested Object) {
	_ = json.Unmarshal([]byte(o[key]), &nested)
	return nested
}

// Objects returns the list of objects under key, or nil.
func (o Object) Objects(key string) (list []Object) {
	_ = json.Unmarshal([]byte(o[key]), &list)
	return list
}

// Bool is a boolean in a reply: 1, "1" or true.
type Bool bool

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bool) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	*b = text == "1" || text == "true"
	return nil
}

// Flag spells a boolean parameter.
func Flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// ParseProperties reads a property string such as "local:vm-1-disk-0,size=8G".
// A value that has no key of its own goes under defaultKey.
func ParseProperties(text, defaultKey string) Object {
	o := Object{}
	for part := range strings.SplitSeq(text, ",") {
		if key, value, found := strings.Cut(part, "="); found {
			o[strings.TrimSpace(key)] = value
		} else if part = strings.TrimSpace(part); part != "" {
			o[defaultKey] = part
		}
	}
	return o
}

// Properties writes o as a property string, led by the bare value of defaultKey.
// With an empty defaultKey that value is written as it is, such as "virtio=MAC".
func (o Object) Properties(defaultKey string) string {
	var parts []string
	if value, found := o[defaultKey]; found {
		if defaultKey != "" && (value == "" || value != strings.TrimSpace(value) || strings.Contains(value, "=")) {
			// Bare, it would be read as another key, or not at all.
			value = defaultKey + "=" + value
		}
		parts = append(parts, value)
	}
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if key != defaultKey {
			parts = append(parts, key+"="+o[key])
		}
	}
	return strings.Join(parts, ",")
}

// Number is a whole number in a reply, which may come as a string.
type Number int64

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseInt(strings.Trim(string(data), `"`), 10, 64)
	*n = Number(value)
	return err
}
