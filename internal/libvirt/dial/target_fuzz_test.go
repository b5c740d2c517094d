package dial

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"qemu:///system", "QEMU+unix:///session/?socket=/run/a%20b", "qemu://host/system?no_verify=2&pkipath=a+b",
		"qemu+ssh://me%40corp@[::1]:22/system?keyfile=~/k&proxy=netcat", "qemu+tcp://[fe80::1%25eth0]/system",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		target, err := Parse(uri)
		if err != nil {
			return
		}
		for _, spelling := range []string{target.String(), " " + uri + "\r\n"} {
			if again, err := Parse(spelling); err != nil || again != target {
				t.Fatalf("%q gives %#v, but %q gives %#v, %v", uri, target, spelling, again, err)
			}
		}
		if strings.HasPrefix(target.host, "-") || strings.HasPrefix(target.user, "-") {
			t.Fatalf("ssh would take part of %q for an option", uri)
		}
	})
}
