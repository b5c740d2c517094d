package dial

import (
	"os/exec"
	"strings"
)

// startDetached starts cmd with no terminal and outside our process group, so that it neither
// prompts nor hears a Ctrl-C. The channel is closed once it has exited and been waited for.
func startDetached(cmd *exec.Cmd) (<-chan struct{}, error) {
	cmd.SysProcAttr = detached()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // Callers go by what it printed.
		close(exited)
	}()
	return exited, nil
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return strings.TrimSpace(text[strings.LastIndex(text, "\n")+1:])
}
