//go:build linux

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// facts are what an apply has left in the state and on the hypervisor, by names
// such as "state web.disk.0.size" and "guest 1 scsi0.size".
type facts map[string]string

func (f facts) addTree(name string, tree any) {
	switch tree := tree.(type) {
	case map[string]any:
		for key, branch := range tree {
			f.addTree(name+"."+key, branch)
		}
	case []any:
		if len(tree) == 0 {
			f[name] = "[]"
		}
		for i, branch := range tree {
			f.addTree(name+"."+strconv.Itoa(i), branch)
		}
	case nil:
	default:
		f[name] = string(must(json.Marshal(tree)))
	}
}

// differences returns lines of the form "NAME: THEIRS | OURS", with "unset" for what one side lacks.
func (f facts) differences(theirs facts) (lines []string) {
	names := maps.Clone(theirs)
	maps.Copy(names, f)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if f[name] != theirs[name] {
			lines = append(lines, fmt.Sprintf("%s: %s | %s", name, cmp.Or(theirs[name], "unset"), cmp.Or(f[name], "unset")))
		}
	}
	return lines
}

type patterns []*regexp.Regexp

// deliberateDifferences reads a file of patterns for whole lines, in which comments give the reasons.
func deliberateDifferences(file string) (all patterns) {
	for line := range strings.Lines(string(must(os.ReadFile(file)))) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			all = append(all, regexp.MustCompile("^(?:"+line+")$"))
		}
	}
	return all
}

func (all patterns) remove(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool {
		return slices.ContainsFunc(all, func(p *regexp.Regexp) bool { return p.MatchString(line) })
	})
}
