package doctor

import (
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/project"
)

// MisspeltRules finds the keys of firewall rules that the engine drops before the
// provider sees them. A rule that loses its `from` is open to everyone.
func MisspeltRules(config *project.Config) (faults []error) {
	e, keys := newExam(config), []string{"port", "protocol", "from"}
	for _, r := range e.Managed("guestform_machine") {
		for _, rule := range r.Get("firewall").Items() {
			for _, name := range rule.Names() {
				if !slices.Contains(keys, name) {
					e.add(Error, UnknownArgument, rule.Get(name).At, fmt.Sprintf("a firewall rule of %s has %q, which the engine would drop", r.Block(), name), "")
				}
			}
		}
	}
	for _, f := range e.report.Findings {
		faults = append(faults, fmt.Errorf("%s:%d: %s. The rule might then let in more than you meant: write only port, protocol and from", f.File, f.Line, f.Message))
	}
	return faults
}
