package image

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

func errUnknownName(catalogue []Entry, name string) error {
	names := make([]string, len(catalogue))
	for i, entry := range catalogue {
		names[i] = entry.Name
	}
	hint := "."
	if nearest := nearestName(catalogue, strings.ToLower(name)); nearest != "" {
		hint = fmt.Sprintf("; did you mean %q?", nearest)
	}
	return fmt.Errorf("it is neither in the catalogue nor a file%s Use a URL, a path, or one of %s", hint, strings.Join(names, ", "))
}

// nearestName returns the entry that name most resembles, or "" if none does.
func nearestName(catalogue []Entry, name string) string {
	const longest = 64
	if len(name) > longest {
		return ""
	}
	nearest, least := "", len(name)/2+1
	for _, entry := range catalogue {
		for _, spelling := range entry.spellings() {
			spelling = strings.ToLower(spelling)
			distance := levenshtein.Distance(name, spelling, nil)
			if _, release, _ := strings.Cut(spelling, ":"); release == name {
				distance = 0
			}
			if distance < least {
				nearest, least = entry.Name, distance
			}
		}
	}
	return nearest
}
