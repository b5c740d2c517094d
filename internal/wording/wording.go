// Package wording puts numbers and lists into messages.
package wording

import (
	"fmt"
	"strings"
)

// Count returns n and a regular noun, as in "1 disk" and "2 disks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Series joins words as a sentence would.
func Series(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}

// ListOrNone joins names with commas, and says so if there are none.
func ListOrNone(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}
