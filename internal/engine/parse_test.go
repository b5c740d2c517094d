package engine

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestParseArgs(t *testing.T) {
	t.Setenv("TF_CLI_ARGS", "-no-color")
	t.Setenv("TF_CLI_ARGS_apply", ` -var 'a=x y'  -var=b="it's"\ ok -var ""`)
	flags, rest, err := ParseArgs("apply", []string{"--target", "m.a", "-var", "-c=1", "-lock=false", "plan", "--", "-x"})
	want := []string{"-var=a=x y", "-var=b=it's ok", "-var=", "-no-color", "-target=m.a", "-var=-c=1", "-lock=false"}
	if err != nil || !slices.Equal(flags.Args(), want) || !slices.Equal(rest, []string{"plan", "-x"}) {
		t.Errorf("got %q and %q, %v", flags.Args(), rest, err)
	}
	if _, _, err := ParseArgs("apply", []string{"-var"}); err == nil {
		t.Error("-var passed without a value")
	}
	t.Setenv("TF_CLI_ARGS", `-var 'a`)
	if _, _, err := ParseArgs("plan", nil); err == nil {
		t.Error("an open quotation passed")
	}
}

func FuzzSplitWords(f *testing.F) {
	f.Add(`a 'b c' "d\"" \ e`)
	f.Fuzz(func(t *testing.T, text string) {
		words, err := splitWords(text)
		if err != nil {
			return
		}
		var quoted string
		for _, word := range words {
			quoted += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		if again, err := splitWords(quoted); err != nil || !slices.Equal(again, words) {
			t.Errorf("%q gives %q, but requoted %q, %v", text, words, again, err)
		}
	})
}

func TestParseState(t *testing.T) {
	got, err := ParseState([]byte(`{"version": 4, "resources": [
		{"mode": "data", "type": "t", "name": "d", "instances": [{}]},
		{"mode": "managed", "type": "t", "name": "a", "instances": [{"status": "tainted"}, {"deposed": "0a"}]},
		{"mode": "managed", "module": "module.m[1]", "type": "t", "name": "b", "instances": [{"index_key": 0}, {"index_key": "\u003c\"${"}]}]}`))
	want := []Instance{
		{Address: "t.a", Type: "t"}, {Address: "t.a", Type: "t", Deposed: true},
		{Address: "module.m[1].t.b[0]", Type: "t"}, {Address: `module.m[1].t.b["<\"$${"]`, Type: "t"},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
	for _, bad := range []string{"{", `{"version": 5}`, `{"encryption_version": "v0"}`} {
		if _, err := ParseState([]byte(bad)); err == nil {
			t.Errorf("%s passed", bad)
		}
	}
}

func TestReattachKeepsTheUsersEntries(t *testing.T) {
	s := Server{entries: map[string]reattachEntry{"h/a/debugged": {Pid: 1}, "h/a/short": {Pid: 1}, "h/a/nested": {Pid: 1}}}
	value, err := s.reattach(`{"h/a/debugged": {"Pid": 2}, "a/short": {"Pid": 2}, "h/b/theirs": {"Pid": 2},
		"h/a/nested": {"Pid": 3, "Guestform": true}, "h/a/stale": {"Pid": 3, "Guestform": true}}`)
	if err != nil {
		t.Fatal(err)
	}
	var got map[string]struct{ Pid int }
	_ = json.Unmarshal([]byte(value), &got)
	if diff := cmp.Diff(map[string]struct{ Pid int }{"h/a/debugged": {2}, "a/short": {2}, "h/b/theirs": {2}, "h/a/nested": {1}}, got); diff != "" {
		t.Error(diff)
	}
	for _, bad := range []string{"{", "null"} {
		if _, err := s.reattach(bad); err == nil {
			t.Errorf("%s passed", bad)
		}
	}
}

func TestInstallNumbersBuilds(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		version, binary string
		want            Installation
	}{
		{"dev", "a", Installation{Version: "0.0.1"}},
		{"dev", "a", Installation{Version: "0.0.1"}},
		{"v0.2.1-0.20260101000000-abc+dirty", "b", Installation{Version: "0.0.2", Others: []string{"0.0.1"}}},
		{"v0.3.0", "c", Installation{Version: "0.3.0", Others: []string{"0.0.1", "0.0.2"}}},
		{"v0.3.0", "d", Installation{Version: "0.3.0", Others: []string{"0.0.1", "0.0.2"}, Replaced: true}},
		{"dev", "e", Installation{Version: "0.0.3", Others: []string{"0.0.1", "0.0.2", "0.3.0"}, Outranked: true}},
	} {
		got, err := Install(dir, Provider{Source: "a/b"}, step.version, []byte(step.binary))
		if diff := cmp.Diff(step.want, got, cmpopts.EquateEmpty()); diff != "" || err != nil {
			t.Errorf("%s of %s: %v\n%s", step.binary, step.version, err, diff)
		}
	}
}
