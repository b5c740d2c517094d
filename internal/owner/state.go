package owner

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// credential matches the settings of a backend that change while its state stays.
var credential = regexp.MustCompile(`password|token|secret|access_key|private_key|username|credentials|certificate`)

// StateKey tells the state that the engine uses now, given its -state, from the
// others that one folder and workspace can be used with.
func (p Project) StateKey(stateFile string) string {
	var settings struct {
		Backend struct {
			Type string
			// The hash beside it leaves out what -backend-config gave.
			Config map[string]json.RawMessage
		}
	}
	// Without a backend block there is no such file.
	data, _ := os.ReadFile(filepath.Join(dataDir(p.Dir), "terraform.tfstate"))
	_ = json.Unmarshal(data, &settings)
	backend, config := cmp.Or(settings.Backend.Type, "local"), settings.Backend.Config
	if backend == "local" {
		return backend + " " + p.localState(stateFile, config)
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(config)) {
		if value, _ := json.Marshal(config[name]); string(value) != "null" && !credential.MatchString(name) {
			fmt.Fprintf(hash, "%s=%s\n", name, value)
		}
	}
	// These backends can be told by the environment alone where the state is.
	for _, name := range map[string][]string{"pg": {"PG_CONN_STR", "PG_SCHEMA_NAME", "PG_TABLE_NAME", "PGHOST", "PGDATABASE"}, "http": {"TF_HTTP_ADDRESS"}}[backend] {
		fmt.Fprintf(hash, "%s=%s\n", name, os.Getenv(name))
	}
	return fmt.Sprintf("%s %.12x", backend, hash.Sum(nil))
}

// DefaultState returns the path of the workspace's state, if init has set up no backend.
func (p Project) DefaultState() (string, bool) {
	_, err := os.Stat(filepath.Join(dataDir(p.Dir), "terraform.tfstate"))
	return filepath.Join(p.Dir, p.localState("", nil)), errors.Is(err, fs.ErrNotExist)
}

// localState returns the path of the local backend's state, in one spelling.
func (p Project) localState(stateFile string, config map[string]json.RawMessage) string {
	setting := func(name, fallback string) (value string) {
		_ = json.Unmarshal(config[name], &value) // it may be unset
		return cmp.Or(value, fallback)
	}
	const name = "terraform.tfstate"
	path := setting("path", name)
	if p.Workspace != "default" {
		path = filepath.Join(setting("workspace_dir", name+".d"), p.Workspace, name)
	}
	path = cmp.Or(stateFile, path)
	if relative, err := filepath.Rel(p.Dir, path); err == nil {
		path = relative
	}
	return filepath.ToSlash(filepath.Clean(path))
}
