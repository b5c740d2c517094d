package wording

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-][\w@%+=:,./~-]*$`)

// ShellWord quotes word for a POSIX shell, if it must.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// ShellCommand returns the line that a POSIX shell splits into words.
func ShellCommand(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = ShellWord(word)
	}
	return strings.Join(quoted, " ")
}

// beforeQuote finds the backslashes that Windows would take for escapes in a quoted word.
var beforeQuote = regexp.MustCompile(`(\\*)("|$)`)

// WindowsCommand returns the command line that a Windows program splits into words.
func WindowsCommand(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = `"` + strings.ReplaceAll(beforeQuote.ReplaceAllString(word, "$1$1$2"), `"`, `\"`) + `"`
		}
	}
	return strings.Join(quoted, " ")
}
