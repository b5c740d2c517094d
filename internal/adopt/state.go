package adopt

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
)

const machineType = "guestform_machine"

// object is an instance of a resource in the state.
type object struct {
	engine.Object
	// module is the address of its module instance, and hops that in parts.
	module string
	hops   []hop
	// resource is TYPE.NAME.
	resource   string
	key, value cty.Value
	// guest is set once the object has been found on its hypervisor.
	guest *guest
}

func parseObjects(state []byte) ([]*object, error) {
	resources, err := engine.ParseResources(state)
	if err != nil {
		return nil, fmt.Errorf("cannot read the state: %w", err)
	}
	var objects []*object
	for _, r := range resources {
		for _, stored := range r.Objects {
			o := &object{Object: stored, module: r.Module, hops: hopsOf(r.Module), resource: r.Type + "." + r.Name, value: decode(stored.Attributes)}
			if key := decode(stored.Key); !key.IsNull() {
				o.key = key
			}
			objects = append(objects, o)
		}
	}
	return objects, nil
}

// decode returns null for what is absent.
func decode(data []byte) cty.Value {
	var value ctyjson.SimpleJSONValue
	if value.UnmarshalJSON(data) != nil {
		return cty.NullVal(cty.DynamicPseudoType)
	}
	return value.Value
}

// localStates returns the paths of the local backend's states, by workspace.
func localStates() map[string]string {
	paths := map[string]string{"default": "terraform.tfstate"}
	entries, _ := os.ReadDir("terraform.tfstate.d")
	for _, entry := range entries {
		paths[entry.Name()] = filepath.Join("terraform.tfstate.d", entry.Name(), "terraform.tfstate")
	}
	return paths
}

// declaredAs is o's address without any keys.
func (o *object) declaredAs() string { return prefixOf(o.hops) + o.resource }

// at returns the value at a path of names and indexes, or cty.NilVal.
func (o *object) at(path ...string) cty.Value {
	value := o.value
	for _, step := range path {
		index, err := strconv.Atoi(step)
		switch t := value.Type(); {
		case t.IsObjectType() && t.HasAttribute(step):
			value = value.GetAttr(step)
		case t.IsTupleType() && err == nil && index >= 0 && index < t.Length():
			value = value.Index(cty.NumberIntVal(int64(index)))
		default:
			return cty.NilVal
		}
	}
	return value
}

func (o *object) text(path ...string) string { return asText(o.at(path...)) }

// texts returns every string in o, however deep.
func (o *object) texts() (all []string) {
	for _, value := range cty.DeepValues(o.value) {
		if value.Type() == cty.String {
			all = append(all, asText(value))
		}
	}
	return all
}

func (o *object) isGuest() bool { _, known := guestTypeOf(o.Type); return known }

func (o *object) guestName() string {
	return cmp.Or(o.text("name"), o.text("hostname"), o.text("initialization", "0", "hostname"))
}

// guestID returns the VMID or the UUID of another provider's guest.
func (o *object) guestID() string {
	t, _ := guestTypeOf(o.Type)
	for _, attribute := range t.id {
		if id := o.text(attribute); id != "" {
			return lastPart(id)
		}
	}
	return ""
}

// lastPart returns the VMID in "pve1/qemu/100" or "vm:100".
func lastPart(id string) string { return strings.ToLower(id[strings.LastIndexAny(id, "/:")+1:]) }

var macForm = regexp.MustCompile(`^[0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2}){5}$`)

// differsFrom says why the guest that has o's id is not o's, if it is not. A UUID
// is never given out again, and a VMID is at once.
func (o *object) differsFrom(l machine.Listing) string {
	if o.Type == "libvirt_domain" {
		return ""
	}
	macs := slices.DeleteFunc(o.texts(), func(text string) bool { return !macForm.MatchString(text) })
	shared := slices.ContainsFunc(l.NICs, func(nic machine.NIC) bool {
		return slices.ContainsFunc(macs, func(mac string) bool { return strings.EqualFold(mac, nic.MAC) })
	})
	switch t, _ := guestTypeOf(o.Type); {
	case t.kind != l.Kind:
		return "is a " + string(l.Kind)
	case len(macs) > 0 && !shared:
		return "has none of the MAC addresses that the state has"
	case len(macs) == 0 && o.guestName() != l.Name:
		return fmt.Sprintf("is not named %q, and the state has no MAC address to know it by", o.guestName())
	}
	return ""
}

// is reports whether o stands for the guest l.
func (o *object) is(l machine.Listing) bool {
	if o.Type == machineType {
		return cmp.Or(o.text("identity"), o.text("id")) == l.ID
	}
	return o.isGuest() && o.guestID() == l.PublicID && o.differsFrom(l) == ""
}
