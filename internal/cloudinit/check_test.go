package cloudinit

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type checkCase struct {
	text    string
	line    int
	want    string
	warning bool
}

func (c checkCase) expect(t failer, problems []Problem) {
	t.Helper()
	if c.want == "" {
		same(t, "number of problems in "+c.text+fmt.Sprint(problems), len(problems), 0)
		return
	}
	if len(problems) != 1 || problems[0].Line != c.line || problems[0].Warning != c.warning ||
		!strings.Contains(problems[0].Message, c.want) || strings.Contains(problems[0].Message, "hunter2") {
		t.Fatalf("%.200q: got %#v, want %q on line %d (warning: %t), and no secret", c.text, problems, c.want, c.line, c.warning)
	}
}

func userDataCases() []checkCase {
	const cc = "#cloud-config\n"
	return []checkCase{
		{text: cc},
		{text: cc + "---\npackages: [git]\nntp:\n---\n"},
		{text: cc + "write_files:\n- path: /a\n  permissions: 0644\n  content: |\n    all:\n    \tmake\n    \u00a0x\n"},
		{text: "#!/bin/sh\n\tkey: [\n"},
		{text: "## template: jinja\n#cloud-config\n{% if x %}\na: {{ b }}\n{% endif %}"},
		{text: cc + "packages:\n  - a\n  - b\n runcmd: []\nfqdn: a\n", line: 5, want: "does not fit"},
		{text: cc + "users:\n  - name: a\n    shell: b\n   passwd: hunter2\n", line: 5, want: "does not fit"},
		{text: cc + "fqdn: a\npassword: \"hunter2\nhostname: b\n", line: 3, want: "never closed"},
		{text: cc + "fqdn: a\npackages: [a, b\nhostname: b\n", line: 3, want: "not closed"},
		{text: cc + "fqdn: a\npassword hunter2\nhostname: b\n", line: 3, want: `"key: value"`},
		{text: cc + "password: hunter2: x\n", line: 2, want: "colon"},
		{text: cc + "fqdn: a\npassword: *hunter2\n", line: 3, want: "alias"},
		{text: cc + "password: !hunter2\n", line: 2, want: "tag"},
		{text: cc + "packages:\n  - a\n\t- b\n", line: 4, want: "tab"},
		{text: cc + "packages:\n\t- b\n", line: 3, want: "tab"},
		{text: cc + "packages:\n\u00a0\u00a0- b\n", line: 3, want: "non-breaking"},
		{text: cc + "apt:\n\u00a0\u00a0proxy: b\n", line: 3, want: "non-breaking"},
		{text: cc + "fqdn:\u00a0a\nhostname: b\n", line: 2, want: "non-breaking"},
		{text: cc + "runcmd: [a]\nfqdn: a\nruncmd: [b]\n", line: 4, want: `"runcmd" appears twice`},
		{text: cc + "fqdn: a\n---\nhostname: b\n", line: 3, want: "second YAML document"},
		{text: cc + "fqdn: {{ v1.name }}\n", line: 2, want: "jinja"},
		{text: cc + "- a\n", line: 2, want: "must be a mapping"},
		{text: cc + "a: &a [*a]\n", line: 2, want: "refers to itself"},
		{text: "packages: [git]\n", line: 1, want: "does not say what this is"},
		{text: "# cloud-config\n", line: 1, want: "misspelt"},
		{text: "#cloud_config\n", line: 1, want: "misspelt"},
		{text: "#cloud-init\n", line: 1, want: "misspelt"},
		{text: "---\n# mine\n" + cc, line: 3, want: "move it to the top"},
		{text: "files/web.yaml", line: 1, want: `file("files/web.yaml")`},
		{text: "## template: jinja\npackages: []", line: 2, want: "second line"},
		{text: "#cloud-config-jsonp\n[{", line: 2, want: "valid JSON"},
		{text: cc + "packages: git\n", line: 2, want: "must be a list"},
		{text: cc + "apt:\n- a\n", line: 2, want: "must be a mapping"},
		{text: cc + "package_update: maybe\n", line: 2, want: "true or false"},
		{text: cc + "hostname: no\n", line: 2, want: "quotes"},
		{text: cc + "runcmd:\n- ls\n- echo pw: hunter2\n", line: 4, want: "whole command in quotes"},
		{text: cc + "write_files:\n- path: /a\n- content: hunter2\n", line: 4, want: "no path"},
		{text: cc + "write_files:\n- path: /a\n  content: {a: hunter2}\n", line: 4, want: "must be text"},
		{text: cc + "users:\n- 7\n", line: 3, want: "no user at all"},
		{text: cc + "ssh_authorized_keys:\n- -----BEGIN OPENSSH PRIVATE KEY----- hunter2\n", line: 3, want: "private key"},
		{text: "#cloud-config-archive\n- type: text/cloud-config\n  content: |\n    fqdn: a\n    packages: git\n", line: 5, want: "must be a list"},
		{text: "Content-Type: multipart/mixed; boundary=B\n\n--B\n\n#!/bin/sh\n--B\nContent-Type: text/cloud-config\n\nfqdn: a\npackages: git\n--B--\n", line: 10, want: "must be a list"},
		{text: "Content-Type: multipart/mixed; boundary=B\n\n--C\n", want: "has no parts"},
		{text: base64Gzip(cc + "packages: git\n"), want: "in the unpacked data, line 2: "},
		{text: base64Gzip(cc + "packages: git\n")[:24], want: "damaged"},
		{text: cc + "pakages: [git]\n", line: 2, want: `did you mean "packages"`, warning: true},
		{text: cc + "network: {}\n", line: 2, want: "network_config", warning: true},
		{text: cc + "runcmd:\n", line: 2, want: "no value", warning: true},
		{text: cc + "package_update: 'true'\n", line: 2, want: "without quotes", warning: true},
		{text: cc + "password: 1234\n", line: 2, want: "quotes", warning: true},
		{text: cc + "write_files:\n- {path: /a, permissions: 644}\n", line: 3, want: "decimal", warning: true},
		{text: cc + "users:\n- name: a\n  ssh_authorized_keys: [hunter2]\n", line: 4, want: "not a complete", warning: true},
	}
}

