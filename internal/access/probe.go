package access

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

var (
	// ErrNoClient means that this computer has no ssh to check with.
	ErrNoClient = errors.New("there is no ssh on PATH: install the OpenSSH client")
	// ErrWrongHostKey means that an SSH server answered with another host key.
	ErrWrongHostKey = errors.New("an SSH server answers there, but not with this machine's host key")
)

// Probe checks, with the user's own ssh, that m's SSH server answers with the
// right host key. With login it also offers the user's keys, to learn whether
// the guest still turns everyone away while it boots. Keys that are merely not
// accepted are no fault: the machine may be meant for someone else.
func Probe(ctx context.Context, project owner.Project, m machine.Machine, login bool) error {
	client, err := exec.LookPath("ssh")
	if err != nil {
		return ErrNoClient
	}
	args, err := Args(project, m)
	if err != nil {
		return err
	}
	quiet := []string{"-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ControlPath=none", "-o", "LogLevel=INFO", "-T"}
	if !login {
		quiet = append(quiet, "-o", "PreferredAuthentications=none")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, client, append(append(quiet, args...), "true")...)
	cmd.WaitDelay = time.Second
	if m.SSH.Jump != nil {
		// BatchMode does not reach the ssh that goes to the jump host.
		cmd.Env = append(cmd.Environ(), "SSH_ASKPASS_REQUIRE=force", "SSH_ASKPASS=false")
	}
	out, err := cmd.CombinedOutput()
	said := strings.TrimSpace(string(out))
	switch {
	case strings.Contains(said, "System is booting up"):
		return errors.New("the guest takes no logins until it has booted")
	case strings.Contains(said, "Host key verification failed") && strings.Contains(said, "Connection closed by UNKNOWN"):
		return errors.New("the host key of its jump host is not trusted: log in to that once with ssh")
	case strings.Contains(said, "Host key verification failed"), strings.Contains(said, "no matching host key type"):
		return ErrWrongHostKey
	case err == nil, strings.Contains(said, m.SSH.Host.String()+": Permission denied ("), strings.Contains(said, "Too many authentication failures"):
		return nil
	case cmd.ProcessState != nil && cmd.ProcessState.ExitCode() > 0 && cmd.ProcessState.ExitCode() != 255:
		// The login worked, and the guest's shell does not know `true`.
		return nil
	case said == "":
		return fmt.Errorf("ssh: %w", err)
	}
	return errors.New(strings.TrimSpace(said[strings.LastIndex(said, "\n")+1:]))
}
