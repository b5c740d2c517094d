package cloudinit

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// fakeGuest runs the guest's scripts with their paths moved into a directory,
// and with stubs for every command that would touch this machine.
type fakeGuest struct {
	t           *testing.T
	root, shell string

	mu     sync.Mutex
	serial bytes.Buffer
}

func inEachShell(t *testing.T, test func(t *testing.T, g *fakeGuest)) {
	t.Helper()
	for _, name := range []string{"dash", "busybox"} {
		t.Run(name, func(t *testing.T) { test(t, newFakeGuest(t, name)) })
	}
}

func newFakeGuest(t *testing.T, shellName string) *fakeGuest {
	shell := needTool(t, shellName, shellName)
	g := &fakeGuest{t: t, root: t.TempDir()}
	g.shell = g.path("/bin/sh")
	g.write("/proc/sys/kernel/random/boot_id", "1f2e3d4c-0000-4000-8000-000000000000\n")
	g.write("/sys/class/net/ens3/address", "52:54:00:12:34:56\n")
	g.write("/etc/ssh/ssh_host_ed25519_key.pub", testKey(9))
	g.write("/var/log/cloud-init.log", "cc_power_state_change.py[DEBUG]: After pid 7 ends, will execute: shutdown -r now\n")
	g.stub("ip", `echo '1: lo    inet 127.0.0.1/8 scope host lo\       valid_lft forever'
echo '2: ens3    inet 10.0.2.15/24 metric 100 brd 10.0.2.255 scope global dynamic ens3\       valid_lft 86391sec'
echo '2: ens3    inet6 2001:db8::2/64 scope global \       valid_lft forever'
echo '2: ens3    inet6 2001:db8::99/64 scope global temporary dynamic \       valid_lft 9sec'
echo '2: ens3    inet6 fe80::2/64 scope link \       valid_lft forever'`)
	for _, name := range []string{"systemctl", "systemd-run", "usermod"} {
		g.stub(name, fmt.Sprintf(`echo %s "$@" >>%s`, name, g.path("/calls")))
	}
	g.stub("chpasswd", "cat >>"+g.path("/calls"))
	must(0, os.Symlink(shell, g.shell))
	return g
}

func (g *fakeGuest) path(name string) string { return filepath.Join(g.root, name) }

func (g *fakeGuest) write(name, content string) {
	must(0, os.MkdirAll(filepath.Dir(g.path(name)), 0o700))
	must(0, os.WriteFile(g.path(name)+".new", []byte(content), 0o700))
	must(0, os.Rename(g.path(name)+".new", g.path(name)))
}

func (g *fakeGuest) read(name string) string {
	content, _ := os.ReadFile(g.path(name)) // a missing file reads as empty
	return strings.ReplaceAll(string(content), g.root, "")
}

func (g *fakeGuest) stub(name, body string) { g.write("/bin/"+name, "#!/bin/sh\n"+body+"\n") }

func (g *fakeGuest) log(message string) {
	g.write("/var/log/cloud-init.log", g.read("/var/log/cloud-init.log")+message+"\n")
}

func (g *fakeGuest) command(args ...string) *exec.Cmd {
	cmd := exec.Command(g.shell, args...)
	cmd.Env = []string{"PATH=" + g.path("/bin") + ":/usr/bin:/bin", "INSTANCE_ID=id-1"}
	return cmd
}

func (g *fakeGuest) run(args ...string) {
	g.t.Helper()
	if out, err := g.command(args...).CombinedOutput(); err != nil || len(out) > 0 {
		g.t.Fatalf("%v: %s", err, out)
	}
}

// boot runs the script that the seed delivers for every boot.
func (g *fakeGuest) boot(s Seed) {
	g.t.Helper()
	first := parseDocument(userData(s)).parts[0]
	script := first.body
	if first.config != nil {
		script = items(get(first.config, "bootcmd"))[0].Value
	}
	script = regexp.MustCompile(`/(run|var|etc|sys|proc)/|/dev/tty`).ReplaceAllStringFunc(script, func(m string) string { return g.root + m })
	script = strings.ReplaceAll(script, "-x /bin/bash", "-x "+g.path("/bin/bash"))
	// A function beats the applet that some builds of BusyBox would run.
	g.run("-c", "setsid() { :; }\n"+script)
}

