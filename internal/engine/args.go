package engine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Flag is one flag of an engine's command. A switch has no Value.
type Flag struct {
	Name, Value string
	HasValue    bool
}

func (f Flag) String() string {
	if f.HasValue {
		return "-" + f.Name + "=" + f.Value
	}
	return "-" + f.Name
}

// Flags are flags in the order given, which matters for variables.
type Flags []Flag

// ParseArgs reads the arguments of command as the engine would, those of
// TF_CLI_ARGS_command and TF_CLI_ARGS first. It returns the flags and the rest.
func ParseArgs(command string, args []string) (Flags, []string, error) {
	for _, name := range []string{"TF_CLI_ARGS", "TF_CLI_ARGS_" + command} {
		words, err := splitWords(os.Getenv(name))
		if err != nil {
			return nil, nil, fmt.Errorf("%s %w", name, err)
		}
		args = append(words, args...)
	}
	var flags Flags
	var rest []string
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return flags, append(rest, args[i+1:]...), nil
		}
		if !strings.HasPrefix(args[i], "-") || args[i] == "-" {
			rest = append(rest, args[i])
			continue
		}
		var f Flag
		f.Name, f.Value, f.HasValue = strings.Cut(strings.TrimPrefix(args[i][1:], "-"), "=")
		if f.Name == "" || f.Name[0] == '-' {
			return nil, nil, fmt.Errorf("%q is not a flag: write one or two dashes and then its name", strings.TrimSuffix(args[i], f.Value))
		}
		if !f.HasValue && takesValue(f.Name) {
			if i++; i == len(args) {
				return nil, nil, fmt.Errorf("-%s needs a value: write -%s=VALUE", f.Name, f.Name)
			}
			f.Value, f.HasValue = args[i], true
		}
		flags = append(flags, f)
	}
	return flags, rest, nil
}

func takesValue(name string) bool {
	return slices.Contains([]string{
		"var", "var-file", "target", "target-file", "exclude", "exclude-file", "replace", "invoke", "out", "generate-config-out",
		"state", "state-out", "backup", "lock-timeout", "parallelism", "deprecation", "json-into", "config", "filter", "test-directory",
		"playbook", // guestform's own
	}, name)
}

// Only returns the flags with these names.
func (fs Flags) Only(names ...string) Flags {
	return slices.DeleteFunc(slices.Clone(fs), func(f Flag) bool { return !slices.Contains(names, f.Name) })
}

// Without returns the flags with other names.
func (fs Flags) Without(names ...string) Flags {
	return slices.DeleteFunc(slices.Clone(fs), func(f Flag) bool { return slices.Contains(names, f.Name) })
}

// Value returns the last value of a flag, or "".
func (fs Flags) Value(name string) string {
	value := ""
	for _, f := range fs.Only(name) {
		value = f.Value
	}
	return value
}

// Switch returns the last setting of a boolean flag, or otherwise if it has none.
func (fs Flags) Switch(name string, otherwise bool) (bool, error) {
	on := otherwise
	for _, f := range fs.Only(name) {
		on = true
		if f.HasValue {
			var err error
			if on, err = strconv.ParseBool(f.Value); err != nil {
				return false, fmt.Errorf("%s is neither true nor false: write -%s or -%s=false", f, name, name)
			}
		}
	}
	return on, nil
}

// Args returns the flags as arguments.
func (fs Flags) Args() []string {
	args := make([]string, len(fs))
	for i, f := range fs {
		args[i] = f.String()
	}
	return args
}

// splitWords splits text at spaces, minding quotes and backslashes.
func splitWords(text string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote rune
	var begun, escaped bool
	for _, r := range text + " " {
		switch {
		case escaped:
			word.WriteRune(r)
			escaped = false
		case r == '\\' && quote != '\'':
			escaped, begun = true, true
		case r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote, begun = r, true
		case quote == 0 && unicode.IsSpace(r):
			if begun {
				words = append(words, word.String())
			}
			word.Reset()
			begun = false
		default:
			word.WriteRune(r)
			begun = true
		}
	}
	if begun {
		return nil, errors.New("ends inside a quotation or with a backslash: close the quotation, or double the backslash")
	}
	return words, nil
}
