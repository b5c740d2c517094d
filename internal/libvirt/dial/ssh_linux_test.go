package dial

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/guestform/guestform/internal/testbed"
)

// onlyPrograms returns a line of sshd_config that leaves logins a shell and the given programs.
func onlyPrograms(t *testing.T, programs ...string) string {
	dir, err := os.MkdirTemp("", "path") // Unlike t.TempDir, other users can enter it.
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	for _, name := range append(programs, "sh") {
		must(t, os.Symlink(testbed.Need(t, name), filepath.Join(dir, name)))
	}
	return "SetEnv PATH=" + dir
}

func write(t *testing.T, path, format string, args ...any) {
	t.Helper()
	must(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o644))
}

// behindJump configures the client of inner so that the host "lab" is inner, reached through jump.
func behindJump(t *testing.T, jump, inner *testbed.SSHD) (uri string) {
	write(t, inner.ClientConfig, `
Host lab
  Port %d
  User %s
  IdentityFile %s
  ProxyJump gate
  RequestTTY force
  RemoteCommand tmux
  LogLevel QUIET
Host gate
  Port %d
  User %s
  IdentityFile %s
Host *
  HostName 127.0.0.1
  UserKnownHostsFile %s %s
`, inner.Port, inner.User.Name, inner.KeyFile, jump.Port, jump.User.Name, jump.KeyFile, inner.KnownHosts, jump.KnownHosts)
	return "qemu+ssh://lab/system?command=" + inner.Client
}

func TestSSHFollowsTheUsersConfigThroughAJumpHost(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	jump, inner := testbed.StartSSHD(t, d), testbed.StartSSHD(t, d)
	uri := behindJump(t, jump, inner)
	connect(t, uri)
	connect(t, strings.Replace(uri, "lab", fmt.Sprintf("lab:%d", inner.Port), 1))
	// The URI's port wins over the config's, and goes to the last hop.
	wantRefusal(t, strings.Replace(uri, "lab", "lab:1", 1), "Connection refused", "-p 1 lab")
}

func TestSSHTriesAgainWhileTheServerIsBusy(t *testing.T) {
	t.Parallel()
	sshd := testbed.StartSSHD(t, testbed.Start(t), "MaxStartups 1")
	for greeting := ""; !strings.HasPrefix(greeting, "SSH-"); time.Sleep(pollInterval) {
		other, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", sshd.Port))
		must(t, err)
		greeting, _ = bufio.NewReader(other).ReadString('\n')
		time.AfterFunc(500*time.Millisecond, func() { _ = other.Close() })
	}
	connect(t, sshd.URI)
}

func TestSSHWhereForwardingIsForbidden(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	const forbidden = "AllowTcpForwarding no"
	connect(t, testbed.StartSSHD(t, d, forbidden).URI)
	connect(t, testbed.StartSSHD(t, d, forbidden, onlyPrograms(t, "nc")).URI)

	bare := testbed.StartSSHD(t, d, forbidden, onlyPrograms(t))
	wantRefusal(t, bare.URI, "no virt-ssh-helper, socat or nc", "open failed", "AllowTcpForwarding")
	wantRefusal(t, bare.URI+"&proxy=native", "has no virt-ssh-helper", "remove proxy=native")
	wantRefusal(t, bare.URI+"&netcat=ncat", "has no program ncat")
	connect(t, bare.URI+"&netcat="+testbed.Need(t, "nc"))
}

func TestSSHShowsAnUntrustedHostKey(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	jump, sshd := testbed.StartSSHD(t, d), testbed.StartSSHD(t, d)
	fingerprint, direct := ssh.FingerprintSHA256(sshd.HostKey), sshd.URI

	write(t, sshd.KnownHosts, "")
	wantRefusal(t, direct, "not trusted yet", fingerprint, "ssh_host_ed25519_key.pub", "answer yes")

	write(t, sshd.KnownHosts, "[127.0.0.1]:%d %s", sshd.Port, ssh.MarshalAuthorizedKey(jump.HostKey))
	wantRefusal(t, direct, "has changed", fingerprint, sshd.KnownHosts+":1")
	wantRefusal(t, direct+"&no_verify=1", "has changed")
	connect(t, direct+"&known_hosts_verify=ignore")

	own := filepath.Join(t.TempDir(), "my hosts")
	withOwn := direct + "&known_hosts=" + strings.ReplaceAll(own, " ", "%20")
	wantRefusal(t, withOwn, "not trusted yet")
	connect(t, withOwn+"&no_verify=1")
	connect(t, withOwn)

	jumped := behindJump(t, jump, sshd)
	write(t, sshd.KnownHosts, "")
	wantRefusal(t, jumped, "not trusted yet", fingerprint)
	write(t, jump.KnownHosts, "")
	wantRefusal(t, jumped, "not trusted yet", ssh.FingerprintSHA256(jump.HostKey), fmt.Sprint(":", jump.Port))
}