func (g *fakeGuest) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.serial.Write(p)
}

func (g *fakeGuest) startReporter(port string) {
	g.boot(testSeed("", ""))
	must(0, os.MkdirAll(g.path("/dev"), 0o700))
	must(0, os.Symlink("/dev/stdout", g.path(port)))
	cmd := g.command("-c", "ip() { "+g.path("/bin/ip")+"; }\n. "+g.path("/run/guestform/report.sh"), "report.sh", "id-1")
	cmd.Stdout, cmd.Stderr = g, g
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(0, cmd.Start())
	g.t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have ended
		_ = cmd.Wait()
	})
	g.await(Booting, stageNetwork)
}

func (g *fakeGuest) finish(errors ...string) {
	list := "[]"
	if len(errors) > 0 {
		list = "[\n   " + strings.Join(errors, ",\n   ") + "\n  ]"
	}
	g.write("/run/cloud-init/result.json", "{\n \"v1\": {\n  \"datasource\": \"DataSourceNoCloud\",\n  \"errors\": "+list+"\n }\n}\n")
}

// await waits for the console to show a state, and fails at any other verdict.
func (g *fakeGuest) await(outcome Outcome, stage string) Report {
	g.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		g.mu.Lock()
		log := g.serial.String()
		g.mu.Unlock()
		r := ReadConsole([]byte(log), "id-1", true)
		if r.Outcome == outcome && r.Stage == stage && Tail([]byte(log), 1) == "" {
			return r
		}
		if r.Outcome != Booting || time.Now().After(deadline) {
			g.t.Fatalf("got %+v from:\n%s", r, log)
		}
	}
}

func TestReporterSendsTheResult(t *testing.T) {
	inEachShell(t, func(t *testing.T, g *fakeGuest) {
		g.startReporter("/dev/ttyS0")
		g.finish()
		r := g.await(Done, stageFinished)
		same(t, "addresses", fmt.Sprint(r.Addresses), "map[52:54:00:12:34:56:[10.0.2.15 2001:db8::2]]")
		same(t, "host keys", r.HostKeys, []string{testKey(9)})
	})
}

func TestReporterSendsErrors(t *testing.T) {
	inEachShell(t, func(t *testing.T, g *fakeGuest) {
		g.startReporter("/dev/ttyAMA0")
		g.finish(`"('scripts-user', RuntimeError('100% of * $HOME \"failed\"\\nbadly \u00e9'))"`, `"`+strings.Repeat("x", 900)+`"`)
		same(t, "errors", g.await(Failed, stageFinished).Errors, []string{`scripts_user: 100% of * $HOME "failed" badly é`, strings.Repeat("x", 399) + "..."})
	})
}

func TestReporterWaitsOutPowerState(t *testing.T) {
	inEachShell(t, func(_ *testing.T, g *fakeGuest) {
		g.startReporter("/dev/ttyS0")
		g.log("cc_power_state_change.py[DEBUG]: After pid 9 ends, will execute: shutdown -r now")
		g.finish()
		g.await(Booting, stageRebooting)
		g.log("cc_power_state_change.py[DEBUG]: check_condition command (false): exited 1. condition not met.")
		g.await(Done, stageFinished)
	})
}

