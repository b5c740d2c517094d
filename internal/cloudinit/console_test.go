package cloudinit

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

const (
	logFirmware = "\x1bc\x1b[?7l\x1b[2J\x1b[0mSeaBIOS (version 1.16.2)\r\nBooting from Hard Disk...\r\n"
	logKernel   = "[    0.000000] Linux version 6.1.0 (gcc)\r\n[    0.100000] Kernel command line: root=/dev/vda1 console=ttyS0\r\n"
	logSystem   = "[\x1b[0;32m  OK  \x1b[0m] Reached target paths.target - Path Units.\r\n"
	logLogin    = "\r\nweb login: "
	logReboot   = "[  OK  ] Stopped target multi-user.target - Multi-User System.\r\n[  120.0] reboot: Restarting system\r\n"
	logFailed   = "[FAILED] Failed to start cloud-final.service - Execute cloud user/final scripts.\r\n"
	logPanic    = "[    2.0] Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)\r\n[    2.1] ---[ end Kernel panic - not syncing: VFS ]---\r\n"
	logPanicky  = "[    0.0] Linux version 6.8.0\r\n[    0.1] Kernel command line: ro panic=-1\r\n" + logPanic
)

func relayed(lines ...string) string {
	var out strings.Builder
	for _, line := range lines {
		out.WriteString("[   42.123456] cloud-init[412]: " + line + "\r\n")
	}
	return out.String()
}

func running(stage string) string {
	return relayed("Cloud-init v. 22.4.2 running '" + stage + "' at Mon, 01 Jan 2024 00:00:00 +0000. Up 20.10 seconds.")
}

func finished(source string) string {
	return relayed("Cloud-init v. 22.4.2 finished at Mon, 01 Jan 2024 00:01:00 +0000. Datasource " + source + ".  Up 90.12 seconds")
}

func warned(message string) string {
	return relayed("2024-01-01 00:00:50,123 - util.py[WARNING]: " + message)
}

func sent(instance, name string, facts ...string) string {
	out := "\r\n"
	for i, fact := range facts {
		line := fmt.Sprintf("%s %s %d/%d %s", instance, name, i+1, len(facts), fact)
		out += fmt.Sprintf("guestform<%d %s>\r\n", len(line), line)
	}
	return out
}

type consoleCase struct {
	log      string
	reporter bool
	outcome  Outcome
	// stage and cause are checked if given.
	stage, cause string
}

