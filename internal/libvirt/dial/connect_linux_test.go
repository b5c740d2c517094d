package dial

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

func TestEveryTransportCarriesAVolume(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t, testbed.WithTLS(), testbed.WithTCP())
	d.Virsh(t, "pool-create-as", "default", "dir", "--target", "/var/lib/libvirt/images")
	content := make([]byte, 16<<20)
	rand.Read(content)

	sshd := testbed.StartSSHD(t, d)
	for name, uri := range map[string]string{
		"unix":       d.URI,
		"tcp":        d.TCPURI,
		"tls":        d.TLSURI,
		"ssh-helper": sshd.URI + "&proxy=native",
		"ssh-nc":     sshd.URI + "&proxy=netcat",
		"ssh-socat":  testbed.StartSSHD(t, d, onlyPrograms(t, "socat"), "DisableForwarding yes").URI,
		"ssh-tunnel": testbed.StartSSHD(t, d, onlyPrograms(t)).URI,
	} {
		t.Run(name, func(t *testing.T) {
			l := connect(t, uri)
			pool, err := l.StoragePoolLookupByName("default")
			must(t, err)
			volume, err := l.StorageVolCreateXML(pool, fmt.Sprintf("<volume><name>%s</name><capacity>%d</capacity></volume>", name, len(content)), 0)
			must(t, err)
			must(t, l.StorageVolUpload(volume, bytes.NewReader(content), 0, 0, 0))
			var back bytes.Buffer
			must(t, l.StorageVolDownload(volume, &back, 0, 0, 0))
			if !bytes.Equal(back.Bytes(), content) {
				t.Errorf("%d bytes came back, and differ from those sent", back.Len())
			}
		})
	}
}

func TestLosingTheDaemonIsNoticed(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t, testbed.WithTLS())
	var lost []<-chan struct{}
	for _, uri := range []string{d.URI, d.TLSURI, testbed.StartSSHD(t, d).URI} {
		lost = append(lost, connect(t, uri).Disconnected())
	}
	d.Stop()
	for i, done := range lost {
		select {
		case <-done:
		case <-time.After(30 * time.Second):
			t.Errorf("connection %d still seems open", i)
		}
	}
	wantRefusal(t, d.URI, "no daemon is listening", "Start the daemon")
	wantRefusal(t, d.TLSURI, "nothing listens on port", "libvirtd-tls.socket")
}

func TestTLSFailures(t *testing.T) {
	t.Parallel()
	d, stranger := testbed.Start(t, testbed.WithTLS(), testbed.WithTCP()), testbed.Start(t, testbed.WithTLS())
	mixed := func(authority, client string) string {
		dir := t.TempDir()
		for name, from := range map[string]string{"cacert.pem": authority, "clientcert.pem": client, "clientkey.pem": client} {
			must(t, os.Symlink(filepath.Join(from, name), filepath.Join(dir, name)))
		}
		return strings.Replace(d.TLSURI, d.PKIDir, dir, 1)
	}
	wantRefusal(t, strings.Replace(d.TLSURI, "localhost", "127.0.0.1", 1), "is for localhost, not 127.0.0.1")
	wantRefusal(t, mixed(stranger.PKIDir, d.PKIDir), "issued by", "cacert.pem does not vouch")
	wantRefusal(t, mixed(d.PKIDir, stranger.PKIDir), "rejected the client certificate")
	wantRefusal(t, mixed(t.TempDir(), d.PKIDir), "cannot read the CA certificate", "?pkipath=")
	wantRefusal(t, mixed(d.PKIDir, t.TempDir()), "cannot load the client certificate", "?pkipath=")
	wantRefusal(t, strings.Replace(d.TCPURI, "+tcp", "+tls", 1)+"?pkipath="+d.PKIDir, "libvirt's TLS port")
	connect(t, mixed(stranger.PKIDir, d.PKIDir)+"&no_verify=1")
}

func TestTLSFindsTheUsersCertificates(t *testing.T) {
	d := testbed.Start(t, testbed.WithTLS())
	home := t.TempDir()
	t.Setenv("HOME", home)
	must(t, os.CopyFS(filepath.Join(home, ".pki", "libvirt"), os.DirFS(d.PKIDir)))
	uri, _, _ := strings.Cut(d.TLSURI, "?")
	connect(t, strings.Replace(uri, "+tls", "", 1))
}

func TestWrongServerIsRecognised(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	wantRefusal(t, fmt.Sprintf("qemu+tcp://127.0.0.1:%d/system", testbed.StartSSHD(t, d).Port), "not libvirt")
}

func TestSilentServerEndsWithTheContext(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t, testbed.WithTLS())
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	for _, uri := range []string{
		"qemu+tcp://%s/system",
		"qemu+tls://%s/system?pkipath=" + d.PKIDir,
		"qemu+ssh://%s/system?command=" + testbed.StartSSHD(t, d).Client,
	} {
		target := mustParse(t, fmt.Sprintf(uri, silent.Addr()))
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		_, err := target.Connect(ctx)
		cancel()
		wantError(t, err, "no answer in time", "Check that")

		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		if _, err := target.Connect(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled: %v", err)
		}
	}
}