func TestReporterNoticesShutdowns(t *testing.T) {
	schedule := func(g *fakeGuest, in time.Duration) {
		g.write("/run/systemd/shutdown/scheduled", fmt.Sprintf("USEC=%d\nWARN_WALL=1\nMODE=reboot\n", time.Now().Add(in).UnixMicro()))
	}
	for name, c := range map[string]struct {
		prepare func(g *fakeGuest)
		outcome Outcome
		stage   string
	}{
		"systemd":   {func(g *fakeGuest) { g.write("/run/systemd/system/x", ""); g.stub("systemctl", "echo stopping") }, Booting, stageRebooting},
		"OpenRC":    {func(g *fakeGuest) { g.write("/run/openrc/rc.stopping/x", "") }, Booting, stageRebooting},
		"signal":    {func(g *fakeGuest) { g.log("log_util.py[INFO]: Received signal SIGTERM resulting in exit") }, Booting, stageRebooting},
		"soon":      {func(g *fakeGuest) { schedule(g, time.Minute) }, Booting, stageRebooting},
		"tonight":   {func(g *fakeGuest) { schedule(g, time.Hour) }, Done, stageFinished},
		"power off": {func(g *fakeGuest) { g.log("cc_power_state_change.py[DEBUG]: will execute: poweroff -d 0") }, Done, stageFinished},
	} {
		t.Run(name, func(t *testing.T) {
			inEachShell(t, func(_ *testing.T, g *fakeGuest) {
				g.startReporter("/dev/ttyS0")
				c.prepare(g)
				g.finish()
				g.await(c.outcome, c.stage)
			})
		})
	}
}

func TestReporterIsDetached(t *testing.T) {
	inEachShell(t, func(t *testing.T, g *fakeGuest) {
		g.write("/run/systemd/system/x", "")
		g.boot(testSeed("#!/bin/sh\n", ""))
		mentions(t, g.read("/calls"), "DefaultDependencies=no /bin/sh /run/guestform/report.sh id-1")

		g.stub("systemd-run", "exit 1")
		g.run("-c", "setsid() { echo \"$@\" >"+g.path("/detached")+"; }\n"+strings.ReplaceAll(launchScript, "/run/systemd", g.path("/run/systemd"))+"wait")
		same(t, "fallback", g.read("/detached"), "/bin/sh /run/guestform/report.sh id-1\n")
	})
}

func TestAccountScript(t *testing.T) {
	// setUp runs the script twice, as a new instance id would.
	setUp := func(g *fakeGuest, userData string) {
		g.write("/etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\nalice:x:%d:%d::%s:/bin/sh\n", max(os.Getuid(), 1), os.Getgid(), g.path("/home/alice")))
		g.write("/etc/shadow", "alice:!:1::::::\n")
		s := testSeed(userData, "")
		s.Inputs.SSHKeys = []string{testKey(1), testKey(2) + " it's $me"}
		g.boot(s)
		g.write("/calls", "")
		for range 2 {
			g.run("-c", "chpasswd() { cat >>"+g.path("/calls")+"; }\n. "+g.path("/var/lib/cloud/instance/scripts/00-guestform"))
		}
	}
	t.Run("like Debian", func(t *testing.T) {
		inEachShell(t, func(t *testing.T, g *fakeGuest) {
			g.stub("bash", "")
			g.write("/etc/ssh/sshd_config.d/50.conf", "UsePAM yes\n")
			setUp(g, "")
			same(t, "calls", g.read("/calls"), strings.Repeat("usermod -s /bin/bash alice\n", 2))
		})
	})
	t.Run("like Alpine", func(t *testing.T) {
		inEachShell(t, func(t *testing.T, g *fakeGuest) {
			g.stub("doas", "")
			g.write("/etc/doas.d/other.conf", "")
			g.write("/home/alice/.ssh/authorized_keys", testKey(1)+" other comment\n")
			setUp(g, "#include\nhttp://192.0.2.1/a")
			same(t, "calls", g.read("/calls"), "alice:*\nalice:*\n")
			same(t, "doas rules", g.read("/etc/doas.d/guestform.conf"), "permit nopass alice\n")
			same(t, "keys", g.read("/home/alice/.ssh/authorized_keys"), testKey(1)+" other comment\n"+testKey(2)+" it's $me\n")
		})
	})
	t.Run("the user decides", func(t *testing.T) {
		inEachShell(t, func(t *testing.T, g *fakeGuest) {
			g.stub("bash", "")
			g.stub("doas", "")
			g.write("/etc/ssh/sshd_config", "UsePAM yes\n")
			setUp(g, "#cloud-config\nusers: [{name: alice, shell: /bin/sh, sudo: null}]")
			same(t, "calls and doas rules", g.read("/calls")+g.read("/etc/doas.conf"), "")
		})
	})
}