func consoleCases() map[string]consoleCase {
	early := logFirmware + logKernel + logSystem + running("init-local") + running("init")
	late := running("modules:config") + logLogin + running("modules:final")
	bare, watched := early+late, early+sent("id-1", "b.1", "state waiting")+late
	end := finished("DataSourceNoCloud [seed=/dev/vdb][dsmode=net]")
	done := sent("id-1", "b.2", "state done")
	scriptFailed := warned("Running module scripts-user (<module 'cloudinit.config.cc_scripts_user'>) failed")
	const scriptError = `error "('scripts-user', RuntimeError('Runparts: 1 failures (runcmd) in 1 attempted commands'))"`

	return map[string]consoleCase{
		"silence":             {"", true, Booting, "starting", "written nothing"},
		"firmware":            {logFirmware, true, Booting, "firmware", "no kernel"},
		"waiting for DHCP":    {logKernel + running("init-local"), true, Booting, "cloud-init: local", "DHCP"},
		"no cloud-init":       {logKernel + logLogin, true, Booting, "system", "has not run"},
		"metadata service":    {early + warned("Calling 'http://192.0.2.1/2009-04-04/meta-data/instance-id' failed"), true, Booting, "cloud-init: network", "not found its seed"},
		"result outstanding":  {watched + end, true, Booting, "cloud-init: final", "no result"},
		"done":                {watched + end + done, true, Done, "finished", ""},
		"only the reporter":   {done, true, Done, "finished", ""},
		"reporter never ran":  {bare + end, true, Done, "finished", ""},
		"verbatim":            {bare + end, false, Done, "finished", ""},
		"verbatim on OpenRC":  {strings.ReplaceAll(bare+end, "[   42.123456] cloud-init[412]: ", ""), false, Done, "finished", ""},
		"own final message":   {bare + "[  OK  ] Finished cloud-final.service - Cloud-init: Final Stage.\n", false, Done, "", ""},
		"unexpected reporter": {done, false, Booting, "", ""},
		"another instance":    {bare + sent("id-0", "b.2", "state done") + end, true, Booting, "", "older seed"},
		"scary script":        {watched + relayed("Kernel panic - not syncing: x", "(initramfs)", "You are in emergency mode", "No bootable device") + end + done, true, Done, "", ""},

		"power_state":            {watched + end + sent("id-1", "b.2", "state reboot"), true, Booting, "rebooting", "due to reboot"},
		"power_state called off": {watched + end + sent("id-1", "b.2", "state reboot") + sent("id-1", "b.3", "state done"), true, Done, "", ""},
		"power_state and back":   {watched + end + sent("id-1", "b.2", "state reboot") + logReboot + watched + end + done, true, Done, "", ""},
		"quiet reboot":           {sent("id-1", "b.2", "state reboot") + sent("id-1", "c.1", "state waiting"), true, Booting, "cloud-init: network", ""},
		"upgrade and back":       {watched + logFailed + sent("id-1", "b.2", "state stopping", `error "sys.exit(1) called"`) + logReboot + watched + end + done, true, Done, "", ""},
		"verbatim upgrade":       {bare + relayed("Cloud-init 22.4.2 received SIGTERM, exiting...") + logFailed + logReboot + bare + end, false, Done, "", ""},
		"verbatim, going down":   {bare + end + logReboot, false, Booting, "rebooting", ""},
		"power off":              {watched + end + sent("id-1", "b.2", "state poweroff") + "[  99.0] reboot: Power down\n", true, Done, "", ""},
		"retry with initramfs":   {logFirmware + logPanicky + watched + end + done, true, Done, "", ""},
		"second boot option":     {"BdsDxe: failed to load Boot0001: Not Found\r\n" + logKernel, true, Booting, "kernel", ""},

		"script failed":         {watched + scriptFailed + end + sent("id-1", "b.2", "state done", scriptError), true, Failed, "finished", "runcmd"},
		"failed, then rebooted": {watched + sent("id-1", "b.2", "state reboot", scriptError) + logReboot + watched + done, true, Failed, "", "runcmd"},
		"verbatim failure":      {bare + scriptFailed + end, false, Failed, "", "runcmd"},
		"failed but working":    {bare + scriptFailed, false, Booting, "", ""},
		"unit failed":           {bare + logFailed + "[  OK  ] Reached target cloud-init.target - Cloud-init target.\n", false, Failed, "", "reported errors"},
		"no datasource":         {bare + finished("DataSourceNone"), true, NoSeed, "", "did not find its seed"},
		"no datasource at all":  {early + warned("No instance datasource found! Likely bad things to come!"), true, NoSeed, "", "did not find its seed"},
		"other datasource":      {bare + finished("DataSourceEc2Local"), true, NoSeed, "", "DataSourceEc2Local"},

		"BIOS":             {logFirmware + "No bootable device.\r\n", true, Stuck, "firmware", "nothing to boot"},
		"UEFI shell":       {"\x1b[01;01HUEFI Interactive Shell v2.2\r\n\x1b[09;01HShell> ", true, Stuck, "", "nothing to boot"},
		"Secure Boot":      {"BdsDxe: failed to load Boot0001: Access Denied\r\nBdsDxe: No bootable option or device was found.\r\n", true, Stuck, "", "Secure Boot"},
		"GRUB":             {logFirmware + "error: no such partition.\n\rgrub rescue> ", true, Stuck, "", "GRUB"},
		"panic":            {logKernel + logPanic, true, Stuck, "kernel", "root file system"},
		"panic loop":       {logPanicky + logFirmware + logPanicky, true, Stuck, "", "root file system"},
		"initramfs":        {logKernel + "\r\n(initramfs) ", true, Stuck, "", "root file system"},
		"emergency":        {logKernel + logSystem + "You are in emergency mode. After logging in\r\n" + running("init"), true, Stuck, "", "fstab"},
		"old CPU":          {logKernel + "Fatal glibc error: CPU does not support x86-64-v2\r\n[    2.0] Kernel panic - not syncing: Attempted to kill init!\r\n", true, Stuck, "", "newer CPU"},
		"no memory":        {logKernel + "[    2.0] Kernel panic - not syncing: System is deadlocked on memory\r\n", true, Stuck, "", "raise memory"},
		"a process killed": {watched + "[   50.0] Out of memory: Killed process 7 (dnf)\r\n", true, Booting, "", "raise memory"},
		"early power off":  {watched + "[  99.0] reboot: Power down\n", true, Stuck, "", "turned itself off"},
	}
}

func TestReadConsole(t *testing.T) {
	for name, c := range consoleCases() {
		t.Run(name, func(t *testing.T) {
			r := ReadConsole([]byte(c.log), "id-1", c.reporter)
			same(t, "outcome", r.Outcome, c.outcome)
			same(t, "has a cause", r.Cause != "", c.outcome != Done)
			mentions(t, r.Cause, c.cause)
			mentions(t, r.Stage, c.stage)
		})
	}
}

// The caller may read the log at any moment, and stops at the first verdict.
func TestNoVerdictComesEarly(t *testing.T) {
	for name, c := range consoleCases() {
		if c.outcome != Done {
			continue
		}
		lastBoot := max(0, strings.LastIndex(c.log, logFirmware))
		for end := 0; end < len(c.log); end += 3 {
			if got := ReadConsole([]byte(c.log[:end]), "id-1", c.reporter).Outcome; got != Booting && (got != Done || end <= lastBoot) {
				t.Fatalf("%s: %v after %q", name, got, c.log[:end])
			}
		}
	}
}

