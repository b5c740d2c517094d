package project

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// Resource is one instance of a resource or data source. Its Value is its body.
type Resource struct {
	Value
	Type, Name string
	Data       bool
	// Address is as the engine spells it, such as module.app["a"].TYPE.NAME[0].
	Address string
	// Exact is false if a count or for_each on the way to it is unknown. The one
	// instance then stands for all, and has [*] in its Address.
	Exact    bool
	Provider *Provider
}

// Block returns the address of r's block within its module, which its instances share.
func (r *Resource) Block() string {
	if r.Data {
		return "data." + r.Type + "." + r.Name
	}
	return r.Type + "." + r.Name
}

// Ignored is an entry of ignore_changes.
type Ignored struct {
	At Position
	// Steps are its names and keys, with indexes in decimal. They are ["all"] for all.
	Steps []string
}

// IgnoredChanges returns the entries of r's ignore_changes.
func (r *Resource) IgnoredChanges() (entries []Ignored) {
	list := r.Get("lifecycle", "ignore_changes").expr
	if list == nil {
		return nil
	}
	exprs := []hclsyntax.Expression{list}
	if tuple, ok := list.(*hclsyntax.TupleConsExpr); ok {
		exprs = tuple.Exprs
	}
	for _, expr := range exprs {
		if steps := stepNames(expr); steps != nil {
			entries = append(entries, Ignored{positionOf(expr.Range()), steps})
		}
	}
	return entries
}

// stepNames returns the parts of a reference, or nil if expr is not one.
func stepNames(expr hclsyntax.Expression) (names []string) {
	if key, ok := expr.(*hclsyntax.ObjectConsKeyExpr); ok {
		expr = key.Wrapped
	}
	steps, _ := hcl.AbsTraversalForExpr(unquoted(expr))
	for _, step := range steps {
		names = append(names, stepName(step))
	}
	return names
}

func stepName(step hcl.Traverser) (name string) {
	switch s := step.(type) {
	case hcl.TraverseRoot:
		return s.Name
	case hcl.TraverseAttr:
		return s.Name
	case hcl.TraverseIndex:
		name, _ = Value{val: s.Key}.Text()
	}
	return name
}

// instance is one instance of a module. It evaluates on demand, and once.
type instance struct {
	config *Config
	module *module
	scope  *scope
	// The root has given values, and every other a parent and the call in it.
	given  map[string]Value
	parent *instance
	call   Value
	// prefix starts the addresses within it.
	prefix string
	exact  bool

	values    map[string]Value
	resources map[*hclsyntax.Block]expansion[*Resource]
	children  map[*hclsyntax.Block]expansion[*instance]
	providers map[string]expansion[*Provider]
}

func newInstance(c *Config, m *module) *instance {
	in := &instance{
		config: c, module: m, exact: true, values: map[string]Value{}, resources: map[*hclsyntax.Block]expansion[*Resource]{},
		children: map[*hclsyntax.Block]expansion[*instance]{}, providers: map[string]expansion[*Provider]{},
	}
	in.scope = &scope{in: in}
	return in
}

// once remembers a value. One that depends on itself finds itself unknown.
func (in *instance) once(key string, compute func() Value) Value {
	if _, done := in.values[key]; !done {
		in.values[key] = Value{val: cty.DynamicVal}
		in.values[key] = compute()
	}
	return in.values[key]
}

func (in *instance) local(name string) Value {
	return in.once("local."+name, func() Value {
		if attr := in.module.locals[name]; attr != nil {
			return in.scope.attribute(attr)
		}
		return Value{val: cty.DynamicVal}
	})
}

// repetition is how a block is repeated.
type repetition int

const (
	// unknowable is also what a block's own count sees of the block.
	unknowable repetition = iota
	single
	counted
	keyed
)

// expansion is the instances of a block.
type expansion[T any] struct {
	by    repetition
	keys  []string
	items []T
}

// value returns what a reference to the block gives.
func (e expansion[T]) value(of func(T) cty.Value) cty.Value {
	if e.by == unknowable {
		return cty.DynamicVal
	}
	list, byKey := make([]cty.Value, len(e.items)), map[string]cty.Value{}
	for i, item := range e.items {
		list[i] = of(item)
		byKey[e.keys[i]] = list[i]
	}
	switch e.by {
	case counted:
		return cty.TupleVal(list)
	case keyed:
		return cty.ObjectVal(byKey)
	}
	return list[0]
}

