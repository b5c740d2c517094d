package owner

import (
	"errors"
	"os"
	"testing"
)

func TestAboutSeesEveryChangeAndReadsNoOtherFinishedEntryTwice(t *testing.T) {
	p, err := OpenProject(t.TempDir())
	// Another process writes the journal.
	writer := Project{Dir: p.Dir, Workspace: p.Workspace}
	other, err1 := writer.Note(Machine, "other", "url", "100")
	claiming, err2 := writer.Note(Machine, "vm", "url", "101")
	expect := func(names string, written ...error) {
		t.Helper()
		entries, err := p.EntriesAbout("102.traits.token")
		var got string
		for _, e := range entries {
			got += e.Name
		}
		if err := errors.Join(append(written, err)...); err != nil || got != names {
			t.Fatalf("got %q (%v), want %q", got, err, names)
		}
	}
	expect("", err, err1, err2, writer.Finish(other))
	claiming.ID = "102"
	expect("vm", writer.Finish(claiming), os.WriteFile(p.entryPath(other.Token), []byte("not read"), 0o600))
	claiming.Name = "renamed"
	expect("renamed", writer.Finish(claiming))
	expect("", writer.Forget(claiming.Token))
}