func TestFactsFromCloudInitsOwnLines(t *testing.T) {
	log := running("init") + relayed(
		"ci-info: | Device |  Up  |  Address   |  Mask   | Scope  |     Hw-Address    |",
		"ci-info: |  ens3  | True | 10.0.2.15  | 255.255.255.0 | global | 52:54:00:AB:34:56 |",
		"ci-info: |  ens3  | True | 2001:db8::2/64 |   .   | global | 52:54:00:AB:34:56 |",
		"ci-info: |  ens3  | True | fec0::2/64 |     .     |  site  | 52:54:00:AB:34:56 |",
		"ci-info: |   lo   | True | 127.0.0.1  | 255.0.0.0 |  host  |         .         |",
		testKey(1),
	) + warned("Invalid cloud-config provided") + "Last login: today\n" +
		"-----BEGIN SSH HOST KEY KEYS-----\n" + testKey(9) + " root@web\n" + testKey(8)[:40] + "\n-----END SSH HOST KEY KEYS-----\n"
	r := ReadConsole([]byte(log), "id-1", false)
	same(t, "addresses", fmt.Sprint(r.Addresses), "map[52:54:00:ab:34:56:[10.0.2.15 2001:db8::2]]")
	same(t, "host keys", r.HostKeys, []string{testKey(9)})
	same(t, "warnings", r.Warnings, []string{"Invalid cloud-config provided"})
	same(t, "cloud-init seen, prompt", []bool{r.CloudInitSeen, r.LoginPrompt}, []bool{true, false})

	r = ReadConsole([]byte(log+logLogin+logReboot+logKernel), "id-1", false)
	same(t, "after a reboot", []bool{r.CloudInitSeen, r.LoginPrompt, len(r.Addresses) > 0, len(r.HostKeys) > 0}, []bool{false, false, false, true})
	same(t, "prompt", ReadConsole([]byte(logLogin), "id-1", false).LoginPrompt, true)
}

func TestBulletinsSurviveInterleaving(t *testing.T) {
	whole := sent("id-1", "b.2", "state done", "address 52:54:00:12:34:56 10.0.2.15", "key "+testKey(9))
	rapid.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(0, len(whole)-1).Draw(t, "at")
		lost := rapid.IntRange(0, len(whole)-at).Draw(t, "lost")
		noise := rapid.SampledFrom([]string{"[  91.5] random: crng init done\r\n", logLogin, "\x1b[0m"}).Draw(t, "noise")
		log := whole[:at] + noise + whole[at+lost:]

		for _, r := range []Report{ReadConsole([]byte(log), "id-1", true), ReadConsole([]byte(log+whole), "id-1", true)} {
			// Noise that is just as long as what it displaces goes unnoticed,
			// but it cannot make a wrong address or key.
			for _, addresses := range r.Addresses {
				same(t, "address", fmt.Sprint(addresses), "[10.0.2.15]")
			}
			for _, key := range r.HostKeys {
				same(t, "key", key, testKey(9))
			}
		}
		r := ReadConsole([]byte(log+whole), "id-1", true)
		same(t, "after a repeat", []int{int(r.Outcome), len(r.Addresses), len(r.HostKeys)}, []int{int(Done), 1, 1})
	})
}

func TestCleanConsole(t *testing.T) {
	for log, want := range map[string]string{
		"a\r\n\r\nb\r\r\nc\n\rd":                     "a\n\nb\nc\nd",
		"\x1b[1;32mok\x1b[0m\x07\x00\b\té\xff\u009b": "ok\té",
		"10%\r20%\r\x1b[Kdone\n":                     "10%\n20%\ndone\n",
		"a\x1b[02;01Hb\x1b(B\x1b7c\x1b[":             "a\nbc",
		"\x1b]0;title\x07a\x1bP+q6E\x1b\\b":          "ab",
		"\x1b]cut off\nnext\x1b[3\nlast":             "\nnext\nlast",
	} {
		same(t, fmt.Sprintf("%q", log), string(CleanConsole([]byte(log))), want)
	}
}

func TestTail(t *testing.T) {
	log := []byte("one\r\n\x1b[1mtwo \r\n\r\n" + sent("id-1", "b.1", "state waiting") + "three\r\n")
	same(t, "tails", []string{Tail(log, 0), Tail(log, 2), Tail(log, 9)}, []string{"", "two\nthree", "one\ntwo\nthree"})
}

func FuzzConsole(f *testing.F) {
	for _, c := range consoleCases() {
		f.Add([]byte(c.log), c.reporter)
	}
	f.Fuzz(func(t *testing.T, log []byte, reporter bool) {
		clean := CleanConsole(log)
		same(t, "cleaned twice", string(CleanConsole(clean)), string(clean))
		r := ReadConsole(log, "id-1", reporter)
		same(t, "has a cause", r.Cause != "", r.Outcome != Done)
		shown := fmt.Sprint(string(clean), r.Cause, r.Errors, r.Warnings)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("not safe for a terminal: %q", shown)
		}
	})
}
