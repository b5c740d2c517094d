package adopt

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// repeatedSigil matches where doubling the last "$" or "%" would be ambiguous.
var repeatedSigil = regexp.MustCompile(`[$%]{2,}\{`)

// quote returns text as an HCL string that interpolates nothing.
func quote(text string) string {
	quoted := string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes())
	return repeatedSigil.ReplaceAllStringFunc(quoted, func(run string) string {
		if len(run) == len("$${") {
			return run
		}
		return strings.NewReplacer("$", `\u0024`, "%", `\u0025`).Replace(run[:len(run)-2]) + "{"
	})
}

func quoteAll[T ~string](texts []T) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = quote(string(text))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// asText returns a string, number or bool as text, and anything else as "".
func asText(value cty.Value) string {
	if value == cty.NilVal || value.IsNull() || !value.IsKnown() {
		return ""
	}
	if text, err := convert.Convert(value, cty.String); err == nil {
		return text.AsString()
	}
	return ""
}

// objectKey returns name as the key of an HCL object.
func objectKey(name string) string {
	if hclsyntax.ValidIdentifier(name) && !slices.Contains([]string{"for", "null", "true", "false"}, name) {
		return name
	}
	return quote(name)
}

// enclose puts each of lines on a line of its own between two brackets.
func enclose(opening string, lines []string, closing string) string {
	if len(lines) == 0 {
		return opening + closing
	}
	return opening + "\n" + strings.Join(lines, "\n") + "\n" + closing
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// labelFor makes a label of name, with prefix where that starts with no letter.
func labelFor(name, prefix string) string {
	label := strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(name), "_"), "_")
	if label == "" || label[0] <= '9' {
		return strings.TrimSuffix(prefix+"_"+label, "_")
	}
	return label
}

// unique returns name, or else name with the first number that is not taken.
func unique(name string, taken func(string) bool) string {
	free := name
	for n := 2; taken(free); n++ {
		free = fmt.Sprintf("%s_%d", name, n)
	}
	return free
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// keep returns the elements that pass test, and leaves all as it is.
func keep[T any](all []T, test func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(element T) bool { return !test(element) })
}
