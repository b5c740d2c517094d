package engine

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/durable"
)

// Installation is the outcome of Install.
type Installation struct {
	Version string
	// Replaced says that another build had this version, so lock files that
	// recorded its checksum no longer match.
	Replaced bool
	// Others lists the other installed versions, lowest first.
	Others []string
	// Outranked says that one of Others is higher, and so is the engines' choice.
	Outranked bool
}

// MirrorDir returns a folder in which both engines look for providers unasked.
func MirrorDir() (string, error) {
	if runtime.GOOS == "windows" {
		dir, err := os.UserConfigDir()
		return filepath.Join(dir, "terraform.d", "plugins"), err
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	// Once ~/.terraform.d exists, OpenTofu stops reading its XDG folder, and with
	// it the user's credentials.
	xdg := os.Getenv("XDG_CONFIG_HOME")
	if classic := filepath.Join(home, ".terraform.d"); exists(classic) || xdg == "" || !exists(filepath.Join(xdg, "opentofu")) {
		return filepath.Join(classic, "plugins"), nil
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "io.terraform", "plugins"), nil
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "terraform", "plugins"), nil
}

var releaseVersion = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// Install puts binary in the mirror at dir as provider p, for both engines.
//
// A release goes under its own version. Any other build becomes 0.0.N: engines
// never choose a pre-release by themselves, and a new N for each build keeps
// the checksums in existing lock files true.
func Install(dir string, p Provider, version string, binary []byte) (Installation, error) {
	file := func(address, version string) string {
		return filepath.Join(dir, filepath.FromSlash(address), version, runtime.GOOS+"_"+runtime.GOARCH,
			"terraform-provider-"+path.Base(p.Source)+"_v"+version+exeSuffix())
	}
	home := p.Addresses()[0]
	installed := installedVersions(filepath.Join(dir, filepath.FromSlash(home)))
	if version = strings.TrimPrefix(version, "v"); !releaseVersion.MatchString(version) {
		last := 0
		for _, v := range installed {
			if n := numbers(v); n[0] == 0 && n[1] == 0 {
				last = n[2]
			}
		}
		if version = fmt.Sprintf("0.0.%d", last); last == 0 || !holds(file(home, version), binary) {
			version = fmt.Sprintf("0.0.%d", last+1)
		}
	}
	result := Installation{Version: version, Others: slices.DeleteFunc(installed, func(v string) bool { return v == version })}
	result.Outranked = slices.ContainsFunc(result.Others, func(v string) bool { return slices.Compare(numbers(v), numbers(version)) > 0 })
	for _, address := range p.Addresses() {
		target := file(address, version)
		if holds(target, binary) {
			continue
		}
		result.Replaced = result.Replaced || exists(target)
		err := os.MkdirAll(filepath.Dir(target), 0o755)
		if err == nil && (address == home || os.Link(file(home, version), target) != nil) {
			err = durable.Write(target, binary, 0o755)
		}
		if err != nil {
			return result, fmt.Errorf("cannot install the provider in %s: %w. Make that folder writable, or name another with -dir", dir, err)
		}
	}
	return result, nil
}

func installedVersions(dir string) []string {
	entries, _ := os.ReadDir(dir) // a missing folder holds none
	var versions []string
	for _, entry := range entries {
		if releaseVersion.MatchString(entry.Name()) {
			versions = append(versions, entry.Name())
		}
	}
	slices.SortFunc(versions, func(a, b string) int { return slices.Compare(numbers(a), numbers(b)) })
	return versions
}

// numbers splits a version that matches releaseVersion.
func numbers(version string) []int {
	n := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2])
	return n
}

func holds(path string, content []byte) bool {
	data, err := os.ReadFile(path)
	return err == nil && bytes.Equal(data, content)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
