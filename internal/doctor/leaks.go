package doctor

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/guestform/guestform/internal/project"
)

// leak is a secret in a file. It has the secret's name, and never its value.
type leak struct {
	line int
	name string
}

const tokenSecret = `[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`

var (
	secretName = regexp.MustCompile(`(?i)(password|passwd|passphrase|(^|[_.-])(pass|pwd?|token|secret|api_?key|secret_key|auth_ticket))(_wo|_value)?$`)
	wordStart  = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// These tell themselves in any file.
	proxmoxToken = regexp.MustCompile(`@[\w.-]+![\w.-]+=(` + tokenSecret + `)`)
	urlPassword  = regexp.MustCompile(`\w://[^\s/:@"']+:([^\s/@"']+)@\w`)
	privateKey   = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\[nr])+[A-Za-z0-9+/]{40}`)

	// tokenEnd is the secret of a Proxmox token whose id is interpolated.
	tokenEnd = regexp.MustCompile(`\}=(` + tokenSecret + `)`)

	// lineAssignment is NAME = VALUE as a line of its own, and wordAssignment NAME=VALUE anywhere in one.
	lineAssignment = regexp.MustCompile(`^\s*(?:export\s+|set\s+|\$env:)?(\w+)\s*[:?]?=\s*("[^"]*"|'[^']*'|[^\s#]*)`)
	wordAssignment = regexp.MustCompile(`[\s'"](\w+)=("[^"]*"|'[^']*'|[^\s#'"]*)`)
	yamlAssignment = regexp.MustCompile(`^\s*(?:-\s+)?(\w+):\s+("[^"]*"|'[^']*'|[^\s#]+)\s*(?:#.*)?$`)
	jsonAssignment = regexp.MustCompile(`"(\w+)"\s*:\s*"((?:[^"\\]|\\.)*)"`)
	// quotedAssignment serves for a file that does not parse.
	quotedAssignment = regexp.MustCompile(`^\s*"?(\w+)"?\s*[=:]\s*"([^"]*)"`)
	// commentedAssignment is a line of HCL that is commented out.
	commentedAssignment = regexp.MustCompile(`^\s*(?:#|//)+\s*(\w+)\s*=\s*"([^"]*)"`)
	// accountLine is an entry of cloud-init's chpasswd list.
	accountLine = regexp.MustCompile(`^\s*(?:-\s+)?[a-z_][\w-]*:(\S+)\s*$`)

	// unquotedSyntax is a value that a shell or YAML reads as a variable, a tag, an alias or a block.
	unquotedSyntax = regexp.MustCompile(`^[$%<(\[{|>!*&]`)
	version        = regexp.MustCompile(`^[\^~<>=v]*\d+\.\d`)
	reference      = regexp.MustCompile(`^\$\w+(\$|$)|^%\w+%$|^~\w*/|^\[.*\]$|^\.{0,2}/\S*/|[$%]\{|\$\(|\{\{|^<.*>$|^(op|vault|ref\+\w+|https?|file)://|^ENC\[|^sealed:|` + "`")
	placeholder    = regexp.MustCompile(`(?i)your|votre|change[-_ ]?(me|it|this)|replace|example|placeholder|redacted|dummy|todo|fixme|xxxx|\.\.\.|\*\*\*`)
)

func isSecretName(name string) bool {
	return secretName.MatchString(wordStart.ReplaceAllString(name, "${1}_$2")) && !strings.EqualFold(name, "lock_passwd")
}

// isRealSecret tells a secret from a reference, a hash, a switch and a placeholder.
func isRealSecret(value string) bool {
	if id, secret, found := strings.Cut(value, "="); strings.Contains(id, "@") && strings.Contains(id, "!") {
		// A Proxmox token's id is no secret.
		if !found {
			return false
		}
		value = secret
	}
	if len(value) < 4 || reference.MatchString(value) || placeholder.MatchString(value) {
		return false
	}
	filler := strings.Fields(`true false null none random required optional a an the my le la mon mot de passe here goes enter insert put set
		api id uuid value key user root admin vm ssh proxmox pve password passwd pass secret token string`)
	words := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	letters := strings.Join(words, "")
	return letters != "" && strings.Trim(letters, letters[:1]) != "" && slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(filler, word) })
}

func hasExtension(name string, extensions ...string) bool {
	return slices.Contains(extensions, path.Ext(strings.TrimSuffix(name, ".json")))
}

func isConfiguration(name string) bool { return hasExtension(name, ".tf", ".tofu") }
func isState(name string) bool         { return strings.Contains(path.Base(name), ".tfstate") }

// isValues takes copies too, such as terraform.tfvars.bak.
func isValues(name string) bool {
	return strings.Contains(path.Base(name), ".tfvars") || hasExtension(name, ".tfbackend", ".hcl")
}

func isShell(name string, data []byte) bool {
	base := path.Base(name)
	first, _, _ := bytes.Cut(data, []byte("\n"))
	return strings.HasPrefix(base, ".env") || base == "env" || hasExtension(base, ".env", ".sh", ".bash", ".ps1", ".rc") ||
		bytes.HasPrefix(first, []byte("#!")) && bytes.Contains(first, []byte("sh"))
}