func TestSSHKeys(t *testing.T) {
	sshd := testbed.StartSSHD(t, testbed.Start(t), "PasswordAuthentication yes")
	write(t, sshd.ClientConfig, "UserKnownHostsFile %s\nIdentityFile none\n", sshd.KnownHosts)
	wantRefusal(t, sshd.URI, "without a prompt", "Permission denied (publickey,password)", "ssh-add")
	wantRefusal(t, sshd.URI+"&keyfile=/no/such/key", "/no/such/key", "Correct the URL's keyfile")
	connect(t, sshd.URI+"&keyfile="+sshd.KeyFile)

	socket := filepath.Join(t.TempDir(), "agent")
	t.Setenv("SSH_AUTH_SOCK", socket)
	agent := exec.CommandContext(t.Context(), testbed.Need(t, "ssh-agent"), "-D", "-a", socket)
	must(t, agent.Start())
	eventually(t, "the agent takes the key", func() bool { return exec.Command("ssh-add", sshd.KeyFile).Run() == nil })
	t.Setenv("PATH", filepath.Dir(sshd.Client)+":"+os.Getenv("PATH"))
	plain, _, _ := strings.Cut(sshd.URI, "?")
	connect(t, plain)
}

func TestSSHUsesASharedConnectionAndLeavesItOpen(t *testing.T) {
	t.Parallel()
	sshd := testbed.StartSSHD(t, testbed.Start(t))
	control := filepath.Join(filepath.Dir(sshd.ClientConfig), "control")
	write(t, sshd.ClientConfig, "UserKnownHostsFile %s\nIdentityFile none\nControlMaster auto\nControlPath %s\n", sshd.KnownHosts, control)
	master := exec.CommandContext(t.Context(), sshd.Client, "-N", "-i", sshd.KeyFile, "-p", fmt.Sprint(sshd.Port), sshd.User.Name+"@127.0.0.1")
	must(t, master.Start())
	eventually(t, "the user has logged in", func() bool { return exec.Command(sshd.Client, "-O", "check", "127.0.0.1").Run() == nil })

	// With no key of its own, ssh has only the shared connection.
	must(t, connect(t, sshd.URI).Disconnect())
	connect(t, sshd.URI)
}

func TestSSHFailures(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	sshd := testbed.StartSSHD(t, d)
	wantRefusal(t, "qemu+ssh://127.0.0.1:1/system?command=/no/such/ssh", "cannot run ssh", "Install the OpenSSH client")
	wantRefusal(t, "qemu+ssh://127.0.0.1:1/system?command="+sshd.Client, "Connection refused", "name and port")
	wantRefusal(t, sshd.URI+"&socket=/no/it's%20$here", "no daemon is listening on /no/it's $here")
	wantRefusal(t, testbed.StartSSHD(t, d, "ForceCommand echo This account is closed").URI, "This account is closed")

	must(t, os.Remove(d.HostPath("/run/libvirt/libvirt-sock")))
	wantRefusal(t, sshd.URI, "no daemon is listening", "systemctl enable")
	wantRefusal(t, sshd.URI+"&proxy=netcat", "no daemon is listening", "systemctl enable")
}

func TestSSHSkipsWhatTheLoginShellPrints(t *testing.T) {
	t.Parallel()
	connect(t, testbed.StartSSHD(t, testbed.Start(t), `ForceCommand printf 'Welcome\nback'; eval "$SSH_ORIGINAL_COMMAND"`).URI)
}

func TestSSHToASessionDaemon(t *testing.T) {
	t.Parallel()
	uri := strings.Replace(testbed.StartSSHD(t, testbed.Start(t)).URI, "/system", "/session", 1)
	wantRefusal(t, uri+"&proxy=netcat", "no daemon is listening", "starts the session daemon")
	for _, relay := range []string{"", "&proxy=netcat"} {
		if got, err := connect(t, uri+relay).ConnectGetUri(); err != nil || got != "qemu:///session" {
			t.Errorf("connected to %q, %v", got, err)
		}
	}
}

func TestSSHLivesExactlyAsLongAsItsConnection(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	for name, sshd := range map[string]*testbed.SSHD{
		"helper": testbed.StartSSHD(t, d),
		"nc":     testbed.StartSSHD(t, d, onlyPrograms(t, "nc")),
		"tunnel": testbed.StartSSHD(t, d, onlyPrograms(t)),
	} {
		t.Run(name, func(t *testing.T) {
			gone := func() bool { return len(processesWith(t, "cmdline", sshd.ClientConfig)) == 0 }
			l := connect(t, sshd.URI)
			if gone() {
				t.Fatal("no ssh is running")
			}
			must(t, l.Disconnect())
			if !gone() {
				t.Error("ssh outlived Disconnect")
			}

			client := pausedProbe(t, sshd.URI)
			must(t, syscall.Kill(-client.Process.Pid, syscall.SIGINT))
			if err := client.Wait(); err != nil {
				t.Errorf("calls failed after Ctrl-C: %v", err)
			}

			client = pausedProbe(t, sshd.URI)
			must(t, client.Process.Kill())
			wantError(t, client.Wait(), "killed")
			eventually(t, "ssh ends after its parent is killed", gone)
		})
	}
}

func TestProxyCommandReachesAGuestPort(t *testing.T) {
	t.Parallel()
	sshd := testbed.StartSSHD(t, testbed.Start(t))
	guest, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer guest.Close()
	go func() {
		if conn, err := guest.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hello")
			_ = conn.Close()
		}
	}()
	argv := mustParse(t, sshd.URI).ProxyCommand()
	argv[slices.Index(argv, "%h:%p")] = guest.Addr().String()
	if out, err := exec.Command(argv[0], argv[1:]...).Output(); err != nil || string(out) != "hello" {
		t.Errorf("got %q, %v", out, err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
