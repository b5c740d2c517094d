// Package access gets the user into a guest over SSH: which keys to install,
// which to log in with, and which host key to trust.
package access

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/owner"
)

const projectKeyFile = "id_ed25519"

// keyPair is a public key and the file that holds its private half.
type keyPair struct {
	public  ssh.PublicKey
	private string
}

// DefaultKeys returns the public keys for a machine that names none: the user's
// own, from ~/.ssh/id_* or else the agent, or else a key made for the project.
func DefaultKeys(project owner.Project) ([]string, error) {
	var keys []string
	for _, pair := range pairsIn(sshDir(), "id_") {
		keys = append(keys, authorized(pair.public))
	}
	if len(keys) == 0 {
		keys = agentKeys()
	}
	if len(keys) > 0 {
		return keys, nil
	}
	key, err := ensureProjectKey(project)
	if err != nil {
		return nil, fmt.Errorf("you have no SSH key, and %s could not be made (set ssh_keys, or run ssh-keygen): %w",
			project.Path(projectKeyFile), err)
	}
	return []string{authorized(key)}, nil
}

// Fingerprints returns the SHA-256 fingerprint of each authorized_keys line.
func Fingerprints(keys []string) []string {
	var prints []string
	for _, line := range keys {
		if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil {
			prints = append(prints, ssh.FingerprintSHA256(key))
		}
	}
	return prints
}

// identities returns the private key files, among the project's and the
// user's, that match one of the fingerprints.
func identities(project owner.Project, fingerprints []string) []string {
	pairs := append(pairsIn(project.Dir, ""), pairsIn(sshDir(), "")...)
	if key, err := readProjectKey(project); err == nil {
		pairs = append(pairs, keyPair{key, project.Path(projectKeyFile)})
	}
	var files []string
	for _, pair := range pairs {
		if slices.Contains(fingerprints, ssh.FingerprintSHA256(pair.public)) {
			files = append(files, pair.private)
		}
	}
	return files
}

func sshDir() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".ssh")
}

// pairsIn finds the keys in dir whose file names start with prefix and that
// have both halves there.
func pairsIn(dir, prefix string) []keyPair {
	files, _ := os.ReadDir(dir)
	var pairs []keyPair
	for _, file := range files {
		name, ok := strings.CutSuffix(file.Name(), ".pub")
		if !ok || !strings.HasPrefix(name, prefix) {
			continue
		}
		private := filepath.Join(dir, name)
		if _, err := os.Stat(private); err != nil {
			continue
		}
		data, _ := os.ReadFile(private + ".pub")
		if key, _, _, _, err := ssh.ParseAuthorizedKey(bytes.TrimPrefix(data, []byte("\ufeff"))); err == nil && installable(key) {
			pairs = append(pairs, keyPair{key, private})
		}
	}
	return pairs
}

// installable leaves out certificates, and DSA, which sshd no longer accepts.
func installable(key ssh.PublicKey) bool {
	return key.Type() != "ssh-dss" && !strings.Contains(key.Type(), "-cert-")
}

func agentKeys() []string {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" {
		return nil
	}
	conn, err := net.DialTimeout("unix", socket, 2*time.Second)
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	held, _ := agent.NewClient(conn).List()
	var keys []string
	for _, key := range held {
		if installable(key) {
			keys = append(keys, authorized(key))
		}
	}
	return keys
}

func authorized(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func readProjectKey(project owner.Project) (ssh.PublicKey, error) {
	data, err := os.ReadFile(project.Path(projectKeyFile))
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(data)
	if err != nil {
		return nil, err
	}
	return signer.PublicKey(), nil
}

func ensureProjectKey(project owner.Project) (ssh.PublicKey, error) {
	if key, err := readProjectKey(project); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := project.Prepare(); err != nil {
		return nil, err
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "guestform")
	if err != nil {
		return nil, err
	}
	// Machines are made side by side, and all must get the key that wins.
	if err := durable.Create(project.Path(projectKeyFile), pem.EncodeToMemory(block), 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return readProjectKey(project)
}
