package cloudinit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"
)

const privateKeyMessage = "is a private key, which must never be given to a guest; use the matching .pub file, or derive it with ssh-keygen -y -f FILE"

// NormalizeKeys turns entries into authorized_keys lines, one per key. An
// entry may hold several keys, comments and blank lines. Of two lines for the
// same key the first is kept. Errors never repeat an entry, unless it is a
// file name.
func NormalizeKeys(entries []string) ([]string, error) {
	keys, err := parseKeys(entries)
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, k := range keys {
		lines = append(lines, strings.TrimSpace(k.options+" "+k.key+" "+k.comment))
	}
	return lines, nil
}

type authorizedKey struct {
	options string
	// key is the type and the base64 data.
	key     string
	comment string
}

func parseKeys(entries []string) ([]authorizedKey, error) {
	var keys []authorizedKey
	for i, entry := range entries {
		found, err := parseKeyEntry(entry)
		if err != nil {
			return nil, fmt.Errorf("SSH key %d %w", i+1, err)
		}
		for _, k := range found {
			if !slices.ContainsFunc(keys, func(other authorizedKey) bool { return other.key == k.key }) {
				keys = append(keys, k)
			}
		}
	}
	return keys, nil
}

var (
	privateKeyPattern = regexp.MustCompile(`BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File|Private-Lines:|b3BlbnNzaC1rZXktdjE`)
	keyStartPattern   = regexp.MustCompile(`(?:sk-)?(?:ssh|ecdsa)-[a-z0-9@.-]+ +AAAA`)
)

func isPrivateKey(text string) bool { return privateKeyPattern.MatchString(text) }

func parseKeyEntry(entry string) ([]authorizedKey, error) {
	switch {
	case isPrivateKey(entry):
		return nil, errors.New(privateKeyMessage)
	case strings.Contains(entry, "BEGIN SSH2 PUBLIC KEY"):
		return nil, errors.New("is in the SSH2 format that PuTTY saves; convert it with ssh-keygen -i -f FILE")
	case containsAny(entry, "BEGIN PUBLIC KEY", "BEGIN RSA PUBLIC KEY"):
		return nil, errors.New("is in PEM format; use the OpenSSH form, which ssh-keygen -i -m PKCS8 -f FILE prints")
	}

	var keys []authorizedKey
	for _, line := range strings.Split(strings.Map(plainSpaces, entry), "\n") {
		for line = strings.TrimSpace(line); line != "" && line[0] != '#'; {
			key, rest, err := parseKeyLine(line)
			if err != nil {
				return nil, err
			}
			keys, line = append(keys, key), rest
		}
	}
	return keys, nil
}

func plainSpaces(r rune) rune {
	switch {
	case r == '\n', r == '\r':
		return '\n'
	case unicode.IsControl(r), isOddSpace(r):
		return ' '
	}
	return r
}

// parseKeyLine also returns the rest of a line on which another key follows,
// as happens when files are joined without a newline.
func parseKeyLine(line string) (key authorizedKey, rest string, err error) {
	public, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case err == nil:
	case looksLikePath(line):
		path := line
		if !strings.HasSuffix(path, ".pub") {
			path += ".pub"
		}
		return key, "", fmt.Errorf("is the name of a file, not a key; write file(%q)", path)
	case keyStartPattern.MatchString(line):
		return key, "", errors.New("is cut short, wrapped or otherwise damaged; copy the one line of the .pub file again, or read it with file()")
	default:
		return key, "", errors.New("is not an OpenSSH public key; use the line of a .pub file, which starts like \"ssh-ed25519 AAAA\"")
	}

	if slices.ContainsFunc(options, func(option string) bool { return !isKeyOption(option) }) {
		return key, "", errors.New("has text before the key that is no authorized_keys option, so sshd would ignore it; remove what precedes the key's type")
	}
	if next := keyStartPattern.FindStringIndex(comment); next != nil {
		comment, rest = comment[:next[0]], comment[next[0]:]
	}
	return authorizedKey{options: strings.Join(options, ","), key: publicLine(public), comment: strings.TrimSpace(comment)}, rest, nil
}

func isKeyOption(option string) bool {
	name, _, _ := strings.Cut(strings.ToLower(option), "=")
	switch strings.TrimPrefix(name, "no-") {
	case "agent-forwarding", "cert-authority", "command", "environment", "expiry-time", "from", "permitlisten", "permitopen",
		"port-forwarding", "principals", "pty", "restrict", "touch-required", "tunnel", "user-rc", "verify-required", "x11-forwarding":
		return true
	}
	return false
}

func publicLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}
