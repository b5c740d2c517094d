package cli_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/engine/enginetest"
)

// startInGroup starts guestform in a process group of its own, and returns once
// the file marker exists.
func (u user) startInGroup(marker string, args ...string) (*exec.Cmd, *bytes.Buffer) {
	u.t.Helper()
	var out bytes.Buffer
	cmd := u.command(self(), args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &out, &out, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
	})
	eventually(u.t, marker, func() bool { return exists(filepath.Join(u.dir, marker)) })
	return cmd, &out
}

func TestOneInterruptSavesTheState(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		for _, c := range []struct {
			name   string
			signal syscall.Signal
			// signs holds 1 for the process and -1 for its group.
			signs []int
		}{
			{"SIGINT to the group", syscall.SIGINT, []int{-1}},
			{"SIGINT to the process", syscall.SIGINT, []int{1}},
			{"SIGTERM to the group", syscall.SIGTERM, []int{-1}},
			{"SIGTERM to the process", syscall.SIGTERM, []int{1}},
			{"both, as timeout sends them", syscall.SIGTERM, []int{1, -1}},
		} {
			t.Run(c.name, func(t *testing.T) {
				u := newUser(t, engine, machines("hangs"))
				cmd, out := u.startInGroup("hanging", "apply", "-auto-approve")
				for _, sign := range c.signs {
					if err := syscall.Kill(sign*cmd.Process.Pid, c.signal); err != nil {
						t.Fatal(err)
					}
				}
				if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
					t.Errorf("guestform ended with %v, want exit code 1", err)
				}
				result{t: t, stdout: out.String()}.saysTimes(1, "Interrupt received").omits("Two interrupts")
				if !strings.Contains(u.read("terraform.tfstate"), "id-hangs") {
					t.Errorf("the machine is not in the state:\n%s", out)
				}
			})
		}
	})
}

// stubbornEngine is an engine that notes each interrupt and exits at the second.
const stubbornEngine = `#!/bin/sh
[ "$1" = version ] && exec echo Terraform v1.9.0
trap '[ -e interrupted ] && exit 7; touch interrupted' INT
echo $$ > pid.tmp; mv pid.tmp pid
while :; do sleep 0.05; done
`

func TestSecondInterruptIsPassedOn(t *testing.T) {
	for _, signs := range [][2]int{{1, 1}, {-1, 1}, {1, -1}, {-1, -1}} {
		t.Run(fmt.Sprint(signs), func(t *testing.T) {
			u := newUser(t, enginetest.Write(t, t.TempDir(), "engine", stubbornEngine), "")
			cmd, out := u.startInGroup("pid", "get")
			_ = syscall.Kill(signs[0]*cmd.Process.Pid, syscall.SIGINT)
			eventually(t, "the first interrupt", func() bool { return exists(filepath.Join(u.dir, "interrupted")) })
			time.Sleep(400 * time.Millisecond)
			if !alive(u.read("pid")) {
				t.Fatal("one interrupt arrived twice")
			}
			_ = syscall.Kill(signs[1]*cmd.Process.Pid, syscall.SIGINT)
			eventually(t, "the engine to exit", func() bool { return !alive(u.read("pid")) })
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
				t.Errorf("guestform ended with %v, want the engine's exit code\n%s", err, out)
			}
		})
	}
}

func TestNoEngineOutlivesGuestform(t *testing.T) {
	u := newUser(t, enginetest.Write(t, t.TempDir(), "engine", stubbornEngine), "")
	cmd, _ := u.startInGroup("pid", "get")
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the engine to end", func() bool { return !alive(u.read("pid")) })
}

func alive(pid string) bool {
	n, _ := strconv.Atoi(strings.TrimSpace(pid))
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

func TestFollowingALogEndsAtCtrlC(t *testing.T) {
	u := withFleet(t)
	log, err := os.Create(filepath.Join(u.dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := u.command(self(), "logs", "web", "-f")
	cmd.Stdout = log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Process.Kill() }()
	eventually(t, "both lines", func() bool { return u.read("log") == "booted\nlogin: ada\n" })
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
