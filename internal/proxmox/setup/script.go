package setup

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// Commands returns the shell commands that would do on a node what Run does.
// It changes nothing, so an auditor's login is enough.
func Commands(ctx context.Context, login api.Config, o Options) ([]string, error) {
	client, version, err := connect(ctx, login, o, readerNeeds)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	seen, err := observe(ctx, client, o)
	if err != nil {
		return nil, err
	}
	todo, err := plan(seen, rolesFor(version.Major, o), o)
	if err != nil {
		return nil, err
	}
	steps := todo.access
	for _, storage := range todo.storages {
		steps = append(steps, allowImport(storage))
	}
	if seen.token != nil && o.Rotate {
		steps = append(steps, removeToken(o))
	}
	if seen.token == nil || o.Rotate {
		steps = append(steps, addToken(o))
	}
	var lines []string
	for _, s := range steps {
		lines = append(lines, s.line())
	}
	return lines, nil
}

// CommandsFor is Commands for a cluster of which only the release is known, such
// as "8" or "9.1". What exists already fails to be added, and comes to no harm.
func CommandsFor(release string, o Options) ([]string, error) {
	major, err := parseRelease(release)
	if err != nil {
		return nil, err
	}
	if err := o.Check(); err != nil {
		return nil, err
	}
	lines := []string{addUser(o.User).line()}
	for _, r := range rolesFor(major, o) {
		lines = append(lines, "pveum role add "+r.id, updateRole(r, nil).line(), grantRole(r, o.User).line())
	}
	storages := o.Storages
	if len(storages) == 0 {
		storages = []string{usualStorage}
	}
	for _, id := range storages {
		lines = append(lines, fmt.Sprintf(`content=$(pvesh get /storage/%s --output-format json | perl -MJSON -0e 'print decode_json(<>)->{content}') &&`+
			"\n"+`  pvesm set %[1]s --content "${content#none},%s"`, id, importContent))
	}
	if o.Rotate {
		lines = append(lines, removeToken(o).line())
	}
	return append(lines, addToken(o).line()), nil
}

var releaseForm = regexp.MustCompile(`^\d{1,2}(\.\d{1,3}){0,2}$`)

func parseRelease(release string) (major int, _ error) {
	if !releaseForm.MatchString(release) {
		return 0, fmt.Errorf("%q is not a version of Proxmox VE: write -version=8 or -version=9", release)
	}
	var v api.Version
	if n, _ := fmt.Sscanf(release, "%d.%d", &v.Major, &v.Minor); n == 1 {
		// A bare number stands for its last release, which for 7 and 8 was the fourth.
		v.Minor = 4
	}
	return v.Major, checkVersion(v)
}

var plainWord = regexp.MustCompile(`^[\w@/,.-]+$`)

func (s step) line() string {
	words := make([]string, len(s.command))
	for i, word := range s.command {
		if words[i] = word; !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
