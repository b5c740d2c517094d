//go:build unix

package home

import "testing"

func TestOnlyALeadingTildeIsTheHomeFolder(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for path, want := range map[string]string{
		"~": "/home/me", "~/": "/home/me", "~/.ssh/key": "/home/me/.ssh/key",
		"": "", "~you/key": "~you/key", `~\key`: `~\key`, "a/~/b": "a/~/b", "./a/../b": "./a/../b",
	} {
		if got, err := Resolve(path); got != want || err != nil {
			t.Errorf("%q: got %q (%v), want %q", path, got, err, want)
		}
	}
	t.Setenv("HOME", "")
	if _, err := Resolve("~/key"); err == nil || Expand("~/key") != "~/key" {
		t.Errorf("with no home folder: got %q (%v)", Expand("~/key"), err)
	}
}
