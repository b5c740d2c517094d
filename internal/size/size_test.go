package size

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Bytes{
		"2GiB": 2 * GiB, "2G": 2 * GiB, "2gb": 2 * GiB, "2Gi": 2 * GiB, "512 MB": 512 * MiB, " 512\u00a0mib\n": 512 * MiB,
		"1.5G": 1536 * MiB, ".5t": 512 * GiB, "2.G": 2 * GiB, "1048576K": GiB, "1073741824B": GiB, "0.1G": 103 * MiB, "1K": MiB, "010G": 10 * GiB,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestParseNamesTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"2": `"2GiB"`, "2048": `"2048MiB"`, "2097152": `"2097152KiB"`, "21474836480": `"21474836480B"`,
		"": "a number and a unit", "-1G": "a number and a unit", "1,5G": "a number and a unit", "1e3M": "a number and a unit",
		"2 gigs": "unknown unit", "0G": "more than zero", "99999999999999999999T": "the limit",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) gave %v, want an error with %s", text, err, want)
		}
	}
}

func TestStringReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := Bytes(rapid.Int64Range(1, int64(Max)).Draw(t, "bytes"))
		if got, err := Parse(b.String()); got != b.RoundUp() || err != nil {
			t.Fatalf("%d is written %s and read as %d, %v", b, b, got, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("1.5 GiB")
	f.Add(".5t")
	f.Fuzz(func(t *testing.T, text string) {
		b, err := Parse(text)
		if err != nil {
			return
		}
		if b <= 0 || b > Max || b%MiB != 0 {
			t.Fatalf("Parse(%q) = %d", text, b)
		}
		for _, spelling := range []string{b.String(), strings.ToUpper(text), strings.ToLower(text), " " + text + "\r\n"} {
			if again, err := Parse(spelling); again != b || err != nil {
				t.Fatalf("%q is %s, but %q is %s, %v", text, b, spelling, again, err)
			}
		}
	})
}
