package cloudinit

import (
	_ "embed" // for the script below
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Where a container must have its boot script, and a file to log its boot to.
const (
	ContainerDir    = "/.guestform"
	ContainerScript = ContainerDir + "/boot"
	ContainerLog    = ContainerDir + "/console"
)

const extraMark = "# extra "

//go:embed guest/container.sh
var containerScript string

// NeedsCloudInit names the first argument that only cloud-init can honour in a
// container, or gives "". Root's keys need none.
func (a Inputs) NeedsCloudInit() string {
	switch {
	case a.UserData != "":
		return "user_data"
	case a.VendorData != "":
		return "vendor_data"
	case a.NetworkConfig != "":
		return "network_config"
	case a.Verbatim:
		return "cloud_init_defaults"
	case a.User != "" && a.User != "root":
		return "user"
	}
	return ""
}

// Script returns the seed as a shell script that runs as a container's first
// process. It sets the name and the network itself. The rest it leaves to
// cloud-init if the inputs need that; if not, it installs the keys and keeps
// cloud-init from running. Either way the boot is reported in ContainerLog.
func (s Seed) Script() ([]byte, error) {
	files, err := s.Files()
	if err != nil {
		return nil, err
	}
	keys, err := NormalizeKeys(s.Inputs.SSHKeys)
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	out.WriteString("#!/bin/sh\n")
	for _, name := range slices.Sorted(maps.Keys(s.Extra)) {
		fmt.Fprintf(&out, "%s%s %s\n", extraMark, name, base64.StdEncoding.EncodeToString(s.Extra[name]))
		delete(files, name)
	}
	cloud := s.Inputs.NeedsCloudInit() != ""
	fmt.Fprintf(&out, "instance=%s hostname=%s resolv_conf=%s\ncloud=%t verbatim=%t networked=%t\n",
		shellQuote(s.InstanceID), shellQuote(s.Hostname), shellQuote(s.resolvConf()), cloud, s.Inputs.Verbatim, s.generatesNetwork() && len(s.NICs) > 0)
	function := func(name, body string) { fmt.Fprintf(&out, "%s() {\n:\n%s}\n", name, body) }

	function("write_reporter", putFile("/var/lib/guestform/report.sh", compact(reportScript)))
	function("write_networkd", s.networkdFiles())
	function("write_network_manager", s.networkManagerFiles())
	function("write_ifupdown", s.ifupdownFile())
	if cloud {
		if s.generatesNetwork() {
			// netplan matches a MAC against the permanent one, which a veth lacks.
			files[NetworkConfigFile] = []byte("config: disabled\n")
		}
		var body string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			body += putFile("/var/lib/cloud/seed/nocloud/"+name, string(files[name]))
		}
		function("write_seed", body)
	} else {
		const hostKey = "/etc/ssh/ssh_host_ed25519_key"
		account := accountSetup{name: "root", keys: keys, keepShell: true}
		function("write_login", putFile(hostKey, s.HostKey.Private)+putFile(hostKey+".pub", s.HostKey.Public+"\n")+"(\n"+account.script()+")\n")
	}
	// Not compact, which would change the strings that span lines.
	out.WriteString(strings.ReplaceAll(containerScript, "\r\n", "\n"))
	return []byte(out.String()), nil
}

func putFile(path, content string) string { return "put " + path + " " + shellQuote(content) + "\n" }

// ReadScript returns the Extra files of a seed's Script.
func ReadScript(script []byte) (map[string][]byte, error) {
	rest, found := strings.CutPrefix(string(script), "#!/bin/sh\n")
	if !found {
		return nil, errors.New("it is not a container's boot script")
	}
	files := map[string][]byte{}
	for line := range strings.Lines(rest) {
		entry, found := strings.CutPrefix(line, extraMark)
		if !found {
			break
		}
		name, text, _ := strings.Cut(entry, " ")
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil, fmt.Errorf("its file %q is damaged: %w", name, err)
		}
		files[name] = data
	}
	return files, nil
}
