package nodessh

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// lookUp returns nil if key is the host's. Otherwise it returns the keys that are, if any.
func (c Client) lookUp(address string, remote net.Addr, key ssh.PublicKey) (*knownhosts.KeyError, error) {
	check, err := knownhosts.New(c.KnownHosts)
	if errors.Is(err, fs.ErrNotExist) {
		return &knownhosts.KeyError{}, nil
	} else if err == nil {
		err = check(address, remote, key)
	}
	if mismatch, ok := errors.AsType[*knownhosts.KeyError](err); ok {
		return mismatch, nil
	}
	return nil, err
}

// knownAlgorithms names those of the host's known keys, so that it does not show
// another of its own and look like an impostor.
func (c Client) knownAlgorithms(address string, remote net.Addr) (algorithms []string) {
	c.hosts.Lock()
	defer c.hosts.Unlock()
	nobodys, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)) // any 32 bytes will do
	mismatch, _ := c.lookUp(address, remote, nobodys)                              // verify reports a fault
	if mismatch == nil {
		return nil
	}
	for _, known := range mismatch.Want {
		if known.Key.Type() == ssh.KeyAlgoRSA {
			algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		} else {
			algorithms = append(algorithms, known.Key.Type())
		}
	}
	return algorithms
}

// verify accepts a host that is new, and records it, as ssh's accept-new does.
func (c Client) verify(address string, remote net.Addr, key ssh.PublicKey) error {
	c.hosts.Lock()
	defer c.hosts.Unlock()
	mismatch, err := c.lookUp(address, remote, key)
	if mismatch == nil {
		return err
	} else if len(mismatch.Want) > 0 {
		return fmt.Errorf("its host key %s is not the one at %s:%d. If the node was reinstalled, remove that line",
			ssh.FingerprintSHA256(key), c.KnownHosts, mismatch.Want[0].Line)
	}
	if err := os.MkdirAll(filepath.Dir(c.KnownHosts), 0o700); err != nil {
		return err
	}
	line := knownhosts.Line([]string{address}, key) + "\n"
	if old, _ := os.ReadFile(c.KnownHosts); len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(c.KnownHosts, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteString(line)
		err = errors.Join(err, file.Close())
	}
	said := fmt.Sprintf("%s is new to SSH, so its host key %s was added to %s", address, ssh.FingerprintSHA256(key), c.KnownHosts)
	if err != nil {
		said = fmt.Sprintf("%s is new to SSH, and its host key %s could not be recorded: %v", address, ssh.FingerprintSHA256(key), err)
	}
	c.Notify(said)
	return nil
}
