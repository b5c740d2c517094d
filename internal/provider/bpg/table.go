package bpg

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// value is any part of a state, a configuration or a plan.
type value = dialect.Tree

type shape int

const (
	isText shape = iota
	isFlag
	isWhole
	isReal
	isList
	isMap
	isBlock
)

// trait is a way in which an argument departs from the plain rule: that it is always
// written, always read back, and changed in place.
type trait uint

const (
	// computed takes the guest's value where the files give none, and output always does.
	computed trait = 1 << iota
	output
	// lazy is not written while it has its default.
	lazy
	// always applies to a clone as to any guest. Any other argument at its default
	// leaves what the clone has inherited.
	always
	// onceSet is not read until it has been given, as Proxmox may choose one by itself.
	onceSet
	// quiet does not bring its block into a state that lacks it.
	quiet
	// clears takes "" to unset a computed argument.
	clears
	// born matters only when the guest is made, and remakes replaces it on a change.
	born
	remakes

	// implied is a block that counts as given, with its defaults, unless the guest is a clone.
	implied
	// device is a block whose key is there for as long as it is.
	device
	// exclusive is a list that replaces all that a clone inherits of its kind.
	exclusive
	// packed is a list that passes over empty slots.
	packed
	// rider is a list that adds to the keys of another.
	rider
	// kept stays in the state when it leaves the files.
	kept
)

// arg is a row of a guest's table: an argument or block, and its place in the guest's
// configuration. The tables give the schema, and drive encode, decode and settle.
type arg struct {
	name   string
	shape  shape
	traits trait
	field  dialect.Field
	def    value

	// key is a key of the guest's, with # for a block's index; empty for that of the block
	// around. option is a part of the key's value. An argument with neither is guestform's to use.
	key, option string
	// absent is what Proxmox means by saying nothing, where that is not the default.
	absent *string
	// fallback is written for a computed argument that has no value yet.
	fallback string
	// separator joins a list or a map.
	separator   string
	write, read func(string) string
	// meaning is equal for two texts that Proxmox takes alike.
	meaning func(string) string
	// covers reports whether what the guest has is good for what is wanted.
	covers func(have, want string) bool
	// buses are those that take the option, if not all do.
	buses []string
	// follows names the neighbours whose change gives a computed argument a new value.
	follows []string

	args []arg
	most int
	// fixed are options that each block of this name has.
	fixed api.Object
	// naming is set for a list whose blocks say where they go.
	naming *naming
}

// wholeValue is the option that stands for all of a key's value.
const wholeValue = "="

func scalar(name string, s shape, field dialect.Field) arg {
	return arg{name: name, shape: s, field: field}
}

func text(name string) arg    { return scalar(name, isText, dialect.String()) }
func flag(name string) arg    { return scalar(name, isFlag, dialect.Bool()) }
func whole(name string) arg   { return scalar(name, isWhole, dialect.Int()) }
func decimal(name string) arg { return scalar(name, isReal, dialect.Float()) }

func list(name, separator string, element dialect.Field) arg {
	return arg{name: name, shape: isList, separator: separator, field: dialect.List(element)}
}

func block(name string, args ...arg) arg { return blocks(name, 1, args...) }

// blocks declares a block that may be given so many times, or any number for zero.
func blocks(name string, most int, args ...arg) arg {
	return arg{name: name, shape: isBlock, args: args, most: most, field: dialect.Blocks(fieldsOf(args)).Max(most)}
}

func fieldsOf(args []arg) dialect.Fields {
	fields := dialect.Fields{}
	for _, a := range args {
		fields[a.name] = a.field
	}
	return fields
}

// where returns a with what the other methods do not set.
func (a arg) where(change func(*arg)) arg {
	change(&a)
	return a
}

func (a arg) declared(change func(dialect.Field) dialect.Field) arg {
	a.field = change(a.field)
	return a
}

// or gives the default.
func (a arg) or(def any) arg {
	a.def, a.field = dialect.TreeOf(def), a.field.Default(def)
	return a
}

// in gives the key.
func (a arg) in(key string) arg {
	a.key, a.option = key, wholeValue
	return a
}

// as gives the option.
func (a arg) as(option string) arg {
	a.option = option
	return a
}

func (a arg) is(traits trait) arg {
	if a.traits |= traits; traits&output != 0 {
		a.traits, a.field = a.traits|computed, a.field.Output()
	} else if traits&computed != 0 {
		a.field = a.field.Computed()
	}
	return a
}

