package adopt

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/guestform/guestform/internal/project"
)

// redirection mends the references to the units that leave. Each keeps its value,
// since a new one could replace whatever depends on it.
type redirection struct {
	*adoption
	// needed holds the attributes that each unit's stand-in must have.
	needed map[*unit]map[string]bool
	// whole holds the places where a unit is used with no attribute named.
	whole map[*unit][]hcl.Range
	// mentioned are the names of all attributes that the files read of anything.
	mentioned map[string]bool
}

var attributeMention = regexp.MustCompile(`(?:\.|[\[,]\s*")([a-z]\w*)`)

func (a *adoption) redirect(disabled map[*hclsyntax.Block]bool) {
	r := redirection{a, map[*unit]map[string]bool{}, map[*unit][]hcl.Range{}, map[string]bool{}}
	for _, m := range a.tree {
		for _, f := range m.files {
			body, native := f.body.(*hclsyntax.Body)
			if !native {
				r.reportJSON(m, f)
				continue
			}
			for _, b := range body.Blocks {
				if !disabled[b] && b.Type != "moved" && b.Type != "removed" {
					r.body(m, f, b.Body)
				}
			}
		}
	}
	for _, u := range a.leaving {
		r.widen(u)
	}
	r.writeStandIns()
}

// widen gives the stand-in of a unit that is used whole every attribute that the
// files may read of it.
func (r redirection) widen(u *unit) {
	for _, place := range r.whole[u] {
		r.notef("%s uses %s whole, and now sees only the attributes that the files name.", position(place), u.address)
		for _, name := range sortedKeys(r.mentioned) {
			if slices.ContainsFunc(u.objects, func(o *object) bool { return o.isSecret([]string{name}) }) {
				r.notef("%s: if this reads %s of %s, set that by hand. It can hold a secret, so it was not copied.", position(place), name, u.address)
			}
			r.needed[u][name] = true
		}
	}
}

func (r redirection) reportJSON(m *module, f *file) {
	for _, u := range keep(r.leaving, func(u *unit) bool { return u.module == m }) {
		pattern := regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(u.address) + `($|[^\w-])`)
		for i, line := range bytes.Split(f.text, []byte("\n")) {
			if pattern.Match(line) {
				r.leftf(hcl.Range{Filename: f.path, Start: hcl.Pos{Line: i + 1}}, "replace the reference to %s, which adopt cannot do in JSON", u.address)
			}
		}
	}
}

func (r redirection) body(m *module, f *file, body *hclsyntax.Body) {
	for _, name := range sortedKeys(body.Attributes) {
		expr := body.Attributes[name].Expr
		for _, mention := range attributeMention.FindAllStringSubmatch(f.source(expr.Range()), -1) {
			r.mentioned[mention[1]] = true
		}
		switch list, isList := expr.(*hclsyntax.TupleConsExpr); {
		case name == "depends_on" && isList:
			r.dependsOn(m, f, list)
		case name == "replace_triggered_by":
			for _, traversal := range expr.Variables() {
				if u := r.unitOf(m, traversal); u != nil {
					r.leftf(traversal.SourceRange(), "take %s out of replace_triggered_by, or name an attribute of its guestform_machine", u.address)
				}
			}
		default:
			r.expression(m, f, expr)
		}
	}
	for _, b := range body.Blocks {
		r.body(m, f, b.Body)
	}
}

// unitOf returns the leaving unit that a traversal in m starts at, if any.
func (r redirection) unitOf(m *module, traversal hcl.Traversal) *unit {
	if len(traversal) < 2 {
		return nil
	}
	address := strings.Join(project.NamesIn(traversal[:2]), ".")
	if i := slices.IndexFunc(r.leaving, func(u *unit) bool { return u.module == m && u.address == address }); i >= 0 {
		return r.leaving[i]
	}
	return nil
}

