package image

import (
	"fmt"
	"strings"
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
			distance := editDistance(name, spelling)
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

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
