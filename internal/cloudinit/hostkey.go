package cloudinit

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/crypto/ssh"
)

// HostKey is an SSH host key pair.
type HostKey struct {
	// Private is in OpenSSH's PEM format.
	Private string
	// Public has the form "ssh-ed25519 AAAA...".
	Public string
}

// NewHostKey generates an ed25519 host key.
func NewHostKey() (HostKey, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return HostKey{}, fmt.Errorf("generating a host key: %w", err)
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return HostKey{}, fmt.Errorf("encoding a private host key: %w", err)
	}
	sshPublic, err := ssh.NewPublicKey(public)
	if err != nil {
		return HostKey{}, fmt.Errorf("encoding a public host key: %w", err)
	}
	return HostKey{Private: string(pem.EncodeToMemory(block)), Public: publicLine(sshPublic)}, nil
}

// PinsHostKey reports whether the guest will present s.HostKey. If not, the
// key is not in the seed, and the guest's own is to be read from its console.
func (s Seed) PinsHostKey() bool {
	if s.Inputs.Verbatim {
		return false
	}
	data, err := parseUserInput(s.Inputs)
	return err == nil && s.pinsHostKey(data)
}

func (s Seed) pinsHostKey(data userInput) bool {
	return s.HostKey.Private != "" && s.HostKey.Public != "" && !slices.ContainsFunc(data.active(), managesHostKeys)
}

var (
	hostKeyFilePattern    = regexp.MustCompile(`ssh_host_(?:\*|ed25519(?:_key)?(?:[^._\w-]|$))`)
	hostKeySettingPattern = regexp.MustCompile(`ed25519_(?:private|public|certificate)|ssh_genkeytypes|ssh_deletekeys|cloud_init_modules`)
)

// managesHostKeys errs towards yes: a key learnt from the console works, and
// a wrong pin locks the user out.
func managesHostKeys(p part) bool {
	if p.isInclude() || hostKeyFilePattern.MatchString(p.body) {
		return true
	}
	if p.config == nil {
		return p.isLateConfig() && hostKeySettingPattern.MatchString(p.body)
	}

	for key := range pairs(get(p.config, "ssh_keys")) {
		if strings.HasPrefix(key.Value, "ed25519_") {
			return true
		}
	}
	// Given any key, cloud-init generates none of the types asked for.
	if slices.ContainsFunc(items(get(p.config, "ssh_genkeytypes")), func(n *yaml.Node) bool { return n.Value != "ed25519" }) {
		return true
	}
	modules := get(p.config, "cloud_init_modules")
	runsSSH := slices.ContainsFunc(items(modules), func(n *yaml.Node) bool {
		return n.Value == "ssh" || (len(items(n)) > 0 && n.Content[0].Value == "ssh")
	})
	return isFalse(get(p.config, "ssh_deletekeys")) || (modules != nil && !runsSSH)
}