func TestCheckUserData(t *testing.T) {
	for _, c := range userDataCases() {
		c.expect(t, CheckUserData(c.text, false))
	}
}

func TestSpellingChangesOnlyLineNumbers(t *testing.T) {
	cases := userDataCases()
	rapid.Check(t, func(t *rapid.T) {
		c := rapid.SampledFrom(cases).Draw(t, "case")
		plain := c.text
		blank := rapid.IntRange(0, 3).Draw(t, "blank lines")
		indent := rapid.SampledFrom([]string{"", "  ", "\t"}).Draw(t, "indent")
		end := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "line end")
		c.text = rapid.SampledFrom([]string{"", byteOrderMark}).Draw(t, "mark") + strings.Repeat(end, blank) + indent + strings.ReplaceAll(plain, "\n", end+indent)
		if c.line > 0 {
			c.line += blank
		}
		problems := CheckUserData(c.text, false)
		c.expect(t, problems)
		same(t, "same document", SameDocument(plain, c.text), true)
		if firstError("", problems) == nil {
			same(t, "user-data", userData(testSeed(c.text, "")), userData(testSeed(plain, "")))
		}
	})
}

func TestCheckVerbatim(t *testing.T) {
	for _, c := range []checkCase{
		{text: "version: v1alpha1\nmachine: {}\n---\nkind: x\n"},
		{text: "#cloud-config\nvyos_config_commands: [set system]\n"},
		{text: "\n#cloud-config\na: [\n", line: 3, want: "invalid YAML"},
		{text: "#cloud-config\npackages: git\n", line: 2, want: "must be a list", warning: true},
		{text: "\ufeff#cloud-config\n", line: 1, want: "byte order mark", warning: true},
		{text: "  #!/bin/sh\n", line: 1, want: "first two characters", warning: true},
		{text: base64Gzip("#cloud-config\n"), want: "base64", warning: true},
	} {
		c.expect(t, CheckUserData(c.text, true))
	}
}

