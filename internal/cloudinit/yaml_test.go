package cloudinit

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// readWithPyYAML returns each document as cloud-init's parser reads it, in JSON.
func readWithPyYAML(t *testing.T, documents []string) []string {
	t.Helper()
	const program = `import json, sys, yaml
print(json.dumps([json.dumps(yaml.safe_load(d), default=repr, sort_keys=True) for d in json.load(sys.stdin)]))`
	for _, python := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(python, "-c", "import yaml").Run() != nil {
			continue
		}
		var complaints strings.Builder
		cmd := exec.Command(python, "-X", "utf8", "-c", program)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(must(json.Marshal(documents))), &complaints
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %s", err, &complaints)
		}
		var read []string
		must(0, json.Unmarshal(out, &read))
		return read
	}
	missing(t, "python3-yaml")
	return nil
}

func TestRewritingKeepsTheMeaning(t *testing.T) {
	var written, rewritten []string
	for _, value := range []string{
		"0644", "0o644", "089", "'0644'", "yes", "y", "Off", "'on'", "~", "", "1e3", "1.0e+3", "1_000", "0x1F", "0b11", "-1", ".5", ".inf", "1.10",
		"52:54:00:12:34:56", "52:54:00:12:34:5a", "[12:30, 08:00]", "{b: , c: no}", "2024-01-02", "2024-01-02 03:04:05", "2024-1-2",
		"!!str 12", "!!int '12'", "!!float 1", "!!binary aGk=", "!!binary |\n  aGVs\n  bG8=", "one\n  two\n\n  three", `"\e\t\u00e9\N"`,
		">\n  one\n  two\n\n    kept\n  three", "|+\n  one\n\n", "|2\n    lead\n  two", "|-\n  a \n  \tb", "|\n\n  a", "|\n  # a\n  ---\n  - b",
		"[&x {b: 1, c: 2}, &y {b: 3, d: 4}, {c: 5, <<: [*x, *y]}, {'<<': 6}]", "[[], {}]",
	} {
		text := "a: " + value + "\n"
		root, problems := parseYAML(text)
		same(t, "problems in "+text, problems, nil)
		written, rewritten = append(written, text), append(rewritten, must(encodeYAML(root)))
	}
	same(t, "meaning", readWithPyYAML(t, rewritten), readWithPyYAML(t, written))
}

func awkwardText() *rapid.Generator[string] {
	pieces := rapid.SampledFrom([]string{"no", "1e3", "0", "12", ":", " ", "\n", "\n", "\t", "#", "-", "'", `"`, `\`, "a", "é", "\u0085", "\u2028", "\r", "null", "<<", "=", "---", "|"})
	return rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOfN(pieces, 0, 6), func(p []string) string { return strings.Join(p, "") }))
}

func TestOurValuesStayText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := awkwardText().Draw(t, "value")
		root, problems := parseYAML(must(encodeYAML(mapping(field{"a", strList(value)}))))
		same(t, "problems", problems, nil)
		same(t, "type", shapeOf(items(get(root, "a"))[0]), shapeText)
		same(t, "value", items(get(root, "a"))[0].Value, value)
	})
}

func TestOurValuesStayTextInPyYAML(t *testing.T) {
	values := []string{"no", "1e3", "0123", "52:54:00:12:34:56", "null", "2024-01-02"}
	for seed := range 500 {
		values = append(values, awkwardText().Example(seed))
	}
	var read []string
	must(0, json.Unmarshal([]byte(readWithPyYAML(t, []string{must(encodeYAML(strList(values...)))})[0]), &read))
	same(t, "values", read, values)
}
