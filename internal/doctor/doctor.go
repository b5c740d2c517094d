// Package doctor finds what is wrong with a project's files and with the
// hypervisors that they name. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/wording"
)

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	// Error is what stops an apply, or leaves a guest that cannot be used.
	Error Severity = "error"
	// Warning is what works on some images or hosts only, or does not do what it says.
	Warning Severity = "warning"
	// Info is worth knowing, and may need no change.
	Info Severity = "info"
)

// Finding is one thing that is wrong. File is relative to the project. It is
// empty, and Line is 0, for a host that no file names.
type Finding struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	File     string   `json:"file"`
	Line     int      `json:"line"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
}

// Options say what to examine.
type Options struct {
	Dir    string
	Inputs []project.Input
	// Offline leaves out the engine and the hypervisors.
	Offline bool
	// Origin is where a relative GUESTFORM_ENGINE starts.
	Origin string
}

// Report is the outcome of an examination.
type Report struct {
	// Findings is in the order of the files, and never nil.
	Findings []Finding `json:"findings"`
	// Checked names what was looked at, for people.
	Checked []string `json:"-"`
}

// Count returns how many findings have this severity.
func (r Report) Count(severity Severity) (n int) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// exam is one run of the checks.
type exam struct {
	*project.Config
	report Report
	seen   map[Finding]bool
	// volumes holds the project's libvirt volumes by name.
	volumes      map[string]*project.Resource
	vocabularies map[project.Dialect]vocabulary
	// explained holds the arguments that are reported as slips, or as of another line.
	explained map[project.Position]bool
	// root leads the paths of this computer's settings, such as /etc/group.
	root string
}

func newExam(config *project.Config) *exam {
	e := &exam{Config: config, report: Report{Findings: []Finding{}}, seen: map[Finding]bool{}, volumes: map[string]*project.Resource{}, root: "/"}
	e.vocabularies, e.explained = map[project.Dialect]vocabulary{}, map[project.Position]bool{}
	for _, volume := range e.Managed("libvirt_volume") {
		e.volumes[volume.Get("name").String()] = volume
	}
	return e
}

// Examine checks a project. It fails only if it cannot start, or ctx ends.
func Examine(ctx context.Context, opts Options) (Report, error) {
	config, err := project.Evaluate(opts.Dir, opts.Inputs...)
	if err != nil {
		return Report{}, err
	}
	e := newExam(config)
	e.checkFiles(ctx)
	if !opts.Offline {
		e.checkEngine(opts.Origin)
		e.checkHosts(ctx)
	}
	slices.SortStableFunc(e.report.Findings, func(a, b Finding) int { return cmp.Or(strings.Compare(a.File, b.File), a.Line-b.Line) })
	return e.report, ctx.Err()
}

func (e *exam) checkFiles(ctx context.Context) {
	e.checked("%s", wording.Count(len(e.Files()), "file"))
	for _, p := range e.Problems {
		e.add(Error, Code(p.Kind), p.At, p.Message, p.Fix)
	}
	e.checkNative(ctx)
	for _, r := range e.Resources {
		if r.Data {
			e.checkAddressSource(r)
			continue
		}
		e.checkArguments(r)
		switch r.Provider.Dialect {
		case project.BPG:
			e.checkBPG(r)
		case project.Telmate2, project.Telmate3:
			e.checkTelmate(r)
		case project.Libvirt08, project.Libvirt09:
			e.checkLibvirtResource(r)
		case "":
			e.checkSource(r)
		}
	}
	e.checkSupport()
	e.checkSecrets(ctx)
}

// add records a finding once, however many instances have it.
func (e *exam) add(severity Severity, code Code, at project.Position, message, fix string) {
	f := Finding{severity, code, at.File, at.Line, message, fix}
	if !e.seen[f] {
		e.seen[f], e.report.Findings = true, append(e.report.Findings, f)
	}
}

func (e *exam) checked(format string, a ...any) {
	if text := fmt.Sprintf(format, a...); !slices.Contains(e.report.Checked, text) {
		e.report.Checked = append(e.report.Checked, text)
	}
}

// checkSource explains a guest's resource whose provider has no source, which
// the engine would look for in its default namespace.
func (e *exam) checkSource(r *project.Resource) {
	name, _ := strings.CutPrefix(r.Provider.Source, "hashicorp/")
	source := map[string]string{"guestform": project.NativeSource, "libvirt": "dmacvicar/libvirt", "proxmox": "bpg/proxmox"}[name]
	if slices.Contains([]string{"proxmox_vm_qemu", "proxmox_lxc", "proxmox_pool", "proxmox_cloud_init_disk"}, r.Type) && source != "" {
		source = "Telmate/proxmox"
	}
	// A file that could not be read may hold the entry.
	if source != "" && !slices.ContainsFunc(e.Problems, func(p project.Problem) bool { return p.Kind == project.Syntax }) {
		e.add(Error, ProviderSource, r.At, fmt.Sprintf("The module of %s does not say where the provider %q comes from, and there is no %s.", r.Block(), name, r.Provider.Source),
			fmt.Sprintf("Add to that module: terraform { required_providers { %s = { source = %q } } }, with a line for each block.", name, source))
	}
}
