package hosting

import "strings"

// Sentence capitalises a Go error, unless it starts with a name or a URL.
func Sentence(text string) string {
	first, _, _ := strings.Cut(text, " ")
	switch first {
	case "a", "an", "the", "this", "it", "its", "cannot", "gave", "interrupted", "machine", "machines", "volume", "network", "node", "storage", "there", "only", "no", "you":
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}