func (a arg) has(t trait) bool { return a.traits&t != 0 }

func (a arg) required() arg { return a.declared(dialect.Field.Required) }

func (a arg) unsetMeans(text string) arg { return a.where(func(a *arg) { a.absent = &text }) }

func (a arg) orElse(text string) arg { return a.where(func(a *arg) { a.fallback = text }) }

func (a arg) means(meaning func(string) string) arg {
	return a.where(func(a *arg) { a.meaning = meaning })
}

func (a arg) coveredBy(covers func(have, want string) bool) arg {
	return a.where(func(a *arg) { a.covers = covers })
}

func (a arg) spelt(write, read func(string) string) arg {
	return a.where(func(a *arg) { a.write, a.read = write, read })
}

func (a arg) after(names ...string) arg { return a.where(func(a *arg) { a.follows = names }) }

func (a arg) on(buses ...string) arg { return a.where(func(a *arg) { a.buses = buses }) }

func (a arg) with(option, text string) arg {
	return a.where(func(a *arg) { a.fixed = api.Object{option: text} })
}

func (a arg) named(n naming) arg { return a.where(func(a *arg) { a.naming = &n }).is(device) }

func (a arg) check(check func(string) error) arg {
	return a.where(func(a *arg) { a.field = a.field.Check(check) })
}

// oneOf takes the valid values with spaces between them.
func (a arg) oneOf(values string) arg {
	valid := strings.Fields(values)
	if a.has(computed) {
		// A configuration that is written from an import has it.
		valid = append(valid, "")
	}
	a.field = a.field.OneOf(valid...)
	return a
}

func (a arg) between(least, most float64) arg {
	return a.where(func(a *arg) { a.field = a.field.Between(least, most) })
}

func (a arg) note(text string) arg { return a.where(func(a *arg) { a.field = a.field.Note(text) }) }

// isBound reports whether anything of a reaches the guest's configuration.
func (a arg) isBound() bool { return a.option != "" || slices.ContainsFunc(a.args, arg.isBound) }

func (a arg) fits(key string) bool {
	return a.buses == nil || slices.Contains(a.buses, pveguest.FamilyOf(key))
}

// textOf spells a value of a, before a.write. Null stands for the default.
func (a arg) textOf(v value) string {
	var parts []string
	switch a.shape {
	case isList:
		for _, item := range v.Items() {
			parts = append(parts, item.Text())
		}
		return strings.Join(parts, a.separator)
	case isMap:
		for _, name := range slices.Sorted(maps.Keys(v.Attributes())) {
			parts = append(parts, name+"="+dialect.TreeOf(v.Attributes()[name]).Text())
		}
		return strings.Join(parts, a.separator)
	case isText:
		if !v.IsNull() {
			return v.Text()
		}
		return a.def.Text()
	}
	return cmp.Or(v.Text(), a.def.Text(), "0")
}

// parse undoes textOf.
func (a arg) parse(text string) value {
	parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(a.separator, r) })
	switch a.shape {
	case isFlag:
		return dialect.TreeOf(api.Object{"": text}.Bool(""))
	case isWhole:
		return dialect.TreeOf(int(api.Object{"": text}.Int("")))
	case isReal:
		n, _ := strconv.ParseFloat(text, 64) // Proxmox has checked it
		return dialect.TreeOf(n)
	case isList:
		items := make([]value, len(parts))
		for i, part := range parts {
			items[i] = dialect.TreeOf(part)
		}
		return dialect.ListOf(items)
	case isMap:
		object := map[string]any{}
		for _, part := range parts {
			name, text, _ := strings.Cut(part, "=")
			object[name] = text
		}
		return dialect.TreeOf(object)
	}
	return dialect.TreeOf(text)
}

func (a arg) isDefault(v value) bool { return a.textOf(v) == a.textOf(value{}) }

// alike reports whether two values of a mean the same.
func (a arg) alike(x, y value) bool {
	if x.IsOpen() || y.IsOpen() {
		return false
	} else if a.meaning != nil {
		return a.meaning(a.textOf(x)) == a.meaning(a.textOf(y))
	}
	return a.textOf(x) == a.textOf(y)
}

// isOff reports whether a device's block is switched off, which is to have no such device.
func (a arg) isOff(item value) bool {
	i := slices.IndexFunc(a.args, func(inner arg) bool { return inner.name == "enabled" && !inner.isBound() })
	return i >= 0 && a.naming == nil && !item.Get("enabled").IsUnknown() && a.args[i].textOf(item.Get("enabled")) == "0"
}
