package access

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/testbed"
)

// newUser returns a project in an awkward folder, for a user who has no keys.
func newUser(t *testing.T) (project owner.Project, home string) {
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("SSH_AUTH_SOCK", "")
	return owner.Project{Dir: filepath.Join(t.TempDir(), "my lab's 100%")}, home
}

func keygen(t *testing.T, path string) string {
	t.Helper()
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	if out, err := exec.Command(testbed.Need(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	public, _ := os.ReadFile(path + ".pub")
	return strings.TrimSpace(string(public))
}

func TestDefaultKeysAreTheUsersOwn(t *testing.T) {
	project, home := newUser(t)
	own := keygen(t, filepath.Join(home, ".ssh", "id_ed25519"))
	keygen(t, filepath.Join(home, ".ssh", "employer"))
	keygen(t, filepath.Join(home, ".ssh", "id_lost"))
	_ = os.Remove(filepath.Join(home, ".ssh", "id_lost"))
	if keys, err := DefaultKeys(project); err != nil || !slices.Equal(keys, []string{own}) {
		t.Fatalf("got %q, %v; want %q", keys, err, own)
	}
}

func TestPublicKeyMayHaveABOMAndCRLF(t *testing.T) {
	project, home := newUser(t)
	path := filepath.Join(home, ".ssh", "id_ed25519")
	own := keygen(t, path)
	if err := os.WriteFile(path+".pub", []byte("\ufeff"+own+"\r\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if keys, err := DefaultKeys(project); err != nil || !slices.Equal(keys, []string{own}) {
		t.Fatalf("got %q, %v; want %q", keys, err, own)
	}
}

func TestMachinesMadeTogetherShareOneProjectKey(t *testing.T) {
	project, _ := newUser(t)
	got := make([]string, 10)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { keys, _ := DefaultKeys(project); got[i] = strings.Join(keys, "\n") })
	}
	wg.Wait()
	public, err := exec.Command(testbed.Need(t, "ssh-keygen"), "-y", "-f", project.Path(projectKeyFile)).Output()
	if distinct := slices.Compact(got); err != nil || len(distinct) != 1 || !strings.HasPrefix(string(public), distinct[0]+" ") {
		t.Fatalf("got %q for the key %s (%v)", distinct, public, err)
	}
	if ignore, _ := os.ReadFile(project.Path(".gitignore")); string(ignore) != "*\n" {
		t.Fatal("the private key is not hidden from git")
	}
}

func TestSSHReadsWhatWeWrite(t *testing.T) {
	project, home := newUser(t)
	work := keygen(t, filepath.Join(home, ".ssh", "work"))
	m := machine.Machine{ID: "1234", Spec: machine.Spec{Name: "web"}, SSH: machine.SSH{
		User: "ops", Host: netip.MustParseAddr("127.0.0.1"), Port: 2222, HostKey: work, Keys: Fingerprints([]string{work}),
		ProxyCommand: []string{"ssh", "-i", "a key", "-W", "%h:%p", "host"},
	}}
	args, err := Args(project, m)
	if err != nil {
		t.Fatal(err)
	}
	block, _ := Config(project, m)
	config := filepath.Join(home, "config")
	_ = os.WriteFile(config, []byte(block), 0o600)
	ssh, command := testbed.Need(t, "ssh"), Command(project, m)
	for name, c := range map[string]struct {
		cmd        *exec.Cmd
		knownHosts string
	}{
		"Args":    {exec.Command(ssh, append([]string{"-G"}, args...)...), knownHosts(project, m.ID)},
		"Config":  {exec.Command(ssh, "-G", "-F", config, "web"), knownHosts(project, m.ID)},
		"Command": {exec.Command("sh", "-c", "ssh -G"+strings.TrimPrefix(command, "ssh")), ".guestform/known_hosts/1234"},
	} {
		out, err := c.cmd.CombinedOutput()
		for _, line := range []string{
			"user ops", "hostname 127.0.0.1", "port 2222", "hostkeyalias guestform-1234", "stricthostkeychecking true",
			"userknownhostsfile " + c.knownHosts, "/.ssh/work", "proxycommand ssh -i 'a key' -W %h:%p host",
		} {
			if err != nil || !strings.Contains(string(out), line+"\n") {
				t.Fatalf("%s: ssh did not read %q (%v):\n%s", name, line, err, out)
			}
		}
	}
	if pinned, _ := os.ReadFile(knownHosts(project, m.ID)); string(pinned) != "guestform-1234 "+work+"\n" {
		t.Fatalf("pinned %q", pinned)
	}
	if strings.Contains(command, home) || !Reaches(command, m) {
		t.Fatalf("the command is not portable, or not recognised: %s", command)
	}
	if m.SSH.Port++; Reaches(command, m) {
		t.Fatal("the command is taken to reach another port")
	}
}
