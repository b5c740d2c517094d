package cli

import (
	"regexp"
	"strings"
)

// invocation is what to type before a command to run it on this project.
func (a *app) invocation() string {
	if a.chdir == "" {
		return "guestform"
	}
	return "guestform -chdir=" + shellWord(a.chdir)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellWord quotes word, if it must, for a command that the user will paste.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
