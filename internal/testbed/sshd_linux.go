package testbed

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// An SSHD is an OpenSSH server on 127.0.0.1, with a client set up to log in to it.
type SSHD struct {
	// URI reaches the daemon with no further set-up: it names the user, the port and Client.
	URI  string
	Port int
	// User may log in with KeyFile, and is in the libvirt group.
	User *User
	// Outsider may log in with KeyFile too, and is in no such group.
	Outsider *User
	KeyFile  string
	HostKey  ssh.PublicKey

	// Client is a program named ssh: the real one, reading ClientConfig and not ~/.ssh/config. Put
	// its directory first on PATH to make it the user's own ssh.
	Client string
	// ClientConfig names KeyFile and KnownHosts for every host. Tests may append to it.
	ClientConfig string
	// KnownHosts holds HostKey.
	KnownHosts string
}

// StartSSHD runs a server on the daemon's host, where qemu:///system is that daemon. With a nil d
// it runs on the test's own. Each of config is a line of sshd_config that overrides ours, such as "DisableForwarding yes".
func StartSSHD(t testing.TB, d *Daemon, config ...string) *SSHD {
	t.Helper()
	s := newSlot(t)
	srv := &SSHD{Port: s.port(0), User: newUser(t, true), Outsider: newUser(t, false), KeyFile: s.path("id_ed25519")}
	srv.HostKey = writeKey(t, s, "host_key")
	authorized := s.write(t, "authorized_keys", string(ssh.MarshalAuthorizedKey(writeKey(t, s, "id_ed25519"))), 0o644)

	srv.KnownHosts = s.write(t, "known_hosts", fmt.Sprintf("[127.0.0.1]:%d %s", srv.Port, ssh.MarshalAuthorizedKey(srv.HostKey)), 0o644)
	srv.ClientConfig = s.write(t, "ssh_config", fmt.Sprintf(
		"IdentityFile %s\nIdentitiesOnly yes\nUserKnownHostsFile %s\nGlobalKnownHostsFile %s\n",
		srv.KeyFile, srv.KnownHosts, os.DevNull), 0o644)
	srv.Client = s.write(t, filepath.Join("bin", "ssh"), fmt.Sprintf("#!/bin/sh\nexec %s -F %s \"$@\"\n", Need(t, "ssh"), srv.ClientConfig), 0o755)
	srv.URI = fmt.Sprintf("qemu+ssh://%s@127.0.0.1:%d/system?command=%s", srv.User.Name, srv.Port, srv.Client)

	address := fmt.Sprintf("127.0.0.1:%d", srv.Port)
	// sshd keeps the first value that it reads, but the last of MaxStartups.
	conf := s.write(t, "sshd_config", "MaxStartups 100\n"+strings.Join(config, "\n")+fmt.Sprintf(`
ListenAddress %s
HostKey %s
AuthorizedKeysFile %s
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
LogLevel ERROR
`, address, s.path("host_key"), authorized), 0o644)
	args := []string{"-D", "-e", "-f", conf}
	// Since 9.8, sshd turns away an address after a few failed logins, and all tests share one.
	if lenient := append(args, "-o", "PerSourcePenalties=no"); exec.Command(Need(t, "sshd"), append(lenient, "-t")...).Run() == nil {
		args = lenient
	}
	command := exec.Command
	if d != nil {
		command = d.Command
	}
	startServer(t, "sshd", s, command(Need(t, "sshd"), args...)).awaitListening(t, "tcp", address)
	return srv
}

func writeKey(t testing.TB, s slot, name string) ssh.PublicKey {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	s.write(t, name, string(pem.EncodeToMemory(block)), 0o600)
	key, err := ssh.NewPublicKey(public)
	must(t, err)
	return key
}
