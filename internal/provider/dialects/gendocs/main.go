// Gendocs writes docs/dialect-support.md from the dialects' declarations. Run it from
// the repository's root, as `make docs` does.
package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/dialects"
)

const preface = `# What the dialects support

` + "`make docs`" + ` writes this page from the declarations that guestform serves. A type that is not here is refused, and so is
an argument that is listed as unsupported, unless it is set to its default. ` + "`guestform doctor -offline`" + ` checks a project
against the same declarations. [The guide](dialects.md) says how to run one. N stands for a number.
`

func main() {
	if err := os.WriteFile("docs/dialect-support.md", []byte(page()), 0o644); err != nil {
		log.Fatal(err)
	}
}

func page() string {
	var b strings.Builder
	b.WriteString(preface)
	for _, p := range dialects.All() {
		fmt.Fprintf(&b, "\n## %s\n\nReleases from %s up to, but not including, %s.\n", p.Dialect, p.Oldest, p.Before)
		describe(&b, "The provider block", p.Fields)
		for _, r := range p.Resources {
			describe(&b, strings.Join(quoted(r.Names), ", "), r.Fields)
		}
		for _, r := range p.DataSources {
			describe(&b, "Data source "+strings.Join(quoted(r.Names), ", "), r.Fields)
		}
	}
	return b.String()
}

func quoted(names []string) (all []string) {
	for _, name := range names {
		all = append(all, "`"+name+"`")
	}
	return all
}

// section is what there is to say of one type.
type section struct{ blocks, remarks, variables []string }

func describe(b *strings.Builder, title string, fields dialect.Fields) {
	var s section
	s.add("", fields)
	fmt.Fprintf(b, "\n### %s\n", title)
	derived := slices.ContainsFunc(fields.Names(), func(name string) bool { return fields[name].Facts().Derived })
	if derived {
		b.WriteString("\nThe arguments that mirror libvirt's XML are supported, and are listed only where there is a remark.\n")
	}
	for _, table := range []struct {
		head string
		rows []string
	}{{"| Block | Supported arguments |", s.blocks}, {"| Argument | Remark |", s.remarks}, {"| Argument | Environment variables |", s.variables}} {
		if len(table.rows) > 0 {
			fmt.Fprintf(b, "\n%s\n|---|---|\n%s\n", table.head, strings.Join(table.rows, "\n"))
		}
	}
	if len(s.blocks) == 0 && !derived {
		b.WriteString("\nIt has no arguments.\n")
	}
}

func addRow(rows *[]string, left, right string) {
	if row := fmt.Sprintf("| %s | %s |", left, strings.ReplaceAll(right, "|", `\|`)); !slices.Contains(*rows, row) {
		*rows = append(*rows, row)
	}
}

var number = regexp.MustCompile(`\d+$`)

// label returns name, or its series if fields have one that starts at 0.
func label(fields dialect.Fields, name string) string {
	if _, series := fields[number.ReplaceAllString(name, "0")]; series {
		return number.ReplaceAllString(name, "N")
	}
	return name
}

func (s *section) add(prefix string, fields dialect.Fields) {
	var supported []string
	for _, name := range fields.Names() {
		f, short := fields[name].Facts(), label(fields, name)
		if !f.Argument {
			continue
		}
		remark := f.Note
		switch {
		case f.Unsupported:
			remark = "**Unsupported.** " + remark
		case len(f.UnsupportedValues) > 0:
			remark = "**Unsupported** with the value " + strings.Join(quoted(f.UnsupportedValues), " or ") + ". " + remark
		}
		if remark != "" {
			addRow(&s.remarks, "`"+prefix+short+"`", strings.TrimSpace(remark))
		}
		if len(f.Env) > 0 && !f.Unsupported {
			addRow(&s.variables, "`"+prefix+short+"`", strings.Join(quoted(f.Env), ", "))
		}
		if !f.Unsupported && !f.Derived && f.Fields == nil && !slices.Contains(supported, short) {
			supported = append(supported, short)
		}
	}
	if where := "`" + strings.TrimSuffix(prefix, ".") + "`"; len(supported) > 0 {
		addRow(&s.blocks, strings.Replace(where, "``", "Top level", 1), strings.Join(quoted(supported), ", "))
	}
	for _, name := range fields.Names() {
		if f := fields[name].Facts(); f.Argument && !f.Unsupported && f.Fields != nil {
			s.add(prefix+label(fields, name)+".", f.Fields)
		}
	}
}
