package cli

import "github.com/guestform/guestform/internal/wording"

// invocation is what to type before a command to run it on this project.
func (a *app) invocation() string {
	if a.chdir == "" {
		return "guestform"
	}
	return "guestform -chdir=" + wording.ShellWord(a.chdir)
}
