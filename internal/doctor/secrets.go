package doctor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/project"
)

// exposure is how near a file is to being shared.
type exposure int

const (
	// unversioned is a configuration file outside any repository.
	unversioned exposure = iota
	unignored
	tracked
)

// checkSecrets finds tokens and passwords in files that git has or would take.
func (e *exam) checkSecrets(ctx context.Context) {
	// A value is a secret by where it goes, whatever its variable is called.
	used := map[string][]leak{}
	note := func(names []string, v project.Value) {
		name := names[len(names)-1]
		if !isSecretName(name) || !isRealSecret(v.String()) {
			return
		}
		if at, literal := v.Origin(); literal {
			used[at.File] = append(used[at.File], leak{at.Line, name})
		}
	}
	for _, p := range e.Providers {
		p.Walk(note)
	}
	for _, r := range e.Resources {
		r.Walk(note)
		for _, holder := range append(r.Each("provisioner"), r.Value) {
			holder.Get("connection").Walk(note)
		}
	}
	files := e.exposedFiles(ctx)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if ctx.Err() != nil {
			return
		}
		data, err := project.ReadFile(e.Path(name))
		if err != nil {
			continue
		}
		lines := map[int]bool{}
		for _, l := range append(findLeaks(name, data), used[name]...) {
			// One finding says all there is to say of a state.
			if !lines[l.line] && (len(lines) == 0 || !isState(name)) {
				lines[l.line] = true
				e.reportLeak(name, l, files[name])
			}
		}
	}
}

func (e *exam) reportLeak(file string, l leak, how exposure) {
	fix := fmt.Sprintf("Add %s to .gitignore.", path.Base(file))
	switch {
	case isConfiguration(file):
		fix = "Take it from a sensitive variable with no default, and set that with TF_VAR_ or in an ignored .tfvars file."
	case slices.Contains(e.Files(), file) && !isValues(file):
		fix = "Pass it in from a sensitive variable with templatefile(), or use an SSH key or a password hash."
	case how == tracked:
		fix = fmt.Sprintf("Run `git rm --cached %s`, and add the file to .gitignore.", file)
	}
	at, what := project.Position{File: file, Line: l.line}, fmt.Sprintf("A secret (%s) is written in ", l.name)
	switch how {
	case tracked:
		e.add(Warning, Secret, at, what+"a file that git tracks.", fix+" If it was committed, it stays in the history: replace it with a new one.")
	case unignored:
		e.add(Warning, Secret, at, what+"a file that git does not ignore.", fix)
	default:
		e.add(Info, Secret, at, what+"a configuration file, and goes wherever that is copied.", fix)
	}
}

// exposedFiles returns the files of the project that git has or would take.
// Outside a repository it returns only the configuration, as that is made to be
// shared and the other files are the right place for a secret.
func (e *exam) exposedFiles(ctx context.Context) map[string]exposure {
	files := map[string]exposure{}
	list := func(how exposure, pathspec string) bool {
		args := []string{"-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z", "--cached"}
		if how == unignored {
			args = append(args[:len(args)-1], "--others", "--exclude-standard")
		}
		cmd := exec.CommandContext(ctx, "git", append(args, "--", pathspec)...)
		cmd.Dir, cmd.Env = e.Dir, append(os.Environ(), "GIT_OPTIONAL_LOCKS=0")
		out, err := cmd.Output()
		for name := range strings.SplitSeq(string(out), "\x00") {
			// What an init downloads is not the user's.
			if name != "" && !strings.Contains(name, ".terraform/modules/") && !strings.Contains(name, ".terraform/providers/") {
				files[name] = how
			}
		}
		return err == nil
	}
	// A folder without a project may be a home directory.
	if len(e.Files()) == 0 {
		return nil
	}
	if !list(tracked, ".") || !list(unignored, ".") {
		for _, name := range e.Files() {
			if isConfiguration(name) && !strings.Contains(name, ".terraform/") {
				files[name] = unversioned
			}
		}
		return files
	}
	for _, name := range e.Files() {
		if strings.HasPrefix(name, "../") {
			_ = list(tracked, name) && list(unignored, name) // git refuses a path outside the repository
		}
	}
	return files
}
