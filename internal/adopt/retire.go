package adopt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/guestform/guestform/internal/engine"
)

// removedSuffix ends the name of the files that hold only removed blocks.
const removedSuffix = "_removed"

func (a *adoption) tofu() bool { return a.Engine.Product == engine.OpenTofu }

func (a *adoption) checkEngine() error {
	if !a.Engine.Version.AtLeast(1, 7) {
		return fmt.Errorf("-from-state writes removed blocks, and %s has none: upgrade it to 1.7 or later", a.Engine)
	}
	return nil
}

// retire takes the leaving units out of the files, in such a way that the engine
// forgets them and destroys nothing.
func (a *adoption) retire() {
	disabled := map[*hclsyntax.Block]bool{}
	disable := func(b block, what string) {
		if b.syntax == nil {
			a.leftf(b.DefRange, "delete %s, which adopt cannot do in JSON", what)
		} else if !disabled[b.syntax] {
			disabled[b.syntax] = true
			b.commentOut("Disabled by guestform adopt: see " + a.stem + ".tf.")
		}
	}
	for _, u := range a.leaving {
		for _, b := range u.module.declarations(u.address) {
			disable(b, u.address)
			if len(b.blocks("provisioner", 1)) > 0 {
				a.notef("The provisioners of %s (%s) are not carried over.", u, position(b.DefRange))
			}
		}
		// The engine refuses these once their target is gone.
		for _, m := range a.tree {
			for _, b := range append(m.blocks("import", 0), m.blocks("moved", 0)...) {
				if m == u.module && covers(u.address, b.target("to")) || m == a.tree.root() && covers(u.String(), b.target("to")) {
					disable(b, "this "+b.Type+" block")
				}
			}
		}
	}
	a.redirect(disabled)
	for _, m := range a.tree {
		a.writeRemoved(m)
	}
	if len(a.result.Forgotten) > 0 {
		a.adviseOnProviders(disabled)
	}
}

// writeRemoved puts the removed blocks beside the blocks that they stand for, so
// that no other caller of a module can see the one change without the other.
func (a *adoption) writeRemoved(m *module) {
	var explicit, bare []string
	for _, u := range a.leaving {
		written := func(b block) bool { return covers(b.target("from"), u.address) }
		if u.module != m || slices.ContainsFunc(m.blocks("removed", 0), written) {
			continue
		}
		from := "from = " + u.address
		explicit = append(explicit, arguments{from, "", arguments{"destroy = false"}.block("lifecycle")}.block("removed"))
		bare = append(bare, arguments{from}.block("removed"))
		a.result.Forgotten = append(a.result.Forgotten, u.String())
	}
	// OpenTofu before 1.10 refuses the lifecycle block, and without it Terraform destroys.
	switch v := a.Engine.Version; {
	case len(bare) == 0:
	case !a.tofu() || v.AtLeast(1, 10):
		a.add(m, a.stem+".tf", explicit...)
	case v.AtLeast(1, 8):
		// OpenTofu reads the second file in place of the first.
		a.add(m, a.stem+removedSuffix+".tf", explicit...)
		a.add(m, a.stem+removedSuffix+".tofu", bare...)
	default:
		warning := "These removed blocks are for " + a.Engine.String() + ". Terraform would DESTROY their resources: apply them with OpenTofu only."
		a.add(m, a.stem+".tf", append([]string{"# " + warning}, bare...)...)
		a.notef("%s", warning)
	}
}

// adviseOnProviders says for how long the old providers are needed.
func (a *adoption) adviseOnProviders(disabled map[*hclsyntax.Block]bool) {
	prefixes := map[string]string{}
	for _, u := range a.leaving {
		for _, o := range u.objects {
			prefixes[engine.ParseProvider(o.Provider).Source], _, _ = strings.Cut(o.Type, "_")
		}
	}
	for _, source := range sortedKeys(prefixes) {
		var users []string
		for _, m := range a.tree {
			for _, b := range append(m.blocks("resource", 2), m.blocks("data", 2)...) {
				if strings.HasPrefix(b.Labels[0], prefixes[source]+"_") && !disabled[b.syntax] {
					users = append(users, fmt.Sprintf("%s (%s)", strings.Join(b.Labels, "."), position(b.DefRange)))
				}
			}
		}
		after := "After the apply, you can delete its provider block and its required_providers entry."
		if len(users) > 0 {
			after = "These go on using it: " + strings.Join(users, ", ") + "."
		}
		a.notef("%s needs the provider %s, served by guestform or installed, and able to log in, to forget its resources. %s", a.Engine.Product, source, after)
	}
}
