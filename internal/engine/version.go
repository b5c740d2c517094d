package engine

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/environ"
)

// Version is an engine's version, such as "1.11.4" or "1.12.0-rc1".
type Version string

// AtLeast reports whether v belongs to the release line major.minor or a later one.
func (v Version) AtLeast(major, minor int) bool {
	var haveMajor, haveMinor int
	_, err := fmt.Sscanf(string(v), "%d.%d", &haveMajor, &haveMinor)
	return err == nil && (haveMajor > major || haveMajor == major && haveMinor >= minor)
}

var banner = regexp.MustCompile(`(?m)^(OpenTofu|Terraform) v(\d+\.\d+\S*)`)

// identify asks the executable what it is, once for each build of it.
func identify(path string) (Engine, error) {
	memo := memoPath(path)
	if text, err := os.ReadFile(memo); err == nil {
		if e, ok := parseBanner(path, text); ok {
			return e, nil
		}
	}
	cmd := exec.Command(path, "version")
	cmd.Env = append(withoutCLIArgs(os.Environ(), ""), "CHECKPOINT_DISABLE=1")
	text, err := cmd.CombinedOutput()
	e, ok := parseBanner(path, text)
	if !ok {
		said := string(bytes.TrimSpace(text))
		if said == "" && err != nil {
			said = err.Error()
		}
		return Engine{}, fmt.Errorf("%s is not a working OpenTofu or Terraform: asked for its version, it gave %.300q. "+
			"Repair it, or point GUESTFORM_ENGINE at another", path, said)
	}
	if memo != "" {
		// Without the memo, the next command only takes a moment longer.
		_ = durable.Write(memo, []byte(e.String()+"\n"), 0o600)
	}
	return e, nil
}

func parseBanner(path string, text []byte) (Engine, bool) {
	parts := banner.FindSubmatch(text)
	if parts == nil {
		return Engine{}, false
	}
	return Engine{Path: path, Product: Product(parts[1]), Version: Version(parts[2])}, true
}

// memoPath returns the file that remembers this build's version, or "" for a
// script: a version manager's shim stays the same while its answer changes.
func memoPath(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	magic := make([]byte, 2)
	if _, err := io.ReadFull(file, magic); err != nil || string(magic) == "#!" {
		return ""
	}
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	dir, err := environ.CacheDir("engine")
	if err != nil {
		return ""
	}
	key := sha256.Sum256(fmt.Append(nil, path, info.Size(), info.ModTime().UnixNano()))
	return filepath.Join(dir, fmt.Sprintf("version-%x", key[:8]))
}
