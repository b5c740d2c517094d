package cloudinit

import (
	"fmt"
	"strings"
	"testing"
)

// aliasTower returns a cloud-config that expands to about 9^levels KB.
func aliasTower(levels int) string {
	text := "#cloud-config\na0: &a0 [" + strings.Repeat("x", 1000) + "]\n"
	for i := range levels {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return text
}

func repeatedPart(entity string, times int) string {
	return "Content-Type: multipart/mixed; boundary=B\n\n" + strings.Repeat("--B\n"+entity+"\n", times) + "--B--\n"
}

func TestUserDataPastALimitGetsOneError(t *testing.T) {
	wrapped, nested := "#!/bin/sh\n", "\n#!/bin/sh\n"
	for i := range maxNesting {
		wrapped = base64Gzip(wrapped)
		nested = fmt.Sprintf("Content-Type: multipart/mixed; boundary=B%d\n\n--B%[1]d\n%s\n--B%[1]d--\n", i, nested)
	}
	script := func(size int) string { return "#!/bin/sh\n" + strings.Repeat("x", size) }
	for name, c := range map[string]struct{ text, want string }{
		"plain":               {script(MaxDocumentSize), "larger than 4 MiB"},
		"gzip":                {base64Gzip(script(MaxDocumentSize)), "larger than 4 MiB"},
		"gzip in many parts":  {repeatedPart("Content-Transfer-Encoding: base64\n\n"+base64Gzip(script(MaxDocumentSize/4)), 100), "larger than 4 MiB"},
		"aliases":             {aliasTower(12), "aliases expanded the document is larger than 4 MiB"},
		"aliases, many parts": {repeatedPart("\n"+aliasTower(3), 900), "aliases expanded the document is larger than 4 MiB"},
		"alias of itself":     {"#cloud-config\na: &a [*a]", "deeper than 64 levels"},
		"brackets":            {"#cloud-config\na: " + strings.Repeat("[", 100_000), "deeper than 64 levels"},
		"dashes":              {"#cloud-config\na:\n" + strings.Repeat("- ", 100), "deeper than 64 levels"},
		"wrappings":           {wrapped, "wrapped more than 8 times"},
		"nested multiparts":   {nested, "wrapped more than 8 times"},
		"parts":               {repeatedPart("\n#!/bin/sh", 2*maxPieces), "more than 1000 parts"},
		"archive entries":     {"#cloud-config-archive\n" + strings.Repeat("- '#!/bin/sh'\n", 2*maxPieces), "more than 1000 parts"},
		"UTF-16":              {"\xff\xfe#\x00", "not UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			var errors []string
			for _, p := range CheckVendorData(c.text, false) {
				if !p.Warning {
					errors = append(errors, p.Message)
				}
			}
			same(t, fmt.Sprintf("errors in %.300q", errors), len(errors), 1)
			mentions(t, errors[0], c.want)
		})
	}
}

func TestUserDataWithinTheLimitsPasses(t *testing.T) {
	indent := strings.Repeat(" ", 1<<19)
	for _, text := range []string{
		aliasTower(3), repeatedPart("\n#!/bin/sh", maxPieces/2), indent + indent + "#!/bin/sh\n" + indent + "true\n",
	} {
		same(t, "error", firstError("user_data", CheckUserData(text, false)), nil)
	}
}

func TestNetworkConfigPastALimit(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("\n", MaxDocumentSize) + "version: 2": "larger than 4 MiB",
		aliasTower(12):           "aliases expanded",
		strings.Repeat("[", 1e5): "deeper than 64 levels",
	} {
		failsWith(t, firstError("network_config", CheckNetworkConfig(text)), want)
	}
}