// dependsOn names the new machines in place of the old, where they can be seen.
// The rest exists already, so nothing has to wait for it. Comments in the list stay.
func (r redirection) dependsOn(m *module, f *file, list *hclsyntax.TupleConsExpr) {
	var named []string
	for _, expr := range list.Exprs {
		u := r.unitOf(m, firstTraversal(expr))
		if u == nil {
			continue
		}
		before := len(named)
		for _, o := range u.objects {
			if m == r.tree.root() && o.guest.inRoot() && !slices.Contains(named, o.guest.address) {
				named = append(named, o.guest.address)
			}
		}
		if len(named) > before {
			r.rewrite(f, expr.Range(), strings.Join(named[before:], ", "))
			continue
		}
		f.removeElement(expr.Range(), list.Range())
		r.result.Rewritten = append(r.result.Rewritten, Remark{position(expr.Range()), f.source(expr.Range()) + " is out of depends_on"})
	}
}

func (r redirection) expression(m *module, f *file, expr hclsyntax.Expression) {
	// after holds what follows x[i] or x[*], which the parser keeps apart from x.
	after := map[hclsyntax.Expression]hcl.Traversal{}
	_ = hclsyntax.VisitAll(expr, func(node hclsyntax.Node) hcl.Diagnostics {
		switch e := node.(type) {
		case *hclsyntax.RelativeTraversalExpr:
			if index, is := e.Source.(*hclsyntax.IndexExpr); is {
				after[index.Collection] = e.Traversal
			}
		case *hclsyntax.SplatExpr:
			if each, is := e.Each.(*hclsyntax.RelativeTraversalExpr); is {
				if _, direct := each.Source.(*hclsyntax.AnonSymbolExpr); direct {
					after[e.Source] = each.Traversal
				}
			}
		case *hclsyntax.ScopeTraversalExpr:
			if u := r.unitOf(m, e.Traversal); u != nil {
				r.reference(f, u, e, after[e])
			}
		}
		return nil
	})
}

// reference points e at a native attribute if one has the same value, and
// otherwise at the unit's stand-in.
func (r redirection) reference(f *file, u *unit, e *hclsyntax.ScopeTraversalExpr, after hcl.Traversal) {
	if u.isCall() {
		r.leftf(e.Range(), "replace %s: the state does not hold a module's outputs", f.source(e.Range()))
		return
	}
	objects, steps := u.objects, e.Traversal[2:]
	if len(steps) > 0 {
		if index, keyed := steps[0].(hcl.TraverseIndex); keyed && len(objects[0].Key) > 0 {
			objects, steps = keep(objects, func(o *object) bool { return asText(o.key) == asText(index.Key) }), steps[1:]
		}
	}
	path := pathOf(steps)
	if u.module == r.tree.root() && len(objects) == 1 && len(path) > 0 {
		if twin := objects[0].twin(path); twin != "" {
			r.rewrite(f, e.Range(), twin)
			return
		}
	} else if len(path) == 0 {
		path = pathOf(after)
	}
	if slices.ContainsFunc(objects, func(o *object) bool { return o.isSecret(path) }) {
		r.leftf(e.Range(), "replace %s.%s: it can hold a secret, so its value was not copied from the state", u.address, strings.Join(path, "."))
		return
	}
	if r.needed[u] == nil {
		r.needed[u] = map[string]bool{}
	}
	if len(path) > 0 {
		r.needed[u][path[0]] = true
	} else {
		r.whole[u] = append(r.whole[u], e.Range())
	}
	r.rewrite(f, e.Traversal[:2].SourceRange(), r.standInsOf(u.module)+"."+standInName(u.address))
}

func pathOf(steps hcl.Traversal) (path []string) {
	for _, step := range steps {
		switch step := step.(type) {
		case hcl.TraverseAttr:
			path = append(path, step.Name)
		case hcl.TraverseIndex:
			path = append(path, asText(step.Key))
		}
	}
	return path
}

func (r redirection) rewrite(f *file, place hcl.Range, text string) {
	f.replace(place, text)
	r.result.Rewritten = append(r.result.Rewritten, Remark{position(place), strings.Join(strings.Fields(f.source(place)), " ") + " is now " + text})
}
