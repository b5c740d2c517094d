//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// watch starts cmd, and returns once its output has shown phrase. The function
// that it returns waits for the end, and gives the rest of the output.
func watch(t *testing.T, cmd *exec.Cmd, phrase string) (rest func() string) {
	t.Helper()
	_, rest = watchUntil(t, cmd, fmt.Sprintf("%q", phrase), func(seen string) bool { return strings.Contains(seen, phrase) })
	return rest
}

// watchUntil is watch for any test of the output so far, which it returns too.
func watchUntil(t *testing.T, cmd *exec.Cmd, what string, enough func(seen string) bool) (seen string, rest func() string) {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	deadline := time.AfterFunc(3*time.Minute, func() { _ = cmd.Process.Kill() })
	out := bufio.NewReader(pipe)
	for !enough(seen) {
		b, err := out.ReadByte()
		if seen += string(b); err != nil {
			t.Fatalf("the output ended without %s:\n%s", what, seen)
		}
	}
	return seen, func() string {
		text, _ := io.ReadAll(out)
		_ = cmd.Wait()
		deadline.Stop()
		return string(text)
	}
}

func TestCtrlCStopsCleanly(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		l.bootSector("\xfa\xf4")
		l.write("resource \"guestform_machine\" \"vm\" {\n name = \"vm\"\n image = %q\n memory = \"64MiB\"\n}", l.image)
		cmd := l.cmd(l.binary, "apply", "-auto-approve")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		rest := watch(t, cmd, "waiting for cloud-init")
		if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGINT); err != nil {
			t.Fatal(err)
		}
		output := rest()
		result{t: t, all: output, code: cmd.ProcessState.ExitCode()}.exits(1).says("Interrupted while waiting for cloud-init")
		equal(t, "the id in the state", l.state("vm").Attributes.ID, l.domain("vm").UUID)
		l.destroyLeavesOnlyBases(1)
	})
}

func TestPlainEngineAfterInstall(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		l.set(small + "protect = true")
		l.run("install")
		l.exec(l.engine, "init").exits(0)
		l.exec(l.engine, "apply", "-auto-approve").exits(0)
		equal(t, "state", l.virsh("domstate", "vm"), "running")
		l.planIsEmpty()
		l.exec(l.engine, "apply", "-auto-approve", "-replace=guestform_machine.vm").exits(1).says("protect = true")
		equal(t, "id", l.domain("vm").UUID, l.state("vm").Attributes.ID)

		l.set(`memory = "96MiB"`)
		l.exec(l.engine, "apply", "-auto-approve").exits(0).says(`Machine "vm" will restart`)
		l.exec(l.engine, "plan", "-detailed-exitcode").exits(0)
		l.exec(l.engine, "destroy", "-auto-approve").exits(0)
		l.destroyLeavesOnlyBases(1)
	})
}

func TestEverydayCommands(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	// Echoes what arrives on the serial port, one character further on.
	l.bootSector("\xfa\xba\xfd\x03\xec\xa8\x01\x74\xfb\xba\xf8\x03\xec\xfe\xc0\xee\xeb\xef")
	l.set(small)
	l.run("plan", "-out=saved")
	l.run("apply", "saved")

	var listed []map[string]string
	if err := json.Unmarshal([]byte(l.run("ls", "--json").stdout), &listed); err != nil || len(listed) != 1 {
		t.Fatal(listed, err)
	}
	state := l.state("vm").Attributes
	for key, want := range map[string]string{
		"name": "vm", "resource": "guestform_machine.vm", "id": state.ID, "kind": "vm", "state": "running", "node": state.Node, "address": "127.0.0.1",
	} {
		equal(t, key, listed[0][key], want)
	}
	l.run("ssh-config").says("Host vm", "HostKeyAlias guestform-"+state.ID)

	attach := l.cmd(l.binary, "attach", "vm")
	keys, err := attach.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for _, err := io.WriteString(keys, "HAL"); err == nil; _, err = io.WriteString(keys, "HAL") {
			time.Sleep(200 * time.Millisecond)
		}
	}()
	rest := watch(t, attach, "IBM")
	_, _ = io.WriteString(keys, "\x1d")
	rest()
	equal(t, "attach's exit status", attach.ProcessState.ExitCode(), 0)

	first := l.boot()
	l.run("restart", "vm")
	equal(t, "the same boot after a restart", l.boot() == first, false)
	l.run("stop", "guestform_machine.vm")
	equal(t, "state", l.virsh("domstate", "vm"), "shut off")
	l.try("plan", "-detailed-exitcode").exits(2)
	l.run("start", "vm")
	l.planIsEmpty()
	l.try("start", "nobody").exits(1).says("nobody", "vm")

	l.run("new", "starter")
	l.run("-chdir="+filepath.Join(l.dir, "starter"), "validate")
}
