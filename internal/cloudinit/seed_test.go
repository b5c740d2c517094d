package cloudinit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kdomanski/iso9660"
	"pgregory.net/rapid"
)

func TestVerbatim(t *testing.T) {
	s := testSeed("\r\nversion: v1alpha1\r\n\tmachine: [", "\ufeffanything")
	s.Inputs.Verbatim = true
	files := must(s.Files())
	same(t, "user-data", string(files[UserDataFile]), s.Inputs.UserData)
	same(t, "vendor-data", string(files[VendorDataFile]), s.Inputs.VendorData)
	holds(t, string(files[MetaDataFile]), "local-hostname", "web")
	mentions(t, string(files[NetworkConfigFile]), `"52:54:00:12:34:56"`)
	same(t, "pin", s.PinsHostKey(), false)

	s.Inputs.NetworkConfig = "version: 2 # mine\r\n"
	same(t, "network-config", string(must(s.Files())[NetworkConfigFile]), s.Inputs.NetworkConfig)
}

func TestFilesRefusesBadSeeds(t *testing.T) {
	gateway := netip.MustParseAddr("192.0.2.1")
	for want, spoil := range map[string]func(*Seed){
		"instance id":           func(s *Seed) { s.InstanceID = "a b" },
		"user name":             func(s *Seed) { s.Inputs.User = "a;b" },
		"SSH key 1":             func(s *Seed) { s.Inputs.SSHKeys = []string{"x"} },
		"user_data: line 2":     func(s *Seed) { s.Inputs.UserData = "#cloud-config\na: [" },
		"vendor_data: line 1":   func(s *Seed) { s.Inputs.VendorData = "a: b" },
		"network_config":        func(s *Seed) { s.Inputs.NetworkConfig = "a: b" },
		"larger than 4 MiB":     func(s *Seed) { s.Inputs = Inputs{Verbatim: true, UserData: strings.Repeat("x", MaxDocumentSize+1)} },
		"not a MAC":             func(s *Seed) { s.NICs[0].MAC = "52:54" },
		"share the MAC":         func(s *Seed) { s.NICs = append(s.NICs, s.NICs[0]) },
		"has no address":        func(s *Seed) { s.NICs[0].Gateway = gateway },
		"different IP versions": func(s *Seed) { s.NICs[0].Address, s.NICs[0].Gateway = netip.MustParsePrefix("2001:db8::2/64"), gateway },
		"would replace":         func(s *Seed) { s.Extra = map[string][]byte{VendorDataFile: nil} },
		"ISO 9660 would change": func(s *Seed) { s.Extra = map[string][]byte{"a/b": nil} },
	} {
		s := testSeed("", "")
		spoil(&s)
		_, err := s.ISO()
		failsWith(t, err, want)
	}
}

func TestGeneratedNetworkConfig(t *testing.T) {
	network := func(s Seed) string { return string(must(s.Files())[NetworkConfigFile]) }
	s := testSeed("", "")
	holds(t, network(s), "ethernets", `{nic0: {match: {macaddress: "52:54:00:12:34:56"}, dhcp4: true}}`)

	s.DNS = []netip.Addr{netip.MustParseAddr("192.0.2.53"), netip.MustParseAddr("2001:db8::53")}
	s.NICs = []NIC{
		{MAC: "52:54:00:00:00:0A", Address: netip.MustParsePrefix("10.0.0.2/24")},
		{MAC: "52:54:00:00:00:0b"},
		{MAC: "52:54:00:00:00:0c", Address: netip.MustParsePrefix("2001:db8::2/64"), Gateway: netip.MustParseAddr("fe80::1")},
		{MAC: "52:54:00:00:00:0d", Address: netip.MustParsePrefix("198.51.100.7/32"), Gateway: netip.MustParseAddr("192.0.2.1")},
	}
	holds(t, network(s), "ethernets", `
nic0: {match: {macaddress: "52:54:00:00:00:0a"}, dhcp4: false, addresses: [10.0.0.2/24], nameservers: {addresses: [192.0.2.53]}}
nic1: {match: {macaddress: "52:54:00:00:00:0b"}, dhcp4: true, dhcp4-overrides: {route-metric: 200, use-dns: false},
       nameservers: {addresses: [192.0.2.53, "2001:db8::53"]}}
nic2: {match: {macaddress: "52:54:00:00:00:0c"}, dhcp4: false, addresses: ["2001:db8::2/64"], optional: true,
       routes: [{to: "::/0", via: "fe80::1", metric: 300}], nameservers: {addresses: ["2001:db8::53"]}}
nic3: {match: {macaddress: "52:54:00:00:00:0d"}, dhcp4: false, addresses: [198.51.100.7/32], optional: true,
       routes: [{to: 0.0.0.0/0, via: 192.0.2.1, on-link: true, metric: 400}], nameservers: {addresses: [192.0.2.53]}}`)
	same(t, "problems", len(CheckNetworkConfig(network(s))), 0)

	s.Inputs.NetworkConfig = "\ufeff  network:\r\n    config: disabled\r\n"
	same(t, "the user's config", network(s), "network:\n  config: disabled\n")
}

func TestISOHoldsTheFiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := testSeed("", "")
		s.Extra = map[string][]byte{}
		for i := range rapid.IntRange(0, 70).Draw(t, "files") {
			size := rapid.SampledFrom([]int{0, 1, 2047, 2048, 2049, 4096}).Draw(t, "size")
			s.Extra[fmt.Sprintf("extra-file_%d.json", i)] = bytes.Repeat([]byte{byte(i + 1)}, size)
		}
		want, image := must(s.Files()), must(s.ISO())
		same(t, "size modulo 4 KiB", len(image)%4096, 0)
		same(t, "a second image is equal", bytes.Equal(must(s.ISO()), image), true)

		ours, theirs := must(ReadISO(image)), map[string][]byte{}
		volume := must(iso9660.OpenImage(bytes.NewReader(image)))
		same(t, "label", must(volume.Label()), "cidata")
		for _, f := range must(must(volume.RootDir()).GetChildren()) {
			theirs[strings.ToLower(f.Name())] = must(io.ReadAll(f.Reader()))
		}
		same(t, "numbers of files", []int{len(ours), len(theirs)}, []int{len(want), len(want)})
		for name, content := range want {
			same(t, name, []string{string(ours[name]), string(theirs[name])}, []string{string(content), string(content)})
		}
	})
}

func TestISOAgainstCdrkit(t *testing.T) {
	isoinfo, genisoimage := needTool(t, "isoinfo", "genisoimage"), needTool(t, "genisoimage", "genisoimage")
	s := testSeed("", "#!/bin/sh\n")
	s.Extra = map[string][]byte{"guestform.json": []byte("{}")}
	files, dir := must(s.Files()), t.TempDir()
	image := filepath.Join(t.TempDir(), "seed.iso")
	must(0, os.WriteFile(image, must(s.ISO()), 0o600))
	for name, content := range files {
		same(t, name, string(must(exec.Command(isoinfo, "-J", "-i", image, "-x", "/"+name).Output())), string(content))
		must(0, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	foreign := must(exec.Command(genisoimage, "-quiet", "-volid", "cidata", "-joliet", "-rock", dir).Output())
	same(t, "files of a seed made by genisoimage", must(ReadISO(foreign)), files)
}

func TestReadISORefusesDamage(t *testing.T) {
	image := must(testSeed("", "").ISO())
	for size, want := range map[int]string{100: "not an ISO", firstDirectory * sectorSize: "directory lies beyond", len(image) - 3*sectorSize: `"user-data" lies beyond`} {
		_, err := ReadISO(image[:size])
		failsWith(t, err, want)
	}
}

func FuzzReadISO(f *testing.F) {
	const system = firstDescriptor * sectorSize
	f.Add(WriteISO(map[string][]byte{"a": []byte("b")})[system:])
	f.Fuzz(func(t *testing.T, volume []byte) {
		if files, err := ReadISO(append(make([]byte, system), volume...)); (files == nil) == (err == nil) {
			t.Fatalf("got files %v and error %v", files, err)
		}
		files := must(ReadISO(WriteISO(map[string][]byte{UserDataFile: volume, MetaDataFile: []byte("a")})))
		same(t, "files read back", []string{string(files[UserDataFile]), string(files[MetaDataFile])}, []string{string(volume), "a"})
	})
}

func TestSameDocument(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{"", " \n", true},
		{"#!/bin/sh\nls\n", "\ufeff\r\n  #!/bin/sh\r\n  ls", true},
		{"#!/bin/sh\nls\n", "#!/bin/sh\n# why\nls\n", false},
		{"#cloud-config\na: [x, yes]\nb: ~", "#cloud-config\n# why\nb:\na:\n- 'x'\n- true\n", true},
		{"#cloud-config\na: &x [1]\nb: *x", "#cloud-config\na: [1]\nb: [1]", true},
		{"#cloud-config\na: yes", "#cloud-config\na: 'yes'", false},
		{"#cloud-config\na: 0644", "#cloud-config\na: 644", false},
		{"#cloud-config\na: [x, y]", "#cloud-config\na: [y, x]", false},
		{"#cloud-config\na: |\n  x\n  # one", "#cloud-config\na: |\n  x\n  # two", false},
		{"#cloud-config\nversion: 2", "version: 2", false},
		{"version: 2\nethernets: {}", "ethernets: {} # none\nversion: 2", true},
		{"#cloud-config\na: [", "#cloud-config\nb: [", false},
	} {
		same(t, fmt.Sprintf("%q and %q", c.a, c.b), []bool{SameDocument(c.a, c.b), SameDocument(c.b, c.a)}, []bool{c.want, c.want})
	}
}

func TestInputsEqual(t *testing.T) {
	base := Inputs{User: "alice", SSHKeys: []string{testKey(1), testKey(2)}, UserData: "#!/bin/sh\n", VendorData: "#!/bin/sh\n", NetworkConfig: "version: 2"}
	var stored Inputs
	must(0, json.Unmarshal(must(json.Marshal(base)), &stored))
	stored.SSHKeys = []string{stored.SSHKeys[1] + " laptop\n" + stored.SSHKeys[0]}
	stored.UserData = "\ufeff" + stored.UserData
	same(t, "respelt", base.Equal(stored), true)

	for name, change := range map[string]func(*Inputs){
		"user":     func(in *Inputs) { in.User = "bob" },
		"key":      func(in *Inputs) { in.SSHKeys = []string{testKey(1)} },
		"options":  func(in *Inputs) { in.SSHKeys = []string{testKey(1), "restrict " + testKey(2)} },
		"data":     func(in *Inputs) { in.UserData += "ls" },
		"vendor":   func(in *Inputs) { in.VendorData += "ls" },
		"network":  func(in *Inputs) { in.NetworkConfig = "version: 1" },
		"verbatim": func(in *Inputs) { in.Verbatim = true },
	} {
		other := base
		change(&other)
		same(t, "equal after a change of "+name, base.Equal(other), false)
	}

	base.Verbatim, stored.Verbatim = true, true
	same(t, "a byte order mark that is delivered", base.Equal(stored), false)
}
