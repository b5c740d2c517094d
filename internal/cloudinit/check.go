package cloudinit

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// CheckUserData finds what would make cloud-init reject or misread user-data
// or vendor-data. With verbatim, the data may be meant for another reader:
// only broken YAML under a #cloud-config header and the size are errors then.
func CheckUserData(text string, verbatim bool) []Problem {
	if verbatim {
		return sortedByLine(checkVerbatim(text, "cloud_init_defaults = false delivers the data as written, and "))
	}
	return sortedByLine(parseDocument(text).problems)
}

// CheckVendorData is CheckUserData with the one warning that applies to
// vendor-data alone.
func CheckVendorData(text string, verbatim bool) []Problem {
	if verbatim {
		return CheckUserData(text, true)
	}
	d := parseDocument(text)
	if slices.ContainsFunc(d.parts, part.isInclude) {
		d.report(origin{}, warningAt(0, "guestform cannot see what #include fetches, and its own user-data overrides any users, bootcmd, updates or manage_etc_hosts found there; move the #include to user_data if it sets one of them"))
	}
	return sortedByLine(d.problems)
}

// checkVerbatim starts the message about what only our tidying would mend with asWritten.
func checkVerbatim(text, asWritten string) []Problem {
	if len(text) > MaxDocumentSize {
		return []Problem{tooLarge()}
	}
	tidied, skipped := tidy(text)
	kind := detectType(tidied)

	var problems []Problem
	if _, ok := decodeBase64(tidied); ok {
		problems = append(problems, warningAt(0, asWritten+"cloud-init does not decode base64 from a seed; pass the plain text"))
	}
	if kind != "" && strings.HasPrefix(strings.TrimSpace(text), byteOrderMark) {
		problems = append(problems, warningAt(1, asWritten+"a byte order mark hides the first line from cloud-init; save the file as UTF-8 without one"))
	}
	if kind == typeScript && !strings.HasPrefix(strings.TrimPrefix(text, byteOrderMark), "#!") {
		problems = append(problems, warningAt(1, asWritten+"a script runs only if #! are its first two characters; remove what precedes them, or use a <<- heredoc"))
	}
	if kind != typeConfig {
		return problems
	}

	root, broken := parseYAML(tidied)
	if root != nil && get(root, vyosCommands) != nil {
		broken = append(broken, checkVyOS(root)...)
	} else if root != nil {
		// Other readers have keys of their own, so only near misses are worth a word.
		for _, p := range checkConfigKeys(root, true) {
			broken = append(broken, warningAt(p.Line, p.Message))
		}
	}
	return append(problems, origin{offset: skipped}.place(broken...)...)
}

// vyosCommands is the key that marks a #cloud-config as meant for VyOS.
const vyosCommands = "vyos_config_commands"

func checkVyOS(root *yaml.Node) (problems []Problem) {
	for key := range pairs(root) {
		if key.Value != vyosCommands && key.Value != "write_files" {
			problems = append(problems, warningAt(key.Line, fmt.Sprintf(
				`VyOS reads only %s and write_files, and ignores %q; say it with "set" commands under %[1]s, or remove it`, vyosCommands, key.Value)))
		}
	}
	return problems
}

// headerProblem explains a text whose first line names no format.
func headerProblem(text string) Problem {
	if p, likely := misplacedHeader(text); likely {
		return p
	}
	return errorAt(1, "the first line does not say what this is, so cloud-init would ignore it; start with \"#cloud-config\" for settings or \"#!/bin/sh\" for a script, or set cloud_init_defaults = false if the guest reads a format of its own")
}

// misplacedHeader finds the signs that such a text was meant for cloud-init.
func misplacedHeader(text string) (Problem, bool) {
	if line := strings.TrimSpace(text); looksLikePath(line) {
		return fileNameAt(1, line), true
	}
	first := strings.ToLower(strings.TrimSpace(firstLine(text)))
	if first == "#cloud-init" || first == "# cloud-init" {
		first = configHeader
	}
	if header := nearest(first, []string{configHeader, "#cloud-boothook", jinjaHeader}); header != "" {
		return errorAt(1, fmt.Sprintf("the first line is misspelt, so cloud-init would ignore everything; write exactly %q", header)), true
	}
	for i, line := range strings.Split(text, "\n") {
		if detectType(strings.TrimSpace(line)) != "" {
			return errorAt(i+1, "this header counts only on the first line, so cloud-init would ignore everything; move it to the top"), true
		}
		if line = strings.TrimSpace(line); line != "" && line != "---" && line[0] != '#' {
			break
		}
	}
	return Problem{}, false
}

// checkPart checks the formats that are not YAML.
func checkPart(p part) []Problem {
	switch {
	case strings.HasPrefix(p.contentType, typeScript) && !strings.HasPrefix(p.body, "#!"):
		return []Problem{errorAt(1, "this script has no #! line, so the guest cannot run it; start it with \"#!/bin/sh\"")}
	case p.contentType == typeJinja && detectType(p.body) != typeJinja:
		return []Problem{errorAt(1, fmt.Sprintf("cloud-init renders a template only if it starts with %q; add that line", jinjaHeader))}
	case p.contentType == typeJinja && p.templateType() == "":
		if _, rest, _ := strings.Cut(p.body, "\n"); !strings.HasPrefix(strings.TrimSpace(rest), "{") {
			return []Problem{errorAt(2, "the template does not say what it renders to, so cloud-init would ignore it; make \"#cloud-config\" or \"#!/bin/sh\" its second line")}
		}
	case p.contentType == typePatch:
		if !json.Valid([]byte(strings.TrimPrefix(p.body, "#cloud-config-jsonp"))) {
			return []Problem{errorAt(2, "a #cloud-config-jsonp must be valid JSON; write a list of JSON Patch operations")}
		}
	}
	return nil
}
