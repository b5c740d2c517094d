package cloudinit

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/textproto"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The content types of cloud-init's parts.
const (
	typeConfig      = "text/cloud-config"
	typeArchive     = "text/cloud-config-archive"
	typePatch       = "text/cloud-config-jsonp"
	typeScript      = "text/x-shellscript"
	typeBoothook    = "text/cloud-boothook"
	typeInclude     = "text/x-include-url"
	typeIncludeOnce = "text/x-include-once-url"
	typeJinja       = "text/jinja2"
	typeHandler     = "text/part-handler"
)

const (
	configHeader = "#cloud-config"
	jinjaHeader  = "## template: jinja"
	gzipMagic    = "\x1f\x8b"
)

// detectType returns the type that a text's first line declares, or "".
func detectType(text string) string {
	line := strings.ToLower(firstLine(text))
	for _, format := range []struct{ header, contentType string }{
		{"#cloud-config-archive", typeArchive},
		{"#cloud-config-jsonp", typePatch},
		{configHeader, typeConfig},
		{"#cloud-boothook", typeBoothook},
		{"#include-once", typeIncludeOnce},
		{"#include", typeInclude},
		{"#part-handler", typeHandler},
		{jinjaHeader, typeJinja},
		{"#!", typeScript},
	} {
		if strings.HasPrefix(line, format.header) {
			return format.contentType
		}
	}
	return ""
}

// part is one thing for cloud-init to act on: a config, a script, a template.
type part struct {
	contentType string
	// header holds further MIME headers. It is nil unless the part came out
	// of a multipart or an archive.
	header textproto.MIMEHeader
	body   string
	// config is the parsed body of a cloud-config, and is what gets delivered.
	config *yaml.Node
}

// templateType returns the type that a jinja part renders to, as far as its
// second line tells.
func (p part) templateType() string {
	if p.contentType != typeJinja {
		return ""
	}
	_, rest, _ := strings.Cut(p.body, "\n")
	return detectType(strings.TrimSpace(rest))
}

func (p part) isInclude() bool {
	return p.contentType == typeInclude || p.contentType == typeIncludeOnce
}

// isLateConfig reports whether the part is settings that only the guest can
// work out.
func (p part) isLateConfig() bool {
	return p.contentType == typePatch || p.templateType() == typeConfig
}

// document is user-data or vendor-data with every wrapping taken off.
type document struct {
	parts    []part
	problems []Problem
	// unpacked counts the bytes that came out of gzip streams.
	unpacked int
	// expanded is what the parts' YAML has used of MaxDocumentSize.
	expanded int
	// pieces counts the parts and their wrappings.
	pieces int
	// overLimit ends the reading.
	overLimit bool
}

func parseDocument(text string) *document {
	d := &document{}
	if len(text) > MaxDocumentSize {
		d.report(origin{}, tooLarge())
		return d
	}
	d.add(part{body: text}, origin{}, 0)
	return d
}

func (d *document) report(at origin, problems ...Problem) {
	d.problems = append(d.problems, at.place(problems...)...)
}

// refuse reports a limit that was passed.
func (d *document) refuse(at origin, p Problem) {
	d.report(at, p)
	d.overLimit = true
}

// admit counts one more piece, and reports whether the limits leave room for it.
func (d *document) admit(at origin, depth int) bool {
	switch d.pieces++; {
	case d.overLimit:
	case depth > maxNesting:
		d.refuse(at, tooWrapped())
	case d.pieces > maxPieces:
		d.refuse(origin{}, tooManyPieces())
	}
	return !d.overLimit
}

// parseYAML reads a part within what the earlier ones have left of the limit.
func (d *document) parseYAML(text string) (*yaml.Node, []Problem) {
	root, cost, problems := parseYAMLWithin(text, MaxDocumentSize-d.expanded)
	d.expanded += cost
	d.overLimit = d.expanded > MaxDocumentSize
	return root, problems
}

// add unwraps p. Without a content type, its body says what it is.
func (d *document) add(p part, at origin, depth int) {
	if !d.admit(at, depth) {
		return
	}
	if strings.HasPrefix(p.body, gzipMagic) {
		d.addCompressed(p, at, depth)
		return
	}
	if p.contentType != "" && !isKnownType(p.contentType) {
		d.report(at, warningAt(1, fmt.Sprintf("cloud-init ignores parts of type %q unless a part handler takes them; use a type such as %s or %s", p.contentType, typeConfig, typeScript)))
		d.parts = append(d.parts, p)
		return
	}

	// A script may carry a binary payload, which tidying would damage.
	if !utf8.ValidString(p.body) || strings.Contains(p.body, "\x00") {
		if detectType(p.body) != typeScript {
			d.report(at, errorAt(0, "the data is not UTF-8 text; save the file as UTF-8, not UTF-16 or a Windows code page"))
			return
		}
	} else {
		var skipped int
		p.body, skipped = tidy(p.body)
		at = at.below(skipped)
	}
	if p.body == "" {
		return
	}
	if detected := detectType(p.body); p.contentType == "" || (p.contentType == typeScript && detected != "") {
		p.contentType = detected
	}

	switch p.contentType {
	case "":
		d.addHeaderless(p, at, depth)
	case typeArchive:
		d.addArchive(p.body, at, depth)
	case typeConfig:
		root, problems := d.parseYAML(p.body)
		if root != nil {
			problems = checkConfig(root)
			p.config = root
			d.parts = append(d.parts, p)
		}
		d.report(at, problems...)
	default:
		d.report(at, checkPart(p)...)
		d.parts = append(d.parts, p)
	}
}

