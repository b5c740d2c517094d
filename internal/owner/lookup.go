package owner

import "slices"

// About returns the entries, of every workspace, whose ID has the Key of id. Only the first
// call reads the whole journal: a finished entry keeps its ID, so later ones know which to skip.
func (p Project) About(id string) ([]Entry, error) {
	entries, err := p.read(func(file string) bool {
		key, known := p.keyOf(file)
		return !known || key == Key(id)
	})
	return slices.DeleteFunc(entries, func(e Entry) bool { return Key(e.ID) != Key(id) }), err
}

// EntriesAbout is About, for the selected workspace.
func (p Project) EntriesAbout(id string) ([]Entry, error) {
	entries, err := p.About(id)
	return slices.DeleteFunc(entries, p.isElsewhere), err
}

func (p Project) isElsewhere(e Entry) bool { return e.Workspace != p.Workspace }

func (p Project) keyOf(file string) (string, bool) {
	if p.keys == nil {
		return "", false
	}
	found, _ := p.keys.Load(file)
	key, known := found.(string)
	return key, known
}

func (p Project) noteKey(file string, e Entry) {
	if p.keys != nil && e.Finished {
		p.keys.Store(file, Key(e.ID))
	}
}
