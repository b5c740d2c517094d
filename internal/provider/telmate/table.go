package telmate

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox/api"
)

type tree = dialect.Tree

// trait is a way in which a row departs from the plain rule: that its argument is always
// written, always read back, and changed in place.
type trait uint

const (
	// computed takes the guest's value where the files give none, and output always does.
	computed trait = 1 << iota
	output
	// lazy is not written while it has the value that Proxmox takes for granted.
	lazy
	// spare is not written to a clone that has it in effect.
	spare
	// stays is never unset. Leaving the files leaves it as it is.
	stays
	// unread is not read back, and nullable not while neither side has a value.
	unread
	nullable
	// respelt is stored as Proxmox has it, however the files spell it.
	respelt
	// blank is zero, not null, while it is not read.
	blank
	// born matters only when the guest is made, and remakes replaces it on a change.
	born
	remakes

	// device is a block whose key is there for as long as it is.
	device
	// implied is a block that counts as given, with its defaults, and shown one that is read even if not given.
	implied
	shown
	// positional is a list whose nth block has the nth key of its family.
	positional
)

// row is an argument or block, and its place in the guest's configuration.
type row struct {
	name   string
	kind   schema.ValueType
	traits trait
	field  dialect.Field
	def    tree
	// group is the same for top-level rows that spell one thing in different ways.
	group string
	// applies says whether the row counts, given the object that it is in.
	applies func(object tree) bool

	// key is a key of the guest's; empty for that of the block around. option is a part of
	// the key's value. A row with neither is for the dialect's own use.
	key, option string
	// absent is the argument's value while Proxmox has none, and fallback the reverse.
	absent, fallback string
	write, read      func(string) string

	rows []row
	// keyOf gives each block of a list its key, which is of one of the families.
	keyOf    func(i int, item tree) string
	families []string
	// fixed are options that each such block has, and that tell it from its neighbours.
	fixed api.Object
}

// These are the options that Proxmox does not have by such a name. See view.go.
const (
	wholeValue = "="

	typeOption    = "@type"
	storageOption = "@storage"
	sizeOption    = "@size"
	formatOption  = "@format"
	volumeOption  = "@volume"
	isoOption     = "@iso"
	directOption  = "@direct"
	deviceOption  = "@device"
	portOption    = "@port"
	flagOption    = "@flag "

	poolKey  = "@pool"
	haKey    = "@ha"
	powerKey = "@power"
)

func text(name string) row { return row{name: name, kind: schema.TypeString, field: dialect.String()} }

func flag(name string) row {
	return row{name: name, kind: schema.TypeBool, field: dialect.Bool(), absent: "0"}
}

func whole(name string) row {
	return row{name: name, kind: schema.TypeInt, field: dialect.Int(), absent: "0"}
}

func decimal(name string) row {
	return row{name: name, kind: schema.TypeFloat, field: dialect.Float(), absent: "0"}
}

// other declares an argument of any other type.
func other(name string, field dialect.Field) row { return row{name: name, field: field} }

func block(name string, rows ...row) row { return blocks(name, 1, rows...) }

// blocks declares a block that may be given so many times, or any number for zero.
func blocks(name string, most int, rows ...row) row {
	return row{name: name, rows: rows, field: dialect.Blocks(fieldsOf(rows)).Max(most)}
}

func fieldsOf(rows []row) dialect.Fields {
	fields := dialect.Fields{}
	for _, r := range rows {
		fields[r.name] = r.field
	}
	return fields
}

func (r row) declared(field dialect.Field) row {
	r.field = field
	return r
}

func (r row) required() row { return r.declared(r.field.Required()) }
func (r row) secret() row   { return r.declared(r.field.Sensitive()) }

func (r row) note(text string) row { return r.declared(r.field.Note(text)) }

func (r row) unsupported(why string) row { return r.declared(r.field.Unsupported().Note(why)) }

// oneOf takes the valid values with spaces between them.
func (r row) oneOf(values string) row { return r.declared(r.field.OneOf(strings.Fields(values)...)) }

func (r row) between(least, most float64) row { return r.declared(r.field.Between(least, most)) }

func (r row) unordered() row {
	return r.declared(r.field.With(func(s *schema.Schema) { s.Type = schema.TypeSet }))
}

func (r row) excludes(names ...string) row {
	return r.declared(r.field.With(func(s *schema.Schema) { s.ConflictsWith = names }))
}

// or gives the default, which is also what Proxmox means by nothing unless unset says otherwise.
func (r row) or(def any) row {
	r.def, r.field = dialect.TreeOf(def), r.field.Default(def)
	return r.unset(r.def.Text())
}

