package bpg

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// column ties an argument to a key.
type column struct {
	key   string
	field dialect.Field
	// out spells the argument for Proxmox, and in reads the key, given the value so far.
	out func(v dialect.Values, name string) string
	in  func(keys api.Object, key, old string) any
	// once marks a key that is sent only to create the item.
	once bool
}

func textColumn(key string, field dialect.Field) column {
	return column{key: key, field: field, out: dialect.Values.Text, in: func(keys api.Object, key, old string) any {
		if strings.TrimSpace(old) == strings.TrimSpace(keys[key]) {
			return old
		}
		return keys[key]
	}}
}

func numberColumn(key string, field dialect.Field) column {
	return column{key: key, field: field, out: dialect.Values.Text, in: func(keys api.Object, key, _ string) any { return int(keys.Int(key)) }}
}

// flagColumn reads a key that is absent as unset.
func flagColumn(key string, field dialect.Field, unset bool) column {
	return column{key: key, field: field,
		out: func(v dialect.Values, name string) string {
			if !v.Has(name) {
				return ""
			}
			return api.Flag(v.Bool(name))
		},
		in: func(keys api.Object, key, _ string) any { return keys.Bool(key) || keys[key] == "" && unset },
	}
}

func setColumn(key string, field dialect.Field) column {
	return column{key: key, field: field,
		out: func(v dialect.Values, name string) string {
			return strings.Join(slices.Sorted(slices.Values(v.Texts(name))), ",")
		},
		in: func(keys api.Object, key, _ string) any {
			var list []string
			if json.Unmarshal([]byte(keys[key]), &list) != nil {
				return keys.List(key)
			}
			return list
		},
	}
}

// dateColumn is an expiry, of which never stands for none.
func dateColumn(key string, field dialect.Field, never string) column {
	seconds := func(text string) int64 {
		at, _ := time.Parse(time.RFC3339, text)
		return max(0, at.Unix())
	}
	field = field.Check(func(text string) error {
		if _, err := time.Parse(time.RFC3339, text); err != nil {
			return fmt.Errorf(`%q is not a time: write one such as "2030-01-01T00:00:00Z"`, text)
		}
		return nil
	})
	return column{key: key, field: field,
		out: func(v dialect.Values, name string) string { return strconv.FormatInt(seconds(v.Text(name)), 10) },
		in: func(keys api.Object, key, old string) any {
			if old != "" && seconds(old) == keys.Int(key) {
				return old
			} else if keys.Int(key) == 0 {
				return never
			}
			return time.Unix(keys.Int(key), 0).UTC().Format(time.RFC3339)
		},
	}
}