// expand builds each instance of a block from its body and the end of its address.
func expand[T any](in *instance, block *hclsyntax.Block, build func(body Value, suffix string, exact bool) T) (e expansion[T]) {
	add := func(key, suffix, name string, fields map[string]Value) {
		s := in.scope
		if name != "" {
			s = s.with(name, record(fields))
		}
		in.config.room--
		e.keys, e.items = append(e.keys, key), append(e.items, build(s.block(block), suffix, in.exact && e.by != unknowable))
	}
	body, unknown := in.scope.block(block), Value{val: cty.DynamicVal}
	switch attrs := block.Body.Attributes; {
	case in.config.room <= 0:
	case attrs["count"] != nil:
		n, ok := body.Get("count").Number()
		if !ok || n < 0 || n > float64(in.config.room) {
			add("", "[*]", "count", map[string]Value{"index": unknown})
			break
		}
		e.by = counted
		for i := range int(n) {
			add(strconv.Itoa(i), "["+strconv.Itoa(i)+"]", "count", map[string]Value{"index": {val: cty.NumberIntVal(int64(i))}})
		}
	case attrs["for_each"] != nil:
		entries, ok := body.Get("for_each").entries()
		if !ok || len(entries) > in.config.room || slices.ContainsFunc(entries, func(e entry) bool { return !e.key.IsKnown() || e.key.IsNull() || e.key.Type() != cty.String }) {
			add("", "[*]", "each", map[string]Value{"key": unknown, "value": unknown})
			break
		}
		e.by = keyed
		for _, each := range entries {
			add(each.key.AsString(), "["+string(hclwrite.TokensForValue(each.key).Bytes())+"]", "each", map[string]Value{"key": {val: each.key}, "value": each.Value})
		}
	default:
		e.by = single
		if enabled, ok := body.Get("lifecycle", "enabled").Bool(); ok && !enabled {
			return expansion[T]{}
		}
		add("", "", "", nil)
	}
	return e
}

func (in *instance) resourcesOf(block *hclsyntax.Block) expansion[*Resource] {
	if _, done := in.resources[block]; !done {
		in.resources[block] = expansion[*Resource]{}
		in.resources[block] = expand(in, block, func(body Value, suffix string, exact bool) *Resource {
			r := &Resource{Value: body, Type: block.Labels[0], Name: block.Labels[1], Data: block.Type == "data", Exact: exact}
			r.Address = in.prefix + r.Block() + suffix
			return r
		})
	}
	return in.resources[block]
}

func (in *instance) childrenOf(block *hclsyntax.Block) expansion[*instance] {
	called := in.module.calls[block.Labels[0]]
	if _, done := in.children[block]; !done && called != nil {
		in.children[block] = expansion[*instance]{}
		in.children[block] = expand(in, block, func(body Value, suffix string, exact bool) *instance {
			child := newInstance(in.config, called)
			child.parent, child.call, child.exact, child.prefix = in, body, exact, in.prefix+"module."+block.Labels[0]+suffix+"."
			return child
		})
	}
	return in.children[block]
}

// collect adds the resources and providers of in, and of all that it calls, to
// the Config. It evaluates their arguments, to find the faults in the files that they read.
func (in *instance) collect() {
	for _, block := range in.module.declared("variable") {
		in.variable(block.Labels[0])
	}
	for _, name := range slices.Sorted(maps.Keys(in.module.locals)) {
		in.local(name)
	}
	for _, block := range in.module.declared("provider") {
		in.configured(block)
	}
	for _, block := range in.module.declared("resource", "data") {
		for _, r := range in.resourcesOf(block).items {
			r.Provider = in.providerOf(r)
			r.Walk(func([]string, Value) {})
			in.config.Resources = append(in.config.Resources, r)
		}
	}
	for _, block := range in.module.declared("module") {
		for _, child := range in.childrenOf(block).items {
			child.collect()
		}
	}
}

// resourceValue returns what a reference to a resource gives.
func (in *instance) resourceValue(id string) cty.Value {
	block := in.module.blocks[id]
	if block == nil {
		return cty.DynamicVal
	}
	return in.once(id, func() Value { return Value{val: in.resourcesOf(block).value((*Resource).object)} }).val
}

// object holds r's plain arguments. Any other attribute that something selects
// is unknown, and marked with r.
func (r *Resource) object() cty.Value {
	c := r.scope.in.config
	attrs := map[string]cty.Value{}
	computed := cty.DynamicVal.Mark(r)
	for name := range c.selected {
		attrs[name] = computed
	}
	for name := range r.body.Attributes {
		if !IsMetaArgument(name) {
			if v := r.Get(name); v.IsKnown() && v.IsSet() && v.val.Type().IsPrimitiveType() {
				attrs[name] = v.val
			}
		}
	}
	switch {
	case r.Data && r.Type == "local_file":
		if doc, ok := r.Get("filename").File(); ok {
			attrs["content"] = cty.StringVal(doc.Text).Mark(fromFile(doc.sources[0].file))
		}
	case r.Data && r.Type == "template_file":
		if doc, ok := r.rendered(); ok && !doc.Partial() {
			attrs["rendered"] = cty.StringVal(doc.Text).WithSameMarks(r.Get("template").val)
		}
	}
	return cty.ObjectVal(attrs)
}

// IsMetaArgument reports whether an argument of a resource is the engine's own.
func IsMetaArgument(name string) bool {
	return slices.Contains(strings.Fields("count for_each provider depends_on lifecycle provisioner connection"), name)
}

// outputs returns the wanted outputs of a module that in calls, or all for nil.
// Two modules may feed each other, so those that are not wanted must wait.
func (in *instance) outputs(name string, wanted []string) cty.Value {
	block := in.module.blocks["module."+name]
	if block == nil {
		return cty.DynamicVal
	}
	return in.childrenOf(block).value(func(child *instance) cty.Value {
		if child.module.broken {
			return cty.DynamicVal
		}
		values := map[string]cty.Value{}
		for _, output := range child.module.declared("output") {
			if label := output.Labels[0]; wanted == nil || slices.Contains(wanted, label) {
				values[label] = child.once("output."+label, func() Value { return child.scope.block(output).Get("value") }).val
			}
		}
		return cty.ObjectVal(values)
	})
}
