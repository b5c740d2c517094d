package cli

import (
	"strings"
	"testing"
)

func TestApplyOutput(t *testing.T) {
	var out strings.Builder
	w := &lineWriter{out: &out, edit: applyText(true, true)}
	for _, chunk := range []string{
		"\x1b[1mmodule.a.guestform_machine.b[0]: Still des", "troying... [id=x, 10s elapsed]\x1b[0m\n",
		"null_resource.c: Still destroying... [10s elapsed]\n",
		"Apply complete! Resources: 0 added, 0 changed, 2 destroyed.\n",
		"  \x1b[1mEnter a value:\x1b[0m ",
	} {
		if _, err := w.Write([]byte(chunk)); err != nil {
			t.Fatal(err)
		}
	}
	want := "null_resource.c: Still destroying... [10s elapsed]\nDestroy complete! Resources: 2 destroyed.\n  \x1b[1mEnter a value:\x1b[0m "
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
