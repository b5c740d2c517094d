//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// manualPage is a Markdown file of the manual.
type manualPage struct {
	// path starts at the repository's root.
	path string
	// prose has an empty line in place of each line of a code block.
	prose  []string
	blocks []codeBlock
}

type codeBlock struct {
	line           int
	language, text string
}

func readManual(t *testing.T) (pages []manualPage) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*.md", "examples/*/*.md"} {
		for _, path := range must(filepath.Glob("../" + pattern)) {
			pages = append(pages, parsePage(t, strings.TrimPrefix(path, "../"), string(must(os.ReadFile(path)))))
		}
	}
	return pages
}

func parsePage(t *testing.T, path, text string) manualPage {
	t.Helper()
	p := manualPage{path: path}
	var open *codeBlock
	for i, line := range strings.Split(text, "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && open == nil:
			open = &codeBlock{line: i + 1, language: language}
		case isFence:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line + "\n"
		default:
			p.prose = append(p.prose, line)
			continue
		}
		p.prose = append(p.prose, "")
	}
	if open != nil {
		t.Errorf("%s:%d: the code block does not end", path, open.line)
	}
	return p
}

// anchors returns the names that GitHub gives the page's headings.
func (p manualPage) anchors() (names []string) {
	heading, dropped := regexp.MustCompile(`^#+ (.*)`), regexp.MustCompile(`[^\pL\pN _-]`)
	seen := map[string]int{}
	for _, line := range p.prose {
		if parts := heading.FindStringSubmatch(line); parts != nil {
			name := strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(parts[1]), ""), " ", "-")
			if seen[name]++; seen[name] > 1 {
				name = fmt.Sprintf("%s-%d", name, seen[name]-1)
			}
			names = append(names, name)
		}
	}
	return names
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages, anchors := readManual(t), map[string][]string{}
	for _, p := range pages {
		anchors[p.path] = p.anchors()
	}
	code, link := regexp.MustCompile("`[^`]*`"), regexp.MustCompile(`\]\(([^)#]*)(?:#([^)]*))?\)`)
	var listed []string
	for _, p := range pages {
		for i, line := range p.prose {
			for _, parts := range link.FindAllStringSubmatch(code.ReplaceAllString(line, ""), -1) {
				target, anchor := filepath.Join(filepath.Dir(p.path), parts[1]), parts[2]
				if strings.Contains(parts[1], "://") {
					continue
				} else if parts[1] == "" {
					target = p.path
				}
				if _, err := os.Stat("../" + target); err != nil {
					t.Errorf("%s:%d: there is no %s", p.path, i+1, target)
				} else if anchor != "" && !slices.Contains(anchors[target], anchor) {
					t.Errorf("%s:%d: %s has no #%s, but %q", p.path, i+1, target, anchor, anchors[target])
				}
				if p.path == "README.md" {
					listed = append(listed, target)
				}
			}
		}
	}
	for _, p := range pages {
		if filepath.Dir(p.path) == "docs" && !slices.Contains(listed, p.path) {
			t.Errorf("README.md does not link to %s", p.path)
		}
	}
}
