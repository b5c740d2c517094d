// Package engine finds and runs OpenTofu or Terraform, serves providers to it
// from this process, and reads its plans and state.
package engine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Product is the name that an engine gives itself.
type Product string

// The engines.
const (
	OpenTofu  Product = "OpenTofu"
	Terraform Product = "Terraform"
)

// ErrNotFound means that no engine is named, on PATH or downloaded.
var ErrNotFound = errors.New("neither tofu nor terraform is on PATH")

// Engine is an OpenTofu or Terraform executable.
type Engine struct {
	Path    string
	Product Product
	Version Version
}

func (e Engine) String() string { return fmt.Sprintf("%s v%s", e.Product, e.Version) }

// EvaluatesEarly reports whether variables can decide the backend, module
// sources and encryption, so that init and show take -var too.
func (e Engine) EvaluatesEarly() bool { return e.Product == OpenTofu && e.Version.AtLeast(1, 8) }

// ComparesVariables reports whether the engine reads terraform.tfvars when it applies a
// saved plan, and refuses a plan in which a flag overrode a value from there.
func (e Engine) ComparesVariables() bool { return e.Product == OpenTofu && e.Version.AtLeast(1, 11) }

// Find returns the engine that GUESTFORM_ENGINE names, else tofu or terraform
// from PATH, else an earlier download. A relative path starts at dir.
func Find(dir string) (Engine, error) {
	path, err := locate(dir)
	if err != nil {
		return Engine{}, err
	}
	e, err := identify(path)
	if err == nil && !e.Version.AtLeast(1, 6) {
		err = fmt.Errorf("%s is %s, and guestform needs 1.6 or later: upgrade it, or point GUESTFORM_ENGINE at a newer one", path, e)
	}
	return e, err
}

func locate(dir string) (string, error) {
	if name := os.Getenv("GUESTFORM_ENGINE"); name != "" {
		file := name
		if filepath.Base(name) != name && !filepath.IsAbs(name) {
			file = filepath.Join(dir, name)
		}
		path, err := exec.LookPath(file)
		if err != nil {
			return "", fmt.Errorf("GUESTFORM_ENGINE is %q, which cannot be run (%w): set it to tofu, terraform "+
				"or the path of one, or unset it", name, errors.Unwrap(err))
		}
		return path, nil
	}
	candidates := []string{"tofu", "terraform"}
	if downloaded, err := downloadPath(); err == nil {
		candidates = append(candidates, downloaded)
	}
	for _, name := range candidates {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ErrNotFound
}
