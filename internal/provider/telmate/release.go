package telmate

import (
	"regexp"
	"strconv"
)

// release is a version of upstream's as a number: two digits each for minor, patch and
// release candidate, with 99 for the last of a final release. 3.0.1-rc5 is 3_00_01_05.
type release int

// These are the first releases with each difference that the tables know of.
const (
	v2_6_7     release = 2_06_07_00
	v2_9_0     release = 2_09_00_00
	v2_9_3     release = 2_09_03_00
	v2_9_10    release = 2_09_10_00
	v2_9_13    release = 2_09_13_00
	v2_9_14    release = 2_09_14_00
	v3         release = 3_00_00_00
	v3_0_1rc2  release = 3_00_01_02
	v3_0_1rc5  release = 3_00_01_05
	v3_0_1rc6  release = 3_00_01_06
	v3_0_1rc8  release = 3_00_01_08
	v3_0_1rc9  release = 3_00_01_09
	v3_0_2rc05 release = 3_00_02_05
)

var releaseForm = regexp.MustCompile(`^v?(\d+)(?:\.(\d+))?(?:\.(\d+))?(?:-rc(\d+))?`)

func releaseOf(version string) (r release) {
	parts := releaseForm.FindStringSubmatch(version)
	for i := 1; i < len(parts); i++ {
		n, _ := strconv.Atoi(parts[i]) // a missing part is zero
		if i == 4 && parts[i] == "" {
			n = 99
		}
		r = r*100 + release(min(n, 99))
	}
	return r
}

// since returns then from release first on, and until that, before.
func since[T any](r, first release, before, then T) T {
	if r < first {
		return before
	}
	return then
}