func (r row) unset(means string) row {
	r.absent = means
	return r
}

func (r row) orElse(text string) row {
	r.fallback = text
	return r
}

// in gives the key.
func (r row) in(key string) row {
	if r.key = key; r.rows == nil {
		r.option = wholeValue
	}
	return r
}

// same is in for a key with the argument's name.
func (r row) same() row { return r.in(r.name) }

// as gives the option.
func (r row) as(option string) row {
	r.option = option
	return r
}

// opt makes it the option of its own name, written only when it says something.
func (r row) opt() row { return r.as(r.name).is(lazy) }

func (r row) is(traits trait) row {
	if r.traits |= traits; traits&output != 0 {
		r.traits, r.field = r.traits|computed, r.field.Output()
	} else if traits&computed != 0 {
		r.field = r.field.Computed()
	}
	return r
}

func (r row) has(t trait) bool { return r.traits&t != 0 }

func (r row) spelt(write, read func(string) string) row {
	r.write, r.read = write, read
	return r
}

func (r row) of(group string) row {
	r.group = group
	return r
}

func (r row) when(applies func(object tree) bool) row {
	r.applies = applies
	return r
}

// holding makes it a device with a fixed option.
func (r row) holding(option, text string) row {
	r.fixed = api.Object{option: text}
	return r.is(device)
}

// keyed makes each block of a list a device.
func (r row) keyed(keyOf func(i int, item tree) string, families ...string) row {
	r.keyOf, r.families = keyOf, families
	return r.is(device)
}

// inOrder gives the nth block the nth key of a family.
func (r row) inOrder(family string) row {
	return r.keyed(func(i int, _ tree) string { return family + strconv.Itoa(i) }, family).is(positional)
}

// by gives each block the key of a family that one of its arguments numbers.
func (r row) by(number, family string) row {
	return r.keyed(func(_ int, item tree) string { return joined(dialect.TreeOf(family), item.Get(number)) }, family)
}

// joined returns a key from its parts, or "" if one is not known yet.
func joined(parts ...tree) (key string) {
	for _, part := range parts {
		if part.Text() == "" {
			return ""
		}
		key += part.Text()
	}
	return key
}

func (r row) isBlock() bool { return r.rows != nil }

// isBound reports whether the row stands for something of the guest's.
func (r row) isBound() bool { return r.option != "" || r.isBlock() }

func (r row) counts(object tree) bool { return r.applies == nil || r.applies(object) }

func (r row) groupName() string { return cmp.Or(r.group, r.name) }

// slot returns the key of a block, given that of the block around.
func (r row) slot(i int, item tree, outer string) string {
	if r.keyOf != nil {
		return r.keyOf(i, item)
	}
	return cmp.Or(r.key, outer)
}

// textOf spells a value as it is given. Null stands for the default.
func (r row) textOf(v tree) string {
	if v.IsNull() {
		v = r.def
	}
	if r.kind == schema.TypeString {
		return v.Text()
	}
	return cmp.Or(v.Text(), "0")
}

// written returns the text that v is sent as, which is empty if it is not sent.
func (r row) written(v tree) string {
	text := r.textOf(v)
	if r.fallback != "" && (text == "" || text == "0") {
		text = r.fallback
	}
	if text == "" || r.has(lazy) && text == r.absent {
		return ""
	} else if r.write != nil {
		return r.write(text)
	}
	return text
}

// parse is the reverse of textOf.
func (r row) parse(text string) tree {
	n, _ := strconv.ParseFloat(text, 64) // Proxmox has checked it
	if on := (api.Object{"": text}).Bool(""); r.kind == schema.TypeBool {
		return dialect.TreeOf(on)
	} else if on && n == 0 {
		n = 1
	}
	switch r.kind {
	case schema.TypeInt:
		return dialect.TreeOf(int(n))
	case schema.TypeFloat:
		return dialect.TreeOf(n)
	}
	return dialect.TreeOf(text)
}

// given makes a condition: that an object sets one of the named arguments or blocks.
func given(names ...string) func(tree) bool {
	return func(object tree) bool {
		for _, name := range names {
			if v := object.Get(name); !v.IsUnset() && v.Text() != "0" {
				return true
			}
		}
		return false
	}
}

func not(condition func(tree) bool) func(tree) bool {
	return func(object tree) bool { return !condition(object) }
}

// only returns the rows if a condition holds.
func only(condition bool, rows ...row) []row {
	if condition {
		return rows
	}
	return nil
}