func TestSystemSocketsAreFound(t *testing.T) {
	t.Parallel()
	d := testbed.Start(t)
	legacy, modular := d.HostPath("/run/libvirt/libvirt-sock"), d.HostPath("/run/libvirt/virtqemud-sock")
	wantProbe(t, d.Command(self(t)), "default", "qemu:///system")
	_, err := probe(d.Command(self(t)), "qemu:///system?mode=direct")
	wantError(t, err, "no daemon is listening on /var/run/libvirt/virtqemud-sock")

	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: modular})
	must(t, err)
	stale.SetUnlinkOnClose(false)
	must(t, stale.Close())
	wantProbe(t, d.Command(self(t)), "qemu:///system", "qemu:///system")

	must(t, os.Rename(legacy, modular))
	wantProbe(t, d.Command(self(t)), "qemu:///system", "qemu:///system")
	connect(t, testbed.StartSSHD(t, d).URI+"&proxy=netcat")
	_, err = probe(d.Command(self(t)), "qemu:///system?mode=legacy")
	wantError(t, err, "no daemon is listening on /var/run/libvirt/libvirt-sock")
}

func TestRootNeverGetsASession(t *testing.T) {
	t.Parallel()
	testbed.Session(t) // The sandbox, where no system daemon runs.
	_, err := Default()
	wantError(t, err, "qemu:///system", "no daemon is listening", "systemctl enable --now libvirtd.socket", "GUESTFORM_URL")
	wantRefusal(t, "qemu:///session", "root has no session daemon")
}

func TestSessionDaemonIsStartedOnceOnDemand(t *testing.T) {
	t.Parallel()
	u := testbed.Session(t)
	client := u.Install(t, self(t))
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			cmd := u.Command(client)
			cmd.Env = append(cmd.Env, "GUESTFORM_TOKEN=secret")
			wantProbe(t, cmd, "default", "qemu:///session")
		})
	}
	clients.Wait()

	daemons := processesWith(t, "environ", "HOME="+u.Home+"\x00")
	if len(daemons) == 0 {
		t.Fatal("the daemon did not outlive its clients")
	}
	for _, dir := range daemons {
		if env, _ := os.ReadFile(filepath.Join(dir, "environ")); bytes.Contains(env, []byte("secret")) {
			t.Error("the daemon inherited a token")
		}
	}
}

func TestSessionDaemonThatFailsIsReported(t *testing.T) {
	t.Parallel()
	u := testbed.Session(t)
	config := filepath.Join(u.Home, ".config", "libvirt")
	must(t, os.MkdirAll(config, 0o755))
	for _, name := range []string{"libvirtd.conf", "virtqemud.conf"} {
		must(t, os.WriteFile(filepath.Join(config, name), []byte("max_clients = \"many\"\n"), 0o644))
	}
	u.Own(t, u.Home)
	_, err := probe(u.Command(u.Install(t, self(t))), "qemu:///session")
	wantError(t, err, "exited at once", "max_clients")
}

func TestAccessNeedsTheLibvirtGroup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options []testbed.Option
		cause   string
	}{
		"socket permissions": {nil, "may not open"},
		"polkit":             {[]testbed.Option{testbed.WithPolkit()}, "polkit refused access"},
	} {
		t.Run(name, func(t *testing.T) {
			d := testbed.Start(t, c.options...)
			sshd := testbed.StartSSHD(t, d)
			outsider := strings.Replace(sshd.URI, sshd.User.Name, sshd.Outsider.Name, 1)
			for _, relay := range []string{"&proxy=native", "&proxy=netcat"} {
				connect(t, sshd.URI+relay)
				wantRefusal(t, outsider+relay, c.cause, "usermod -aG libvirt")
			}

			onHost := func(u *testbed.User) *exec.Cmd {
				cmd := d.Command("setpriv", "--reuid", u.Name, "--regid", group(t, u), "--clear-groups", u.Install(t, self(t)))
				cmd.Env = u.Env
				return cmd
			}
			wantProbe(t, onHost(sshd.User), "default", "qemu:///system")
			wantProbe(t, onHost(sshd.Outsider), "default", "qemu:///session")
			_, err := probe(onHost(sshd.Outsider), "qemu:///system")
			wantError(t, err, c.cause, "usermod -aG libvirt", "qemu:///session")
		})
	}
}

func group(t *testing.T, u *testbed.User) string {
	out, err := u.Command("id", "-g").Output()
	must(t, err)
	return strings.TrimSpace(string(out))
}

// processesWith returns the /proc directories in which a file, such as cmdline, contains text.
func processesWith(t *testing.T, file, text string) []string {
	paths, err := filepath.Glob("/proc/[0-9]*/" + file)
	must(t, err)
	var dirs []string
	for _, path := range paths {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return dirs
}
