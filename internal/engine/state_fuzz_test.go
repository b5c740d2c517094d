package engine

import (
	"strings"
	"testing"
)

func FuzzParseState(f *testing.F) {
	f.Add("{\"version\": 4,\n" + `"resources": [{"mode": "managed", "module": "module.m", "type": "t", "name": "a", "instances": [{"index_key": "${k"}, {"index_key": 0, "deposed": "0a"}]}]}`)
	f.Add("\n")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.TrimLeft(text, "\ufeff")
		addresses := func(text string) (all string) {
			instances, err := ParseState([]byte(text))
			if err != nil {
				return "refused"
			}
			for _, instance := range instances {
				all += strings.ReplaceAll(instance.Address, "\r", "") + "\n"
			}
			return all
		}
		if clean, saved := addresses(text), addresses("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")); clean != saved {
			t.Fatalf("%q gives %q, but with a BOM and CRLF %q", text, clean, saved)
		}
	})
}
