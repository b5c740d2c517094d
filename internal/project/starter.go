package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/guestform/guestform/internal/durable"
)

const starterConfig = `terraform {
  required_providers {
    guestform = { source = "guestform/guestform" }
  }
}

resource "guestform_machine" "main" {
  name   = %q
  image  = "debian:13" # "guestform image ls" shows the others
  cpus   = 2
  memory = "2GiB"
  disk   = "20GiB"
}

output "address" {
  value = guestform_machine.main.address
}
`

const starterIgnore = `# State and saved plans can hold secrets. Do commit .guestform.id.
*.tfstate
*.tfstate.*
*.tfplan
.terraform/
.guestform/
`

// Starter describes a new project.
type Starter struct {
	// Machine is the name of its one machine.
	Machine string
	// KeptIgnore says that the folder had a .gitignore, which was left alone.
	KeptIgnore bool
}

// Create writes a starter project into dir, which it makes if need be. It
// overwrites nothing, and refuses a folder that holds a project.
func Create(dir string) (Starter, error) {
	abs, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return Starter{}, fmt.Errorf("cannot make the folder %s: %w", dir, err)
	}
	files, err := ConfigFiles(dir, true)
	if err != nil {
		return Starter{}, fmt.Errorf("cannot read the folder %s: %w", dir, err)
	}
	if len(files) > 0 {
		return Starter{}, fmt.Errorf("%s already holds a project (%s): name a new folder, as in `guestform new lab`", abs, files[0])
	}
	s := Starter{Machine: hostName(filepath.Base(abs))}
	if err := durable.Create(filepath.Join(dir, "main.tf"), fmt.Appendf(nil, starterConfig, s.Machine), 0o644); err != nil {
		return s, fmt.Errorf("cannot write main.tf in %s: %w", abs, err)
	}
	err = durable.Create(filepath.Join(dir, ".gitignore"), []byte(starterIgnore), 0o644)
	if s.KeptIgnore = errors.Is(err, fs.ErrExist); err != nil && !s.KeptIgnore {
		return s, fmt.Errorf("cannot write .gitignore in %s: %w", abs, err)
	}
	return s, nil
}

var notInHostName = regexp.MustCompile(`[^a-z0-9]+`)

// hostName names the machine after its folder, so that two starter projects can
// share a hypervisor.
func hostName(folder string) string {
	name := strings.Trim(notInHostName.ReplaceAllString(strings.ToLower(folder), "-"), "-")
	if name == "" || name[0] <= '9' {
		name = "vm-" + name
	}
	return strings.TrimRight(name[:min(len(name), 63)], "-")
}
