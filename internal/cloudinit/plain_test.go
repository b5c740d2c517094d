package cloudinit

import (
	"bytes"
	"strings"
	"testing"
)

func TestAPlainSeedHasShortNamesToo(t *testing.T) {
	seed := Plain{UserData: "user", MetaData: "instance-id: 7", NetworkConfig: "net"}
	iso := seed.ISO()
	if got, err := ReadPlain(iso); err != nil || got != seed || got.InstanceID() != "7" {
		t.Errorf("read back %+v: %v", got, err)
	}
	// Without its Joliet descriptor, only the plain listing is left.
	old := bytes.Clone(iso)
	old[(firstDescriptor+1)*sectorSize] = descriptorEnd
	files, err := ReadISO(old)
	for name, want := range map[string]string{"user_dat": "user", UserDataFile: "user", "meta_dat": seed.MetaData, "network_": "net"} {
		if string(files[name]) != want {
			t.Errorf("%s has %q: %v", name, files[name], err)
		}
	}
}

func TestPlainUserDataMayBeForAnotherReader(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "",
		"version: v1alpha1\nmachine: {}":       "",
		"#cloud-config\nhostname: a":           "",
		"#cloud-config\nruncmds: []":           "runcmd",
		"#cloud-config\na: [":                  "line",
		"# cloud-config\nhostname: a":          "misspelt",
		"packages: [git]":                      "without \"#cloud-config\"",
		"I2Nsb3VkLWNvbmZpZwpob3N0bmFtZTogYQo=": "base64",
	} {
		var said string
		for _, p := range CheckPlainUserData(text) {
			said += p.String()
		}
		if (said == "") != (want == "") || !strings.Contains(said, want) || strings.Contains(said, "cloud_init_defaults") {
			t.Errorf("%q: got %q, want %q", text, said, want)
		}
	}
}

func TestLoginUser(t *testing.T) {
	for config, want := range map[string]string{
		"ssh_authorized_keys: [k]": "",
		"users: [default, {name: svc}, {name: ops, ssh-authorized-keys: [k]}]": "ops",
		"users: [default, ann]": "ann",
		"user: bob\nssh_authorized_keys: [k]\nusers: [default, {name: svc}]": "bob",
	} {
		if got := LoginUser("#cloud-config\n" + config); got != want {
			t.Errorf("%q: got %q, want %q", config, got, want)
		}
	}
}
