package sim

import (
	"maps"
	"os"
	"path/filepath"
)

// readSnippets makes the snippets among volumes those of the storage's real folder, if it has one.
func (s *storage) readSnippets(volumes map[string]*volume) {
	if s.Path == "" {
		return
	}
	maps.DeleteFunc(volumes, func(_ string, v *volume) bool { return v.content == "snippets" })
	folder := filepath.Join(s.Path, "snippets")
	// Proxmox makes the folder when it activates the storage. Without one there are none.
	_ = os.Mkdir(folder, 0o755)
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if info, failure := entry.Info(); err == nil && failure == nil {
			name := "snippets/" + entry.Name()
			volumes[name] = &volume{store: s, name: name, content: "snippets", format: "snippet", size: int64(len(data)), data: blobOf(data), made: info.ModTime()}
		}
	}
}

// removeSnippet deletes v from its storage's real folder, if it is there.
func (v *volume) removeSnippet() {
	if v.store.Path != "" && v.content == "snippets" {
		_ = os.Remove(filepath.Join(v.store.Path, v.name)) // the next list shows a failure
	}
}