// isSettings reports whether a file is another tool's, such as an Ansible inventory.
func isSettings(name string) bool {
	return slices.Contains([]string{".yml", ".yaml", ".json", ".ini", ".cfg", ".conf", ".toml", ".mk"}, path.Ext(name)) ||
		slices.Contains([]string{"makefile", "justfile", "hosts", "inventory"}, strings.ToLower(path.Base(name)))
}

// isLikelySecret is the stricter test for another tool's file, where a "secret" or
// a "password" is as often a name, a label or a package.
func isLikelySecret(name, value string) bool {
	return !strings.EqualFold(name, "secret") && strings.ContainsFunc(value, unicode.IsDigit) && !strings.Contains(value, " ") && !version.MatchString(value)
}

// findLeaks returns the secrets that are written out in a file.
func findLeaks(name string, data []byte) (leaks []leak) {
	if bytes.IndexByte(data, 0) >= 0 {
		return nil
	}
	isHCL := isConfiguration(name) || isValues(name)
	var body *hclsyntax.Body
	if isHCL {
		body = project.Parse(name, data)
		leaks = leaksInHCL(body)
	}
	if at := privateKey.FindIndex(data); at != nil {
		leaks = append(leaks, leak{bytes.Count(data[:at[0]], []byte("\n")) + 1, "a private key"})
	}
	isCloudConfig, isScript, inPasswords := bytes.Contains(data, []byte("#cloud-config")), isShell(name, data), false
	strict := isSettings(name) && !isHCL && !isState(name) && !isScript && !isCloudConfig
	for i, line := range strings.Split(string(data), "\n") {
		assigned := func(all ...[]string) {
			for _, parts := range all {
				if parts == nil || !isSecretName(parts[1]) || unquotedSyntax.MatchString(parts[2]) {
					continue
				}
				if value := strings.Trim(parts[2], `"'`); isRealSecret(value) && (!strict || isLikelySecret(parts[1], value)) {
					leaks = append(leaks, leak{i + 1, parts[1]})
				}
			}
		}
		tells := func(form *regexp.Regexp, what string) {
			if parts := form.FindStringSubmatch(line); parts != nil && isRealSecret(parts[1]) {
				leaks = append(leaks, leak{i + 1, what})
			}
		}
		tells(proxmoxToken, "a Proxmox token")
		if isHCL || isScript || strict {
			tells(urlPassword, "a password in a URL")
		}
		if strings.Contains(strings.ToLower(line), "token") {
			tells(tokenEnd, "a Proxmox token")
		}
		if isHCL {
			assigned(commentedAssignment.FindStringSubmatch(line))
		}
		switch {
		case isState(name):
			for _, parts := range jsonAssignment.FindAllStringSubmatch(line, -1) {
				assigned(parts)
				for inner := range strings.SplitSeq(parts[2], `\n`) {
					assigned(yamlAssignment.FindStringSubmatch(inner))
				}
			}
		case strict:
			assigned(append(jsonAssignment.FindAllStringSubmatch(line, -1), yamlAssignment.FindStringSubmatch(line))...)
			fallthrough
		case isScript:
			assigned(append(wordAssignment.FindAllStringSubmatch(line, -1), lineAssignment.FindStringSubmatch(line))...)
		case isHCL && body == nil:
			assigned(quotedAssignment.FindStringSubmatch(line))
		case isCloudConfig:
			assigned(yamlAssignment.FindStringSubmatch(line))
			if account := accountLine.FindStringSubmatch(line); inPasswords && account != nil {
				assigned([]string{line, "password", account[1]})
			} else {
				inPasswords = strings.Contains(line, "list:")
			}
		}
	}
	return leaks
}

func leaksInHCL(body *hclsyntax.Body) (leaks []leak) {
	if body == nil {
		return nil
	}
	var assigned func(name string, expr hclsyntax.Expression)
	assigned = func(name string, expr hclsyntax.Expression) {
		if value, literal := project.Literal(expr); literal && isSecretName(name) && isRealSecret(value) {
			leaks = append(leaks, leak{expr.Range().Start.Line, name})
		}
		// A map of passwords has users for keys.
		if object, is := expr.(*hclsyntax.ObjectConsExpr); is && strings.HasSuffix(strings.ToLower(name), "passwords") {
			for _, item := range object.Items {
				assigned(name[:len(name)-1], item.ValueExpr)
			}
		}
	}
	_ = hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
		switch n := node.(type) {
		case *hclsyntax.Attribute:
			assigned(n.Name, n.Expr)
		case *hclsyntax.ObjectConsExpr:
			for _, item := range n.Items {
				name, _ := project.Literal(item.KeyExpr)
				assigned(name, item.ValueExpr)
			}
		case *hclsyntax.Block:
			if value := n.Body.Attributes["default"]; n.Type == "variable" && len(n.Labels) == 1 && value != nil {
				assigned(n.Labels[0], value.Expr)
			}
		}
		return nil
	})
	return leaks
}
