package project

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Unset returns the required variables that get no value from the environment,
// the automatic files in dir, the -var-file files or the -var assignments.
func (m Module) Unset(dir string, files, assignments []string) []Variable {
	set := map[string]bool{}
	for _, assignment := range assignments {
		name, _, _ := strings.Cut(assignment, "=")
		set[name] = true
	}
	for _, path := range slices.Concat(automaticFiles(dir), files) {
		attrs, _ := parse(path).JustAttributes()
		for name := range attrs {
			set[name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(m.Variables), func(v Variable) bool {
		_, inEnv := os.LookupEnv("TF_VAR_" + v.Name)
		return !v.Required || inEnv || set[v.Name]
	})
}

// automaticFiles returns the files that need no -var-file, in the order that they apply.
func automaticFiles(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var first, later []string
	for _, entry := range entries {
		switch name := strings.TrimSuffix(entry.Name(), ".json"); {
		case name == "terraform.tfvars":
			first = append(first, filepath.Join(dir, entry.Name()))
		case strings.HasSuffix(name, ".auto.tfvars"):
			later = append(later, filepath.Join(dir, entry.Name()))
		}
	}
	return append(first, later...)
}
