package engine

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

var (
	// Strings come first, so that a URL is not taken for a comment.
	stringOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|(?s:/\*.*?\*/)|(?:#|//).*`)
	mirrorPath      = regexp.MustCompile(`\bpath"?\s*[=:]\s*"((?:[^"\\]|\\.)*)"`)
)

// ConfigsHiding returns the CLI configuration files that keep an engine from
// looking in the mirror at dir. A provider_installation block turns the usual
// folders off, so it must list dir itself.
func ConfigsHiding(dir string) []string {
	mirror, _ := os.Stat(dir)
	return slices.DeleteFunc(configFiles(), func(file string) bool {
		data, _ := os.ReadFile(file) // most of them do not exist
		text := stringOrComment.ReplaceAllStringFunc(string(data), func(token string) string {
			if token[0] == '"' {
				return token
			}
			return " "
		})
		for _, match := range mirrorPath.FindAllStringSubmatch(text, -1) {
			if listed, err := os.Stat(strings.ReplaceAll(match[1], `\\`, `\`)); err == nil && os.SameFile(listed, mirror) {
				return true
			}
		}
		return !strings.Contains(text, "provider_installation")
	})
}

// MirrorConfig returns the provider_installation block that takes p from the
// mirror at dir, and other providers from their registries.
func MirrorConfig(dir string, p Provider) string {
	addresses := `["` + strings.Join(p.Addresses(), `", "`) + `"]`
	return fmt.Sprintf(`provider_installation {
  filesystem_mirror {
    path    = %q
    include = %s
  }
  direct {
    exclude = %[2]s
  }
}
`, filepath.ToSlash(dir), addresses)
}

// configFiles lists the files that either engine may read its settings from.
func configFiles() []string {
	if file := cmp.Or(os.Getenv("TF_CLI_CONFIG_FILE"), os.Getenv("TERRAFORM_CONFIG")); file != "" {
		return []string{file}
	}
	home, _ := os.UserHomeDir()
	files := []string{filepath.Join(home, ".terraformrc"), filepath.Join(home, ".tofurc")}
	dirs := []string{filepath.Join(home, ".terraform.d")}
	if runtime.GOOS == "windows" {
		home, _ = os.UserConfigDir()
		files = []string{filepath.Join(home, "terraform.rc"), filepath.Join(home, "tofu.rc")}
		dirs = []string{filepath.Join(home, "terraform.d")}
	} else if xdg := os.Getenv("XDG_CONFIG_HOME"); xdg != "" {
		files = append(files, filepath.Join(xdg, "opentofu", "tofurc"))
		dirs = append(dirs, filepath.Join(xdg, "opentofu"))
	}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if strings.HasSuffix(strings.TrimSuffix(entry.Name(), ".json"), ".tfrc") {
				files = append(files, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return files
}
