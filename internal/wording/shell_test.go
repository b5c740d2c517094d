package wording

import "testing"

func TestWindowsCommand(t *testing.T) {
	for word, want := range map[string]string{
		"-W":                         `-W`,
		"":                           `""`,
		"[%h]:%p":                    `"[%h]:%p"`,
		`C:\Users\Ann O'Neil\id`:     `"C:\Users\Ann O'Neil\id"`,
		`C:\my lab\`:                 `"C:\my lab\\"`,
		`IdentityFile="C:/my lab/k"`: `"IdentityFile=\"C:/my lab/k\""`,
		`a\"b`:                       `"a\\\"b"`,
	} {
		if got := WindowsCommand([]string{"ssh", word}); got != "ssh "+want {
			t.Errorf("%s: got %s, want ssh %s", word, got, want)
		}
	}
}
