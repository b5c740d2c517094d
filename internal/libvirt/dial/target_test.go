package dial

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func mustParse(t *testing.T, uri string) Target {
	t.Helper()
	target, err := Parse(uri)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error lacks %q:\n%v", part, err)
		}
	}
}

func TestParseGivesOneSpelling(t *testing.T) {
	for _, c := range []struct {
		uri, canonical string
		local, session bool
	}{
		{"qemu:///system", "qemu:///system", true, false},
		{" qemu+unix:///system/?mode=auto\n", "qemu:///system", true, false},
		{"qemu:///session", "qemu:///session", true, true},
		{"qemu:///system?socket=%2Frun%2Fa+b%20c", "qemu+unix:///system?socket=/run/a%2Bb%20c", true, false},
		{"qemu://host/system", "qemu+tls://host/system", false, false},
		{"qemu+tls://host:1/system?pkipath=/p&no_verify=2", "qemu+tls://host:1/system?no_verify=1&pkipath=/p", false, false},
		{"qemu+tcp://[::1]:16509/system", "qemu+tcp://[::1]:16509/system", false, false},
		{"qemu+ssh://me@[fe80::1%25eth0]/session", "qemu+ssh://me@[fe80::1%25eth0]/session", false, true},
		{"qemu+ssh://me%40corp@Lab:22/system?no_tty=1&no_verify=0&proxy=auto", "qemu+ssh://me%40corp@Lab:22/system", false, false},
	} {
		target := mustParse(t, c.uri)
		if target.String() != c.canonical || target.Local() != c.local || target.Session() != c.session {
			t.Errorf("%q: got %s, local %t, session %t; want %+v", c.uri, target, target.Local(), target.Session(), c)
		}
		if again := mustParse(t, c.canonical); again != target {
			t.Errorf("%q and %q are different targets", c.uri, c.canonical)
		}
	}
}

func TestStringSurvivesAnyPath(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := "/" + rapid.StringMatching(`[ -~é世]*`).Draw(t, "path")
		first, err := Parse("qemu+ssh://host/system?keyfile=" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20"))
		if err != nil {
			t.Fatal(err)
		}
		if second, err := Parse(first.String()); err != nil || second != first || second.params.keyfile != path {
			t.Fatalf("%s was read back as %+v, %v", first, second, err)
		}
	})
}

func TestParseRefusals(t *testing.T) {
	for uri, want := range map[string]string{
		"":                                   "must start with qemu://",
		"xen:///system":                      "must start with qemu://",
		"qemu://system":                      "Write qemu:///system",
		"qemu+ssh://host":                    "/system or /session",
		"qemu+ssh:///system":                 "names no host",
		"qemu+unix://host/system":            "takes no host",
		"qemu://me@host/system":              "only qemu+ssh takes a user",
		"qemu+libssh2://host/system":         "Use qemu+ssh",
		"qemu+ssh://-oOption/system":         "dash",
		"qemu+ssh://host:70000/system":       "out of range",
		"qemu+ssh://host/system?keyfil=k":    `unknown parameter "keyfil"`,
		"qemu+ssh://host/system?pkipath=/p":  `unknown parameter "pkipath"`,
		"qemu+tcp://host/system?no_verify=1": "takes none",
		"qemu+ssh://host/system?keyfile=":    "keyfile is empty",
		"qemu+ssh://host/system?proxy=socks": "Use auto or native or netcat",
		"qemu+ssh://host/system?no_tty=0":    "never allowed to prompt",
		"qemu://host/system?no_verify=yes":   "Use 0 or 1",
		"qemu:///system?socket=sock":         "absolute path",
		"qemu:///system?socket=/a#b":         "%23",
		"qemu:///system?socket=/a&socket=/b": "twice",

		"qemu:///system?socket=/a&mode=direct":                            "Keep one",
		"qemu+ssh://host/system?proxy=native&netcat=nc":                   "Remove proxy",
		"qemu+ssh://host/system?known_hosts=/k&known_hosts_verify=ignore": "Keep one",
	} {
		t.Run(uri, func(t *testing.T) {
			_, err := Parse(uri)
			wantError(t, err, want)
		})
	}
}

func TestErrorsHidePasswords(t *testing.T) {
	for _, uri := range []string{
		"qemu+ssh://me:hunter2@host/system",
		"qemu+ssh://me:hunter2/x@host/system",
		"qemu+ssh://me:hunter2%zz@host/system",
		"qemu+ssh://host/system?password=hunter2",
	} {
		if _, err := Parse(uri); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) = %v", uri, err)
		}
	}
}

func TestProxyCommand(t *testing.T) {
	if argv := mustParse(t, "qemu://host/system").ProxyCommand(); argv != nil {
		t.Errorf("TLS has the proxy command %q", argv)
	}
	argv := mustParse(t, "qemu+ssh://me@host:2200/system?keyfile=/k").ProxyCommand()
	if want := []string{"ssh", "-l", "me", "-p", "2200", "-i", "/k", "-W", "%h:%p"}; !slices.Equal(argv[:len(want)], want) || argv[len(argv)-1] != "host" {
		t.Errorf("got %q", argv)
	}
}
