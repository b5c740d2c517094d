package cloudinit

import (
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/netip"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// holds checks one top-level key of a delivered config. In want, KEY1 and
// KEY2 stand for test keys, SUDO for our rule and BOOT for our boot script.
func holds(t *testing.T, config, key, want string) {
	t.Helper()
	var all map[string]any
	must(0, yaml.Unmarshal([]byte(config), &all))
	got := all[key]
	if commands, ok := got.([]any); ok && key == "bootcmd" && strings.Contains(fmt.Sprint(commands[0]), "report.sh") {
		commands[0] = "BOOT"
	}
	var wanted any
	want = strings.NewReplacer("KEY1", testKey(1), "KEY2", testKey(2), "SUDO", `"ALL=(ALL) NOPASSWD:ALL"`).Replace(want)
	must(0, yaml.Unmarshal([]byte(want), &wanted))
	same(t, key, got, wanted)
}

func userData(s Seed) string { return string(must(s.Files())[UserDataFile]) }

const alice = "{name: alice, sudo: SUDO, ssh_authorized_keys: [KEY1]}"

func TestOurSettings(t *testing.T) {
	s := testSeed("", "")
	config := userData(s)
	same(t, "header", firstLine(config), "#cloud-config")
	holds(t, config, "users", "["+alice+"]")
	holds(t, config, "bootcmd", "[BOOT]")
	holds(t, config, "updates", "{network: {when: [boot]}}")
	holds(t, config, "manage_etc_hosts", "localhost")
	holds(t, config, "ssh_keys", `{ed25519_private: "private\nhalf\n", ed25519_public: `+testKey(9)+"}")

	s.Hostname, s.InstanceID = "renamed", "id-2"
	same(t, "user-data after a rename", userData(s), config)

	s.DNS = []netip.Addr{netip.MustParseAddr("192.0.2.53")}
	holds(t, userData(s), "resolv_conf", "{nameservers: [192.0.2.53]}")

	s.Inputs.User = "root"
	holds(t, userData(s), "users", "[{name: root, ssh_authorized_keys: [KEY1]}]")
	holds(t, userData(s), "disable_root", "false")

	s.Inputs.User = "admin"
	holds(t, userData(s), "users", "[{name: admin, sudo: SUDO, groups: [admin], primary_group: admin, ssh_authorized_keys: [KEY1]}]")

	s.Inputs.User = ""
	holds(t, userData(s), "users", "null")
	holds(t, userData(s), "ssh_authorized_keys", "[KEY1]")
}

func TestMerge(t *testing.T) {
	for name, c := range map[string]struct{ user, vendor, key, want string }{
		"default user stays":     {"packages: [git]", "", "users", "[default, " + alice + "]"},
		"users as a list":        {"users: [{name: bob}]", "", "users", "[{name: bob}, " + alice + "]"},
		"users as text":          {"users: bob, alice,eve", "", "users", "[bob, " + alice + ", eve]"},
		"users as a mapping":     {"users: {bob: true, eve: false, ann: {uid: 7}}", "", "users", "[bob, {name: ann, uid: 7}, " + alice + "]"},
		"no users":               {"users: []", "", "users", "[" + alice + "]"},
		"same user":              {"users: [{name: alice, shell: /bin/zsh, ssh_authorized_keys: [KEY2, KEY1]}]", "", "users", "[{name: alice, shell: /bin/zsh, sudo: SUDO, ssh_authorized_keys: [KEY2, KEY1]}]"},
		"old spelling of keys":   {"users: [{name: alice, ssh-authorized-keys: KEY2}]", "", "users", "[{name: alice, sudo: SUDO, ssh_authorized_keys: [KEY2, KEY1]}]"},
		"keys as a mapping":      {"users: [{name: alice, ssh_authorized_keys: {a: KEY2}}]", "", "users", "[{name: alice, sudo: SUDO, ssh_authorized_keys: [KEY2, KEY1]}]"},
		"sudo withheld":          {"users: [{name: alice, sudo: null}]", "", "users", "[{name: alice, sudo: null, ssh_authorized_keys: [KEY1]}]"},
		"same user under user":   {"user: {name: alice, ssh_authorized_keys: [KEY2]}", "", "users", "[default, {name: alice, sudo: SUDO, ssh_authorized_keys: [KEY2, KEY1]}]"},
		"top-level keys":         {"ssh_authorized_keys: [KEY2]", "", "users", "[default, {name: alice, sudo: SUDO, ssh_authorized_keys: [KEY1, KEY2]}]"},
		"shared anchor":          {"users: [{name: bob, ssh_authorized_keys: &k [KEY2]}, {name: alice, ssh_authorized_keys: *k}]", "", "users", "[{name: bob, ssh_authorized_keys: [KEY2]}, {name: alice, sudo: SUDO, ssh_authorized_keys: [KEY2, KEY1]}]"},
		"merge key":              {"x: &x {bootcmd: [a]}\n<<: *x", "", "bootcmd", "[BOOT, a]"},
		"repeated commands stay": {"bootcmd: [sync, [a, b], sync]", "", "bootcmd", "[BOOT, sync, [a, b], sync]"},
		"empty key":              {"bootcmd:", "", "bootcmd", "[BOOT]"},
		"scalar wins":            {"manage_etc_hosts: false", "", "manage_etc_hosts", "false"},
		"nested list":            {"updates: {network: {when: [hotplug]}}", "", "updates", "{network: {when: [hotplug, boot]}}"},
		"vendor's commands":      {"", "bootcmd: [v]", "bootcmd", "[BOOT, v]"},
		"vendor's users":         {"packages: [git]", "users: [bob]", "users", "[bob, " + alice + "]"},
		"vendor's scalar":        {"", "manage_etc_hosts: true", "manage_etc_hosts", "true"},
		"vendor's other keys":    {"", "runcmd: [v]", "runcmd", "null"},
		"user beats vendor":      {"bootcmd: [u]", "bootcmd: [v]", "bootcmd", "[BOOT, u]"},
		"vendor turned off":      {"vendor_data: {enabled: false}", "bootcmd: [v]", "bootcmd", "[BOOT]"},
	} {
		t.Run(name, func(t *testing.T) {
			keys := strings.NewReplacer("KEY1", testKey(1), "KEY2", testKey(2))
			holds(t, userData(testSeed("#cloud-config\n"+keys.Replace(c.user), "#cloud-config\n"+c.vendor)), c.key, c.want)
		})
	}
}

type mimePart struct{ Type, Name, Merge, Body string }

func readMultipart(text string) []mimePart {
	message := must(mail.ReadMessage(strings.NewReader(text)))
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	reader := multipart.NewReader(message.Body, must(parameters, err)["boundary"])
	var parts []mimePart
	for {
		p, err := reader.NextPart()
		if err == io.EOF {
			return parts
		}
		body := must(io.ReadAll(base64.NewDecoder(base64.StdEncoding, must(p, err))))
		parts = append(parts, mimePart{p.Header.Get("Content-Type"), p.FileName(), p.Header.Get("Merge-Type"), string(body)})
	}
}

const sampleMIME = "Content-Type: multipart/mixed; boundary=\"B\"\nMIME-Version: 1.0\r\n\r\n" +
	"--B\r\nContent-Type: text/cloud-config\r\nMerge-Type: list(append)\r\n\r\nruncmd: [ls]\r\n" +
	"--B\r\nContent-Type: text/plain\r\nContent-Disposition: attachment; filename=\"z.sh\"\r\n\r\n#!/bin/sh\r\necho é\r\n"

func TestOtherFormats(t *testing.T) {
	const script = "#!/bin/sh\necho é\n"
	const template = "## template: jinja\n#cloud-config\nfqdn: {{ v1.local_hostname }}\n"
	fromMIME := []mimePart{{typeConfig, "", "list(append)", "#cloud-config\nruncmd:\n  - ls\n"}, {typeScript, "z.sh", "", script}}
	for name, c := range map[string]struct {
		text string
		want []mimePart
	}{
		"script":          {script, []mimePart{{Type: typeScript, Body: script}}},
		"indented script": {"\ufeff\r\n    #!/bin/sh\r\n    echo é", []mimePart{{Type: typeScript, Body: script}}},
		"gzip":            {base64Gzip(script), []mimePart{{Type: typeScript, Body: script}}},
		"base64":          {base64.StdEncoding.EncodeToString([]byte(script)), []mimePart{{Type: typeScript, Body: script}}},
		"boothook":        {"#cloud-boothook\n" + script, []mimePart{{Type: typeBoothook, Body: "#cloud-boothook\n" + script}}},
		"include":         {"#include\nhttp://192.0.2.1/a\n", []mimePart{{Type: typeInclude, Body: "#include\nhttp://192.0.2.1/a\n"}}},
		"jinja":           {template, []mimePart{{Type: typeJinja, Body: template}}},
		"MIME":            {sampleMIME + "--B--\r\n", fromMIME},
		"MIME left open":  {sampleMIME + "--B\r\n", fromMIME},
		"gzipped MIME":    {base64Gzip(sampleMIME + "--B--\r\n"), fromMIME},
		"archive":         {"#cloud-config-archive\n- content: 'runcmd: [ls]'\n  Merge-Type: list(append)\n- filename: z.sh\n  content: |\n    #!/bin/sh\n    echo é\n", fromMIME},
	} {
		t.Run(name, func(t *testing.T) {
			parts := readMultipart(userData(testSeed(c.text, "")))
			hook, first, last := parts[0], parts[1], parts[len(parts)-1]
			same(t, "the user's parts", parts[2:len(parts)-1], c.want)
			same(t, "first part's type", hook.Type, typeBoothook)
			mentions(t, hook.Body, "report.sh")
			holds(t, first.Body, "users", "[default]")
			holds(t, last.Body, "users", "["+alice+"]")
			mentions(t, last.Merge, "list(append)")
			mentions(t, last.Merge, "no_replace")
		})
	}
}

func TestVendorSettingsPrecedeAScript(t *testing.T) {
	files := must(testSeed("#!/bin/sh\n", "#cloud-config\nusers: bob,eve").Files())
	parts := readMultipart(string(files[UserDataFile]))
	same(t, "number of parts", len(parts), 4)
	holds(t, parts[1].Body, "users", "[bob, eve]")
	holds(t, string(files[VendorDataFile]), "users", "bob,eve")
}

func TestVendorScriptIsDeliveredOnce(t *testing.T) {
	files := must(testSeed("", "  #!/bin/sh\r\n  vendor-job\r\n").Files())
	same(t, "vendor-data", string(files[VendorDataFile]), "#!/bin/sh\nvendor-job\n")
	same(t, "in user-data", strings.Contains(string(files[UserDataFile]), "vendor-job"), false)
}

func TestOurVendorScriptLeavesUserDataAlone(t *testing.T) {
	seed := testSeed("", "")
	without := must(seed.Files())
	seed.VendorScript = "#!/bin/sh\r\nour-job\r\n"
	with := must(seed.Files())
	same(t, "vendor-data", string(with[VendorDataFile]), "#!/bin/sh\nour-job\n")
	same(t, "user-data", string(with[UserDataFile]), string(without[UserDataFile]))
}

func TestPinsHostKey(t *testing.T) {
	for text, want := range map[string]bool{
		"": true,
		"#!/bin/sh\ncat /etc/ssh/ssh_host_ed25519_key.pub":                    true,
		"#cloud-config\nssh_keys: {rsa_private: x}":                           true,
		"#cloud-config\nssh_genkeytypes: [ed25519]":                           true,
		"#cloud-config\ncloud_init_modules: [bootcmd, [ssh, always]]":         true,
		"#cloud-config\nssh_keys: {ed25519_private: x}":                       false,
		"#cloud-config\nssh_genkeytypes: [rsa]":                               false,
		"#cloud-config\nssh_deletekeys: no":                                   false,
		"#cloud-config\ncloud_init_modules: [bootcmd]":                        false,
		"#cloud-config\nwrite_files: [{path: /etc/ssh/ssh_host_ed25519_key}]": false,
		"#!/bin/sh\nrm /etc/ssh/ssh_host_*":                                   false,
		"#include\nhttp://192.0.2.1/a":                                        false,
		"## template: jinja\n#cloud-config\nssh_keys: {ed25519_private: x}":   false,
	} {
		for _, s := range []Seed{testSeed(text, ""), testSeed("", text)} {
			same(t, "pin with "+text, s.PinsHostKey(), want)
			delivered := userData(s)
			if isMIME(delivered) {
				delivered = fmt.Sprint(readMultipart(delivered))
			}
			same(t, "our key delivered with "+text, strings.Contains(delivered, testKey(9)), want)
		}
	}

	s := testSeed("", "")
	s.HostKey = HostKey{}
	same(t, "pin without a key", s.PinsHostKey(), false)
	holds(t, userData(s), "ssh_genkeytypes", "[ed25519]")
}
