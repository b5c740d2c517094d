package cloudinit

import "strings"

const byteOrderMark = "\ufeff"

// tidy undoes what editors and heredocs do to a document: a byte order mark,
// CRLF, blank lines on top, indentation common to all lines, and a missing
// final newline. It also returns how many lines it took from the top.
func tidy(text string) (tidied string, skipped int) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	// A mark can follow white space when a file is interpolated into a heredoc.
	if before, after, found := strings.Cut(text, byteOrderMark); found && isBlank(before) {
		text = before + strings.TrimLeft(after, byteOrderMark)
	}
	if isBlank(text) {
		return "", 0
	}

	lines := strings.Split(text, "\n")
	for isBlank(lines[skipped]) {
		skipped++
	}
	lines = lines[skipped:]

	common := indentOf(lines[0])
	for _, line := range lines {
		if !isBlank(line) {
			common = sharedPrefix(common, line)
		}
	}
	for i, line := range lines {
		if strings.HasPrefix(common, line) {
			lines[i] = ""
		} else {
			lines[i] = strings.TrimPrefix(line, common)
		}
	}
	if header := strings.TrimLeft(lines[0], " \t"); strings.HasPrefix(header, "#") {
		lines[0] = header
	}
	if lines[len(lines)-1] != "" {
		lines = append(lines, "")
	}
	return strings.Join(lines, "\n"), skipped
}

func sharedPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

func indentOf(line string) string {
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func containsAny(text string, needles ...string) bool {
	for _, needle := range needles {
		if strings.Contains(text, needle) {
			return true
		}
	}
	return false
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

// looksLikePath recognises a file name written where its content belongs.
// Base64 never matches, so the text is safe to show.
func looksLikePath(text string) bool {
	if len(text) > 260 || strings.ContainsAny(text, "\n#\"") || strings.Contains(text, ": ") {
		return false
	}
	for _, extension := range []string{".pub", ".pem", ".yaml", ".yml", ".cfg", ".sh", ".tpl", ".tftpl"} {
		if strings.HasSuffix(text, extension) && len(strings.Fields(text)) <= 2 && !strings.Contains(text, " AAAA") {
			return true
		}
	}
	return hasAnyPrefix(text, "~/", "./", "../") || (!strings.Contains(text, " ") && containsAny(text, "/.ssh/", `\.ssh\`))
}
