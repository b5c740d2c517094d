package testbed

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
)

// The test binary runs three times, each the parent of the next: as the launcher, on the host; as
// the sandbox's init, which reaps the processes that libvirt detaches; and as the tests.
const (
	stageVar   = "GUESTFORM_TESTBED_STAGE"
	scratchVar = "GUESTFORM_TESTBED_SCRATCH"
	stageInit  = "init"
	stageTests = "tests"
)

// Main runs m in the sandbox and exits. With -short, or without root, it runs m as it is, and
// whatever needs the sandbox skips.
func Main(m *testing.M) {
	flag.Parse()
	var code int
	var err error
	switch stage := os.Getenv(stageVar); {
	case stage == stageInit:
		code, err = runInit()
	case stage == stageTests, testing.Short(), os.Geteuid() != 0:
		code = m.Run()
	default:
		code, err = launch()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		code = 1
	}
	os.Exit(code)
}

func needSandbox(t testing.TB) {
	t.Helper()
	switch {
	case testing.Short():
		t.Skip("needs the test bed, which -short leaves out")
	case os.Getenv(stageVar) == stageTests:
	case os.Geteuid() != 0:
		unavailable(t, "the test bed needs root; `make test` runs it through sudo")
	default:
		t.Fatal("the test bed needs this in the package: func TestMain(m *testing.M) { testbed.Main(m) }")
	}
}

func nextStage(stage string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), stageVar+"="+stage)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

func launch() (int, error) {
	scratch, release, err := makeScratch()
	if err != nil {
		return 0, err
	}
	defer release()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process.
	cmd := nextStage(stageInit)
	cmd.Env = append(cmd.Env, scratchVar+"="+scratch)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("cannot create namespaces: %w. A container needs --privileged; -short needs none", err)
	}
	go func() {
		<-signals
		_ = cmd.Process.Kill()
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil || !cmd.ProcessState.Exited() {
		return 0, fmt.Errorf("the tests were stopped: %w", err)
	}
	return cmd.ProcessState.ExitCode(), nil
}

// makeScratch creates the directory that holds the sandbox's files. It first removes those of runs
// that were killed, which it knows by a lock that nobody holds.
func makeScratch() (dir string, release func(), err error) {
	const prefix, lockName = "guestform-testbed-", "in-use"
	locks, _ := filepath.Glob(filepath.Join(os.TempDir(), prefix+"*", lockName))
	for _, path := range locks {
		stale := flock.New(path)
		if free, _ := stale.TryLock(); free {
			_ = os.RemoveAll(filepath.Dir(path))
			_ = stale.Close()
		}
	}

	if dir, err = os.MkdirTemp("", prefix); err != nil {
		return "", nil, err
	}
	// The lock gets its name only once it is held, or another run could sweep this directory.
	lock := flock.New(filepath.Join(dir, "new"))
	release = func() {
		_ = os.RemoveAll(dir)
		_ = lock.Close()
	}
	if err := errors.Join(lock.Lock(), os.Rename(lock.Path(), filepath.Join(dir, lockName)), os.Chmod(dir, 0o755)); err != nil {
		release()
		return "", nil, err
	}
	return dir, release, nil
}

func runInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside the sandbox; unset it", stageVar)
	}
	if err := furnish(os.Getenv(scratchVar)); err != nil {
		return 0, fmt.Errorf("cannot set up the sandbox: %w", err)
	}
	tests := nextStage(stageTests)
	if err := tests.Start(); err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 0, err
		case pid == tests.Process.Pid && status.Exited():
			return status.ExitStatus(), nil
		case pid == tests.Process.Pid:
			return 0, fmt.Errorf("the tests were stopped: %s", status.Signal())
		}
	}
}
