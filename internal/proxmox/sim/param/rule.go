// Package param checks request parameters as the Proxmox VE API does, with its
// wordings. The simulator declares its rules by hand; the test helper loads
// them from the published schema.
package param

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Rule is what one parameter, or one key of a property string, must satisfy.
type Rule struct {
	// Type is boolean, integer or number; anything else takes any text.
	Type           string
	Required       bool
	Requires       string
	Min, Max       *float64
	MinLen, MaxLen int
	Enum           []string
	Pattern        *regexp.Regexp
	// Format names a format of single values. Keys makes it a property string.
	Format string
	Keys   Set
	// Slots bounds the index of a name such as "scsi[n]". Zero is no bound.
	Slots int

	// Leading marks the key of a property string whose name may be left out.
	Leading bool
	// Alias is the key that receives this key's value, and KeyAlias the one
	// that receives its name.
	Alias, KeyAlias string
}

// Set is the rules of an endpoint or of a property string, by name.
type Set map[string]Rule

var (
	integer = regexp.MustCompile(`^[+-]?\d+$`)
	number  = regexp.MustCompile(`^[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)([eE][+-]?\d+)?$`)
	indexed = regexp.MustCompile(`^([a-z]+)(0|[1-9]\d*)$`)
)

// Find returns the rule for name, which may carry an index.
func (s Set) Find(name string) (Rule, bool) {
	if rule, ok := s[name]; ok {
		return rule, true
	}
	m := indexed.FindStringSubmatch(name)
	if m == nil {
		return Rule{}, false
	}
	rule, ok := s[m[1]+"[n]"]
	index, err := strconv.Atoi(m[2])
	return rule, ok && err == nil && (rule.Slots == 0 || index < rule.Slots)
}

// Check returns what is wrong with values, by parameter.
func (s Set) Check(values map[string]string) map[string]string { return s.check("", values) }

func (s Set) check(prefix string, values map[string]string) map[string]string {
	faults := map[string]string{}
	for name, rule := range s {
		_, given := values[name]
		_, partner := values[rule.Requires]
		switch {
		case !given && rule.Required:
			faults[prefix+name] = "property is missing and it is not optional"
		case given && rule.Requires != "" && !partner:
			faults[prefix+rule.Requires] = fmt.Sprintf("missing property - '%s' requires this property", name)
		}
	}
	for name, value := range values {
		if rule, ok := s.Find(name); !ok {
			faults[prefix+name] = "property is not defined in schema and the schema does not allow additional properties"
		} else if fault := rule.check(prefix+name, value); fault != "" {
			faults[prefix+name] = fault
		}
	}
	return faults
}

func (r Rule) check(name, value string) string {
	switch {
	case r.Type == "boolean" && value != "0" && value != "1",
		r.Type == "integer" && !integer.MatchString(value),
		r.Type == "number" && !number.MatchString(value):
		return fmt.Sprintf("type check ('%s') failed - got '%s'", r.Type, value)
	case r.Enum != nil && !slices.Contains(r.Enum, value):
		return fmt.Sprintf("value '%s' does not have a value in the enumeration '%s'", value, strings.Join(r.Enum, ", "))
	case r.Pattern != nil && !r.Pattern.MatchString(value):
		return "value does not match the regex pattern"
	}
	if fault := r.checkFormat(name, value); fault != "" {
		return "invalid format - " + fault + "\n"
	}
	n, err := strconv.ParseFloat(value, 64)
	switch length := len([]rune(value)); {
	case r.MaxLen > 0 && length > r.MaxLen:
		return fmt.Sprintf("value may only be %d characters long", r.MaxLen)
	case length < r.MinLen:
		return fmt.Sprintf("value must be at least %d characters long", r.MinLen)
	case err == nil && r.Min != nil && n < *r.Min:
		return "value must have a minimum value of " + strconv.FormatFloat(*r.Min, 'f', -1, 64)
	case err == nil && r.Max != nil && n > *r.Max:
		return "value must have a maximum value of " + strconv.FormatFloat(*r.Max, 'f', -1, 64)
	}
	return ""
}

func (r Rule) checkFormat(name, value string) string {
	if r.Keys == nil {
		return checkFormat(r.Format, value)
	}
	values, err := r.Keys.Split(value)
	if err != nil {
		return err.Error()
	}
	faults := r.Keys.check(name+".", values)
	if len(faults) == 0 {
		return ""
	}
	text := "format error"
	for _, key := range slices.Sorted(maps.Keys(faults)) {
		text += "\n" + key + ": " + faults[key]
	}
	return text
}

// Split takes a property string apart. Aliases are resolved, and booleans
// become 0 or 1.
func (s Set) Split(text string) (map[string]string, error) {
	values := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, named := strings.Cut(part, "=")
		if !named {
			if key, value = s.leading(), part; key == "" {
				return nil, errors.New("value without key, but schema does not define a default key")
			}
		}
		if key == "" || value == "" {
			return nil, errors.New("missing key in comma-separated list property")
		}
		if rule := s[key]; rule.Alias != "" {
			if rule.KeyAlias != "" {
				values[rule.KeyAlias] = key
			}
			key = rule.Alias
		}
		if _, twice := values[key]; twice {
			return nil, fmt.Errorf("duplicate key in comma-separated list property: %s", key)
		}
		if s[key].Type == "boolean" {
			switch strings.ToLower(value) {
			case "on", "yes", "true":
				value = "1"
			case "off", "no", "false":
				value = "0"
			}
		}
		values[key] = value
	}
	return values, nil
}

func (s Set) leading() string {
	for name, rule := range s {
		if rule.Leading {
			return name
		}
	}
	return ""
}

// List splits a list at any of the separators that Proxmox accepts.
func List(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",; \t\n\x00", r) })
}
