package cloudinit

import (
	"cmp"

	"go.yaml.in/yaml/v3"
)

// Plain is a seed that holds the user's documents as they are, and nothing of ours.
type Plain struct{ UserData, MetaData, NetworkConfig string }

// ISO returns it as a volume. The listing without Joliet also has each file under the
// name that mkisofs cuts it down to, which is all that dmacvicar/libvirt 0.8 looks for.
func (p Plain) ISO() []byte {
	files := map[string][]byte{UserDataFile: []byte(p.UserData), MetaDataFile: []byte(p.MetaData)}
	aliases := map[string]string{"user_dat": UserDataFile, "meta_dat": MetaDataFile}
	if p.NetworkConfig != "" {
		files[NetworkConfigFile], aliases["network_"] = []byte(p.NetworkConfig), NetworkConfigFile
	}
	return writeISO(files, aliases)
}

// ReadPlain returns the documents in a seed.
func ReadPlain(iso []byte) (Plain, error) {
	files, err := ReadISO(iso)
	return Plain{string(files[UserDataFile]), string(files[MetaDataFile]), string(files[NetworkConfigFile])}, err
}

// InstanceID returns the id that cloud-init takes from the seed.
func (p Plain) InstanceID() string {
	root, _ := parseYAML(p.MetaData)
	if id := get(root, "instance-id"); id != nil && id.Value != "" {
		return id.Value
	}
	return "nocloud"
}

// CheckPlainUserData finds what would make cloud-init reject or misread the user-data of
// a Plain seed. A document in no format of cloud-init's may be meant for another reader,
// such as Talos or Windows, so only a header that nearly is one is worth a word.
func CheckPlainUserData(text string) []Problem {
	problems := checkVerbatim(text, "the seed has the data as written, and ")
	if tidied, _ := tidy(text); len(problems) == 0 && tidied != "" && detectType(tidied) == "" {
		if p, likely := misplacedHeader(tidied); likely {
			problems = append(problems, p)
		} else if root, _ := parseYAML(tidied); cmp.Or(get(root, "users"), get(root, "runcmd"), get(root, "packages"), get(root, "ssh_authorized_keys")) != nil {
			problems = append(problems, errorAt(1, `these are cloud-init's settings, which it ignores without "#cloud-config" as the first line; add that`))
		}
	}
	return sortedByLine(problems)
}

// LoginUser returns the account that user-data sets up for logging in: the first with
// SSH keys, or else the first with a name. It is "" where only the image's own user is.
func LoginUser(userData string) string {
	var named string
	for _, p := range parseDocument(userData).parts {
		entries := userList(get(p.config, "users"))
		if user := get(p.config, "user"); user != nil {
			entries = append([]*yaml.Node{user}, entries...)
		}
		for i, entry := range entries {
			name := cmp.Or(getText(entry, "name"), entry.Value)
			// The keys at the top go to the default user, which "user" renames.
			inherits := i == 0 && get(p.config, "user") != nil && len(authorizedKeysOf(p.config).Content) > 0
			if name == "" || name == "default" {
				continue
			} else if inherits || len(authorizedKeysOf(entry).Content) > 0 {
				return name
			}
			named = cmp.Or(named, name)
		}
	}
	return named
}
