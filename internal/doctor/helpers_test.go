package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// tree is the files of a project. In them, ⟦trap¦mended⟧ gives both spellings of
// a place, and ⟪severity code⟫ marks a line where the first has a finding.
type tree map[string]string

var (
	twinMark    = regexp.MustCompile(`(?s)⟦(.*?)¦(.*?)⟧`)
	findingMark = regexp.MustCompile(`⟪(.*?)⟫`)
)

// version returns the files with the traps, or mended, and the findings that are due.
func (files tree) version(mended bool) (plain tree, want []string) {
	plain = tree{}
	for name, text := range files {
		text = twinMark.ReplaceAllString(text, map[bool]string{false: "$1", true: "$2"}[mended])
		for i, line := range strings.Split(text, "\n") {
			for _, mark := range findingMark.FindAllStringSubmatch(line, -1) {
				if !mended {
					want = append(want, fmt.Sprintf("%s:%d %s", name, i+1, mark[1]))
				}
			}
		}
		plain[name] = findingMark.ReplaceAllString(text, "")
	}
	return plain, want
}

func (files tree) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func examineFiles(t *testing.T, dir string) Report {
	t.Helper()
	report, err := Examine(t.Context(), Options{Dir: dir, Offline: true})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// expect compares findings with entries such as "main.tf:3 error syntax".
func expect(t *testing.T, what string, report Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if got = append(got, fmt.Sprintf("%s:%d %s %s", f.File, f.Line, f.Severity, f.Code)); f.Message == "" || f.Fix == "" {
			t.Errorf("%s: incomplete: %+v", what, f)
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("%s:\n got %q\nwant %q\n%v", what, got, slices.Sorted(slices.Values(want)), report.Findings)
	}
}

func says(t *testing.T, report Report, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(report.Findings), phrase) {
			t.Errorf("no finding says %q: %v", phrase, report.Findings)
		}
	}
}

func requires(name, source, version string) string {
	return fmt.Sprintf("terraform {\n  required_providers {\n    %s = { source = %q, version = %q }\n  }\n}\n", name, source, version)
}

var (
	usesNative    = requires("guestform", "guestform/guestform", "")
	usesBPG       = requires("proxmox", "bpg/proxmox", "~> 0.86")
	usesTelmate   = requires("proxmox", "telmate/proxmox", "2.9.14")
	usesLibvirt08 = requires("libvirt", "dmacvicar/libvirt", "~> 0.8.0")
	usesLibvirt09 = requires("libvirt", "dmacvicar/libvirt", "~> 0.9.1")
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"
