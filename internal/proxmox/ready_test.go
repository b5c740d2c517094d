//go:build unix

package proxmox_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/ready"
	"github.com/guestform/guestform/internal/size"
)

// fakeSSH stands in for ssh, so that no test connects to anything. It logs in to
// the user "reachable" alone.
const fakeSSH = `#!/bin/sh
case "$*" in
*reachable@*result.json) echo '{"v1": {"datasource": "DataSourceNoCloud [seed=/dev/sdb]", "errors": []}}' ;;
*reachable@*) ;;
*) echo 'ssh: connect to host port 22: Connection refused' >&2; exit 255 ;;
esac
`

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "guestform-ssh")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "ssh"), []byte(fakeSSH), 0o700)
	}
	if err == nil {
		err = os.Setenv("PATH", dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

func (b *bed) wait(spec machine.Spec, limit time.Duration) (string, []machine.Note, error) {
	spec.Running = true
	id := b.create(spec)
	ctx, cancel := context.WithTimeout(b.ctx(), limit)
	defer cancel()
	notes, err := ready.Wait(ctx, b.Driver, b.project, id, machine.WaitCloudInit, nil)
	return id, notes, err
}

func TestReadyThroughTheAgent(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.sim.SetSystem("", sim.System{BootDelay: 300 * time.Millisecond, CloudInitDelay: 300 * time.Millisecond})
		spec := b.vm("first")
		spec.CloudInit.VendorData = "#cloud-config\ntimezone: UTC\n"
		id, notes, err := b.wait(spec, time.Minute)
		b.must(err)
		if len(notes) != 1 || !strings.Contains(notes[0].Detail, "Connection refused") {
			b.Errorf("the notes are %+v", notes)
		}
		if vendor := b.seed(id)["vendor-data"]; !strings.Contains(vendor, "text/x-shellscript") || !strings.Contains(vendor, "text/cloud-config") {
			b.Errorf("the vendor-data lacks the user's part or the agent's installer: %s", vendor)
		}

		b.sim.ForgetRequests()
		m, err := b.fresh().Get(b.ctx(), id)
		b.must(err)
		if !m.Provisioned || !m.SSH.Host.IsLoopback() {
			b.Errorf("the machine is %+v", m)
		}
		same(b, "requests about it in a refresh", b.sim.Count(`/qemu/100/`), 1)
	})
}

func TestAnyVendorDataKeepsTheAgentsInstaller(t *testing.T) {
	const config = "#cloud-config\ntimezone: UTC\n"
	simulated(t, sim.Options{}, func(b *bed) {
		for name, vendor := range map[string]string{
			"accented": config + "# fuseau réglé\n",
			"indented": "\n  #cloud-config\n  timezone: UTC\n",
			"marked":   "\ufeff" + config,
			"encoded":  base64.StdEncoding.EncodeToString([]byte(config)),
			"mime":     "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/cloud-config\n\n" + config + "--b--\n",
		} {
			spec := b.vm(name)
			spec.CloudInit.VendorData, spec.Settings.WaitFor = vendor, machine.WaitSSH
			if got := b.seed(b.create(spec))["vendor-data"]; !strings.Contains(got, "text/x-shellscript") || !strings.Contains(got, "text/cloud-config") {
				b.Errorf("%s vendor-data lacks the user's part or the agent's installer: %s", name, got)
			}
		}
	})
}

// TestRealBoot needs GUESTFORM_TEST_PVE_IMAGE, a cloud image, and DHCP on the
// default bridge. GUESTFORM_TEST_PVE_STORAGE chooses the storage.
func TestRealBoot(t *testing.T) {
	source := os.Getenv("GUESTFORM_TEST_PVE_IMAGE")
	if source == "" || os.Getenv("GUESTFORM_TEST_PVE_URL") == "" {
		t.Skip("GUESTFORM_TEST_PVE_URL and GUESTFORM_TEST_PVE_IMAGE are not set")
	}
	b := realBed(t)
	spec := b.vm("boot")
	spec.Image, spec.Storage, spec.Memory, spec.Disk = source, os.Getenv("GUESTFORM_TEST_PVE_STORAGE"), 512*size.MiB, 0
	id, _, err := b.wait(spec, 15*time.Minute)
	b.must(err)
	if m := b.get(id); !m.Provisioned || len(m.Addresses) == 0 {
		b.Errorf("the machine is %+v", m)
	}
}

func TestReadyContainer(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		id, _, err := b.wait(b.container("ct"), time.Minute)
		b.must(err)
		same(b, "its login", fmt.Sprint(b.get(id).SSH.User, len(b.get(id).Addresses) > 0), "roottrue")
	})
}

func TestReadyShowsWhatWentWrong(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.sim.SetTokenConsoles(false)
		b.sim.SetSystem("broken", sim.System{CloudInitErrors: []string{"runcmd failed"}})
		_, _, err := b.wait(b.vm("broken"), time.Minute)
		b.refused(err, "cloud-init failed", "runcmd failed")

		b.sim.SetSystem("bare", sim.System{NoAgent: true})
		_, _, err = b.wait(b.vm("bare"), 3*time.Second)
		b.refused(err, "waiting for cloud-init", "guest agent is not running", "no console to a token")
	})
}

func TestReadyOverSSHWhenTheAgentIsOffLimits(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		grants := map[string][]string{}
		for _, grant := range proxmox.Privileges(b.sim.Version()) {
			if grant.Job != proxmox.JobWatch {
				grants[grant.Path] = append(grants[grant.Path], grant.Privileges...)
			}
		}
		b.Driver = b.as(b.sim.NewToken("unwatching", grants))
		spec := b.vm("dhcp")
		_, _, err := b.wait(spec, 3*time.Second)
		b.refused(err, "Permission check failed")
		same(b, "refused reads", b.sim.Count(`file-read`), 1)

		spec = b.vm("static")
		spec.CloudInit.User = "reachable"
		b.must(spec.NICs[0].Address.UnmarshalText([]byte("192.0.2.4/24")))
		id, notes, err := b.wait(spec, time.Minute)
		b.must(err)
		same(b, "notes", notes, nil)
		same(b, "provisioned", b.get(id).Provisioned, true)
	})
}

func TestConsole(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.sim.SetTokenConsoles(true)
		b.sim.SetSystem("", sim.System{NoAgent: true, BootDelay: 2 * time.Second, Console: "Kernel panic - not syncing: VFS: Unable to mount root fs\n"})
		id, _, err := b.wait(b.vm("panic"), 20*time.Second)
		b.refused(err, "did not boot", "Unable to mount root fs")

		keys, typist := io.Pipe()
		var screen bytes.Buffer
		time.AfterFunc(time.Second, func() { _ = typist.Close() })
		b.must(b.Attach(b.ctx(), id, keys, &screen))
		if !strings.Contains(screen.String(), "serial") {
			b.Errorf("the console showed %q", screen.String())
		}
	})
}
