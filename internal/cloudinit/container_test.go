package cloudinit

import (
	"os/exec"
	"strings"
	"testing"
)

// Whatever a document holds, the shell writes it back as it is, and the record is read back whole.
func FuzzContainerScript(f *testing.F) {
	for _, text := range []string{"#!/bin/sh\necho 'it'\\''s' \"$HOME\" `id` %s \\n\n\n", "}\n# extra record AAAA\n", "\xff\r\n'"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "\x00") || len(text) > 4096 {
			t.Skip()
		}
		seed := Seed{InstanceID: "id", Inputs: Inputs{UserData: text, Verbatim: true}, Extra: map[string][]byte{"record": []byte(text)}}
		script := must(seed.Script())
		same(t, "the record", string(must(ReadScript(script))["record"]), text)

		definitions := string(script[:len(script)-len(containerScript)])
		shell := exec.Command(needTool(t, "dash", "dash"))
		shell.Stdin = strings.NewReader(definitions + `put() { case $1 in */user-data) printf %s "$2" ;; esac; }; write_seed`)
		same(t, "the user-data", string(must(shell.Output())), text)
	})
}