func isKnownType(contentType string) bool {
	switch contentType {
	case typeConfig, typeArchive, typePatch, typeScript, typeBoothook, typeInclude, typeIncludeOnce, typeJinja, typeHandler,
		typeScript + "-per-boot", typeScript + "-per-instance", typeScript + "-per-once":
		return true
	}
	return false
}

func (d *document) addCompressed(p part, at origin, depth int) {
	var body []byte
	reader, err := gzip.NewReader(strings.NewReader(p.body))
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(reader, int64(MaxDocumentSize-d.unpacked)+1))
	}
	d.unpacked += len(body)
	switch {
	case d.unpacked > MaxDocumentSize:
		d.refuse(origin{}, tooLarge())
	case err != nil:
		d.report(at, errorAt(0, "the gzip data is damaged or cut short; compress it again, for example with base64gzip()"))
	default:
		d.add(part{header: p.header, body: string(body)}, origin{encoded: "the unpacked data"}, depth+1)
	}
}

var mimeStartPattern = regexp.MustCompile(`(?i)^(?:[a-z-]+:.*\n(?:[ \t].*\n)*)*?(?:content-type|mime-version):`)

func isMIME(text string) bool { return mimeStartPattern.MatchString(text) }

// decodeBase64 returns the user-data inside a base64 text, if there is any.
func decodeBase64(text string) (string, bool) {
	raw, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		return "", false
	}
	inner, _ := tidy(string(raw))
	return string(raw), strings.HasPrefix(inner, gzipMagic) || detectType(inner) != "" || isMIME(inner)
}

func (d *document) addHeaderless(p part, at origin, depth int) {
	if isMIME(p.body) {
		d.addMIME(p.body, at, depth)
	} else if body, ok := decodeBase64(p.body); ok {
		d.add(part{header: p.header, body: body}, origin{encoded: "the decoded data"}, depth+1)
	} else {
		d.report(at, headerProblem(p.body))
	}
}

// addArchive adds the entries of a #cloud-config-archive.
func (d *document) addArchive(text string, at origin, depth int) {
	root, problems := d.parseYAML(text)
	if root == nil {
		d.report(at, problems...)
		return
	}
	if root.Kind != yaml.SequenceNode && len(root.Content)+len(root.Value) > 0 {
		d.report(at, errorAt(root.Line, "a #cloud-config-archive must be a list; start each entry with \"- type:\" and give it a \"content:\""))
	}
	lines := strings.Split(text, "\n")
	for i, entry := range items(root) {
		if d.overLimit {
			return
		}
		content := entry
		if entry.Kind == yaml.MappingNode {
			content = get(entry, "content")
		}
		if shapeOf(content) != shapeText {
			d.report(at, errorAt(entry.Line, "this archive entry has no text as its content; write \"content: |\" and indent the text below it"))
			continue
		}

		p := archivePart(entry, content)
		inner := origin{encoded: fmt.Sprintf("entry %d of the archive", i+1)}
		if above := content.Line - 2; above >= 0 && above < len(lines) && strings.HasSuffix(strings.TrimRight(lines[above], "+- "), "|") && content.Tag == "" {
			inner = at.below(content.Line - 1)
		}
		d.add(p, inner, depth+1)
	}
}

func archivePart(entry, content *yaml.Node) part {
	p := part{header: textproto.MIMEHeader{}, body: content.Value}
	if content.Tag == "!!binary" {
		if raw, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(p.body), "")); err == nil {
			p.body = string(raw)
		}
	}
	for key, value := range pairs(entry) {
		switch key.Value {
		case "content":
		case "type":
			p.contentType = declaredType(value.Value)
		case "filename":
			p.header.Set("Content-Disposition", attachment(value.Value))
		default:
			p.header.Set(key.Value, value.Value)
		}
	}
	if inner, _ := tidy(p.body); p.contentType == "" && detectType(inner) == "" {
		p.contentType = typeConfig
	}
	return p
}