func TestCheckVendorData(t *testing.T) {
	c := checkCase{text: "#include\nhttp://192.0.2.1/a", want: "cannot see", warning: true}
	c.expect(t, CheckVendorData(c.text, false))
	checkCase{}.expect(t, CheckVendorData(c.text, true))
}

func TestCheckNetworkConfig(t *testing.T) {
	const v2 = "version: 2\nethernets:\n  lan:\n    match: {name: en*}\n"
	for _, c := range []checkCase{
		{text: ""},
		{text: v2 + "    addresses: [192.0.2.2/24]\n"},
		{text: "network: {config: disabled}"},
		{text: "version: 1\nconfig:\n- {type: physical, name: eth0, mac_address: '52:54:00:12:34:56'}"},
		{text: "\n\n  network:\n    version: 2\n    ethernets:\n      eth0: {dhcp4: yes}", line: 6, want: "by name", warning: true},
		{text: "version: 1\nconfig:\n- {type: physical, name: eth0}", line: 3, want: "by name", warning: true},
		{text: "version: 2\nethernet: {}", line: 2, want: `did you mean "ethernets"`, warning: true},
		{text: "ethernets: {}", line: 1, want: "no version"},
		{text: "version: 3", line: 1, want: "versions 1 and 2"},
		{text: "version: 1\nethernets: {}", line: 1, want: "needs a list"},
		{text: "```yaml\n" + v2 + "```\n", line: 1, want: "Markdown fence"},
		{text: "- a", line: 1, want: "must be a mapping"},
		{text: "net.yaml", line: 1, want: "file("},
		{text: v2 + "    addresses: [192.0.2.2]\n", line: 5, want: "prefix length"},
		{text: v2 + "    addresses: 192.0.2.2/24\n", line: 5, want: "must be a list"},
		{text: v2 + "    macaddress: 52:54:00:12:34:56\n", line: 5, want: "base 60"},
		{text: v2 + "    macaddress:\n", line: 5, want: "is missing"},
		{text: v2 + "\tdhcp4: true\n", line: 5, want: "tab"},
	} {
		c.expect(t, CheckNetworkConfig(c.text))
	}
}

// FuzzDocuments holds that a seed can be built exactly when the checks pass,
// and that what is delivered passes them too.
func FuzzDocuments(f *testing.F) {
	for _, c := range userDataCases() {
		f.Add(c.text)
	}
	f.Add(sampleMIME)
	f.Add("version: 2\nethernets: {a: {addresses: [192.0.2.2/24]}}")
	f.Fuzz(func(t *testing.T, text string) {
		same(t, "same as itself", SameDocument(text, text), true)
		problems := CheckUserData(text, false)
		for _, p := range problems {
			if last := strings.Count(text, "\n") + strings.Count(text, "\r") + 2; p.Line < 0 || (p.Line > last && !containsAny(text, "\u0085", "\u2028", "\u2029")) {
				t.Fatalf("%v lies outside the text", p)
			}
		}
		files, err := testSeed(text, text).Files()
		same(t, fmt.Sprintf("built (%v) despite %v", err, problems), err == nil, firstError("", problems) == nil)
		if delivered := string(files[UserDataFile]); detectType(delivered) == typeConfig {
			_, broken := parseYAML(delivered)
			same(t, "problems in "+delivered, broken, nil)
		}

		s := testSeed("", "")
		s.Inputs.NetworkConfig = text
		_, err = s.Files()
		same(t, "built with this network config", err == nil, firstError("", CheckNetworkConfig(text)) == nil)
	})
}
