package dialects

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// Sources returns those of the providers that have a dialect, in lower case.
func Sources() (sources []string) {
	for d := range declarations() {
		source, _, _ := strings.Cut(strings.ToLower(string(d)), " ")
		sources = append(sources, source)
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// Choice is how one provider of a project would be served.
type Choice struct {
	*dialect.Provider
	Use project.Use
	// Gaps are what keeps it from being served as it is.
	Gaps []Gap
}

// Gap is something that a project uses, and its dialect lacks.
type Gap struct {
	// At is zero for one in the state.
	At           project.Position
	Message, Fix string
	// Argument marks one that the provider refuses itself, once it has the value.
	// Of those, Doubtful marks one whose value the files do not show, and Undeclared one that may be a slip.
	Argument, Doubtful, Undeclared bool
}

func (g Gap) Error() string {
	if g.At.File == "" {
		return g.Message + " " + g.Fix
	}
	return fmt.Sprintf("%s: %s %s", g.At, g.Message, g.Fix)
}

// Choose picks the dialect of a provider by the lock file, the constraints, the syntax
// and the state, in that order. source is one of Sources.
func Choose(config *project.Config, source string, state []engine.Instance) *Choice {
	use := config.Use(source)
	state = slices.DeleteFunc(slices.Clone(state), func(i engine.Instance) bool { return engine.ParseProvider(i.Provider).Source != source })
	if use.Guessed && use.Dialect == project.Telmate2 && slices.ContainsFunc(state, writtenByTelmate3) {
		use.Dialect = project.Telmate3
	}
	c := &Choice{Provider: Of(use.Dialect), Use: use}
	if !c.checkVersion() {
		return c
	}
	for _, b := range use.Blocks {
		if what := c.lacks(b.Type, b.Data); what != "" {
			c.add(Gap{At: b.At, Message: fmt.Sprintf("guestform serves %s, and does not support %s.", c.Source, what), Fix: dialect.UpstreamFix})
		}
	}
	for _, i := range state {
		if c.Resource(i.Type) == nil && !slices.ContainsFunc(use.Blocks, func(b project.Block) bool { return b.Type == i.Type && !b.Data }) {
			c.add(Gap{
				Message: fmt.Sprintf("guestform serves %s, and does not support the resource type %s, which the state has.", c.Source, i.Type),
				Fix:     "Add -upstream to use the real provider, or let go of such resources with `guestform state rm`.",
			})
		}
	}
	for _, p := range config.Providers {
		if p.Source == source {
			c.addRefusals(c.RefusalsIn(p.Value), "the provider block")
		}
	}
	for _, r := range config.Resources {
		if declared := c.declared(r.Type, r.Data); declared != nil && r.Provider.Source == source {
			c.addRefusals(declared.RefusalsIn(r.Value), r.Type)
		}
	}
	return c
}

func writtenByTelmate3(i engine.Instance) bool {
	v := dialect.FromJSON(i.Attributes)
	return i.Type == "proxmox_cloud_init_disk" || v.Has("current_node") || v.Has("disks") || v.Has("skip_ipv4")
}

func (c *Choice) add(g Gap) {
	if !slices.Contains(c.Gaps, g) {
		c.Gaps = append(c.Gaps, g)
	}
}

func (c *Choice) declared(name string, data bool) *dialect.Resource {
	if data {
		return c.DataSource(name)
	}
	return c.Resource(name)
}

func (c *Choice) lacks(name string, data bool) string {
	if c.declared(name, data) != nil {
		return ""
	}
	return map[bool]string{false: "the resource type ", true: "the data source "}[data] + name
}

func (c *Choice) addRefusals(refusals []dialect.Refusal, typeName string) {
	for _, r := range refusals {
		g := Gap{At: r.At, Message: r.Message(c.Source, typeName), Fix: dialect.UpstreamFix, Argument: true, Doubtful: r.Unknown, Undeclared: r.Undeclared}
		if r.Undeclared {
			g.Fix = "Correct or remove it; or, if a later release has it, add -upstream to use the real provider."
		}
		c.add(g)
	}
}

var versionLiteral = regexp.MustCompile(`\d+(\.\d+){0,2}`)

// checkVersion reports whether the project admits a release that is served, and takes
// the declaration of the newest such.
func (c *Choice) checkVersion() bool {
	oldest, before := version.Must(version.NewVersion(c.Oldest)).Core(), version.Must(version.NewVersion(c.Before)).Core()
	// If constraints admit a release of the range, they admit its first, or one at or just past a bound of theirs.
	candidates := []*version.Version{oldest}
	for _, text := range versionLiteral.FindAllString(strings.Join(c.Use.Constraints, " "), -1) {
		if v, err := version.NewVersion(text); err == nil {
			parts := v.Segments64()
			next, _ := version.NewVersion(fmt.Sprintf("%d.%d.%d", parts[0], parts[1], parts[2]+1))
			candidates = append(candidates, v, cmp.Or(next, v))
		}
	}
	for _, release := range c.Releases {
		candidates = append(candidates, version.Must(version.NewVersion(release)))
	}
	if exact, err := version.NewVersion(c.Use.Version); err == nil {
		candidates = []*version.Version{exact}
	}
	candidates = slices.DeleteFunc(candidates, func(v *version.Version) bool {
		return c.Use.Version == "" && !c.Use.Admits(v) || v.Core().LessThan(oldest) || !v.Core().LessThan(before)
	})
	if len(candidates) > 0 {
		if c.At != nil {
			c.Provider = c.At(slices.MaxFunc(candidates, (*version.Version).Compare).Original())
		}
		return true
	}
	c.add(Gap{
		At: c.Use.At,
		Message: fmt.Sprintf("guestform serves %s from %s up to, but not including, %s, and this project uses %s.",
			c.Source, c.Oldest, c.Before, cmp.Or(c.Use.Version, strings.Join(c.Use.Constraints, ", "))),
		Fix: "Change its version in required_providers to one of those, or add -upstream to use the real provider.",
	})
	return false
}
