package cloudinit

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"slices"
	"strings"
)

// boundary cannot occur in a part, since all of ours are base64.
const boundary = "=_guestform_="

// addMIME adds the parts of a MIME message.
func (d *document) addMIME(text string, at origin, depth int) {
	reader := bufio.NewReader(strings.NewReader(text))
	header, err := textproto.NewReader(reader).ReadMIMEHeader()
	if err != nil {
		d.report(at, errorAt(1, "the MIME headers are malformed; write them as \"Name: value\" and end them with an empty line"))
		return
	}
	body, _ := io.ReadAll(reader) // a string cannot fail to be read
	d.addEntity(header, string(body), at.below(strings.Count(text[:len(text)-len(body)], "\n")), depth+1)
}

func (d *document) addEntity(header textproto.MIMEHeader, body string, at origin, depth int) {
	contentType := declaredType(header.Get("Content-Type"))
	if strings.HasPrefix(contentType, "multipart/") {
		if d.admit(at, depth) {
			d.addMultipart(header, body, at, depth)
		}
		return
	}

	var decoder io.Reader
	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "base64":
		decoder = base64.NewDecoder(base64.StdEncoding, strings.NewReader(strings.Join(strings.Fields(body), "")))
	case "quoted-printable":
		decoder = quotedprintable.NewReader(strings.NewReader(body))
	}
	if decoder != nil {
		decoded, err := io.ReadAll(decoder)
		if err != nil {
			if d.admit(at, depth) {
				d.report(at, errorAt(1, "this part is not encoded as its Content-Transfer-Encoding says; correct or remove that header"))
			}
			return
		}
		body, at = string(decoded), origin{encoded: fmt.Sprintf("part %d", len(d.parts)+1)}
	}
	d.add(part{contentType: contentType, header: header, body: body}, at, depth)
}

func (d *document) addMultipart(header textproto.MIMEHeader, body string, at origin, depth int) {
	_, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	delimiter := "--" + parameters["boundary"]
	if parameters["boundary"] == "" || !strings.Contains("\n"+body, "\n"+delimiter) {
		d.report(at, errorAt(0, "the MIME multipart has no parts; give Content-Type a boundary=\"NAME\", and start each part with a line --NAME"))
		return
	}
	// cloud-init forgives a missing last boundary, and published examples rely on it.
	if !strings.Contains(body, "\n"+delimiter+"--") {
		body = strings.TrimSuffix(strings.TrimRight(body, "\n"), "\n"+delimiter) + "\n" + delimiter + "--\n"
	}

	reader := multipart.NewReader(strings.NewReader(body), parameters["boundary"])
	position, line := 0, 0
	for number := 1; !d.overLimit; number++ {
		next, err := reader.NextRawPart()
		if errors.Is(err, io.EOF) {
			return
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(next)
		}
		if err != nil {
			d.report(at, errorAt(0, fmt.Sprintf("part %d of the MIME multipart is malformed; put an empty line between its headers and its content", number)))
			return
		}
		if i := strings.Index(body[position:], "\n\n"+string(content)); i >= 0 {
			line += strings.Count(body[position:position+i+2], "\n")
			position += i + 2
		}
		d.addEntity(next.Header, string(content), at.below(line), depth+1)
	}
}

// declaredType returns the type in a Content-Type value, or "" for the ones
// that leave it to the content.
func declaredType(value string) string {
	name, _, _ := strings.Cut(strings.ToLower(value), ";")
	switch name = strings.TrimSpace(name); name {
	case "text/plain", "text/x-not-multipart":
		return ""
	}
	return name
}

func attachment(filename string) string {
	return mime.FormatMediaType("attachment", map[string]string{"filename": filename})
}

// content returns the part as the guest gets it. A cloud-config is written
// anew, so that the guest's stricter parser reads just what was checked.
func (p part) content() (string, error) {
	if p.config == nil {
		return p.body, nil
	}
	body, err := encodeYAML(p.config)
	return configHeader + "\n" + body, err
}

// encodeParts returns a lone part as it is, and several as a multipart. Its
// parts are base64 because cloud-init garbles other text outside ASCII.
func encodeParts(parts []part) (string, error) {
	if len(parts) == 0 {
		return "", nil
	}
	if len(parts) == 1 && parts[0].header == nil {
		return parts[0].content()
	}

	var out strings.Builder
	fmt.Fprintf(&out, "Content-Type: multipart/mixed; boundary=%q\nMIME-Version: 1.0\n\n", boundary)
	for _, p := range parts {
		content, err := p.content()
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&out, "--%s\nContent-Type: %s\nContent-Transfer-Encoding: base64\n", boundary, oneLine(p.contentType))
		for _, name := range slices.Sorted(maps.Keys(p.header)) {
			if name != "Content-Type" && name != "Content-Transfer-Encoding" && keyNamePattern.MatchString(name) {
				fmt.Fprintf(&out, "%s: %s\n", name, oneLine(p.header.Get(name)))
			}
		}
		out.WriteString("\n")
		for line := range slices.Chunk([]byte(content), 57) {
			out.WriteString(base64.StdEncoding.EncodeToString(line) + "\n")
		}
	}
	fmt.Fprintf(&out, "--%s--\n", boundary)
	return out.String(), nil
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
