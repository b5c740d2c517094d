package engine

import (
	"slices"
	"strings"
	"testing"
)

// FuzzParseArgs holds that the arguments passed on mean what the user's did.
func FuzzParseArgs(f *testing.F) {
	f.Add("-var\na=b\n--target=x\n-lock=false\nplan.out\n--\n-odd")
	f.Add("-var\n-var\n-\n-=")
	f.Add("---")
	f.Setenv("TF_CLI_ARGS", "")
	f.Setenv("TF_CLI_ARGS_apply", "")
	f.Fuzz(func(t *testing.T, lines string) {
		flags, rest, err := ParseArgs("apply", strings.Split(lines, "\n"))
		if err != nil {
			return
		}
		args := slices.Concat(flags.Args(), []string{"--"}, rest)
		if again, againRest, err := ParseArgs("apply", args); err != nil || !slices.Equal(again, flags) || !slices.Equal(againRest, rest) {
			t.Fatalf("%q is passed on as %q, which gives %q and %q, %v", lines, args, again, againRest, err)
		}
	})
}
