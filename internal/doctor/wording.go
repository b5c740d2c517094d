package doctor

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/guestform/guestform/internal/project"
)

func sentence(text string) string {
	text = strings.TrimSpace(text)
	if text == "" {
		return ""
	}
	// A first word such as an address or an argument's name keeps its case.
	if word, _, _ := strings.Cut(text, " "); !strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLower(r) || r > unicode.MaxASCII }) {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	if !strings.HasSuffix(text, ".") && !strings.HasSuffix(text, "?") {
		text += "."
	}
	return text
}

// causeAndFix splits one of guestform's own errors, which give a cause and then
// a fix. They are parted by the first of separators that occurs outside quotes.
func causeAndFix(text, otherwise string, separators ...string) (cause, fix string) {
	for _, separator := range separators {
		quoted := false
		for i, r := range text {
			if quoted = quoted != (r == '"' || r == '`'); !quoted && strings.HasPrefix(text[i:], separator) {
				return text[:i], sentence(text[i+len(separator):])
			}
		}
	}
	return text, otherwise
}

// setAt adds to a fix where v's value is written, if that is elsewhere.
func setAt(v project.Value, fix string) string {
	if at, literal := v.Origin(); literal && at != v.At {
		return fmt.Sprintf("%s The value comes from %s.", fix, at)
	}
	return fix
}

// worse returns Error if certain, and else Warning.
func worse(certain bool) Severity {
	if certain {
		return Error
	}
	return Warning
}
