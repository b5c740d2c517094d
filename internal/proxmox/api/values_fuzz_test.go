package api

import (
	"encoding/json"
	"maps"
	"testing"
)

func FuzzProperties(f *testing.F) {
	for _, seed := range []string{"local:vm-1-disk-0,size=8G", "virtio=BC:24:11:00:00:01, bridge=vmbr0,,", "file=/dev/disk/by-path/a=b,ssd=1", "file=", "file= a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o := ParseProperties(text, "file")
		written := o.Properties("file")
		if again := ParseProperties(written, "file"); !maps.Equal(again, o) {
			t.Fatalf("%q gives %q, which is written %q and read as %q", text, o, written, again)
		}
	})
}

// FuzzObject holds that a value means the same whether or not the server quotes it.
func FuzzObject(f *testing.F) {
	f.Add(`{"cores": 2, "on": true, "gone": null, "size": 1e3, "nested": {"a": [1]}, "name": "a\u00e9"}`)
	f.Fuzz(func(t *testing.T, reply string) {
		var o, again Object
		if json.Unmarshal([]byte(reply), &o) != nil {
			return
		}
		quoted, err := json.Marshal(o)
		if err == nil {
			err = json.Unmarshal(quoted, &again)
		}
		if err != nil || len(again) != len(o) {
			t.Fatalf("%q gives %q, but quoted %q, %v", reply, o, again, err)
		}
		for key := range o {
			if o.Int(key) != again.Int(key) || o.Bool(key) != again.Bool(key) {
				t.Fatalf("%q differs from %q", o[key], again[key])
			}
		}
	})
}
