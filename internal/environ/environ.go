// Package environ reads the environment variables that several parts of guestform obey.
package environ

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The variables' names.
const (
	CacheDirName = "GUESTFORM_CACHE_DIR"
	OfflineName  = "GUESTFORM_OFFLINE"
)

// Offline reports whether downloads are forbidden.
func Offline() bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(strings.TrimSpace(os.Getenv(OfflineName))))
}

// CacheDir returns the absolute path of one folder of the cache, which may not exist yet.
func CacheDir(name string) (string, error) {
	root := os.Getenv(CacheDirName)
	if root == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("there is no directory for the cache: %w; set %s", err, CacheDirName)
		}
		root = filepath.Join(base, "guestform")
	}
	return filepath.Abs(filepath.Join(root, name))
}
