package access

import (
	"fmt"
	"regexp"
)

var jumpHost = regexp.MustCompile(`^([\w.][\w.@-]*@)?(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:[1-9][0-9]{0,4})?$`)

// CheckJumpHost refuses what is neither a machine's name nor [user@]host[:port].
func CheckJumpHost(s string) error {
	if !jumpHost.MatchString(s) {
		return fmt.Errorf(`%q is not a jump host: write another machine's name, or [user@]host[:port] with an IPv6 address in brackets`, s)
	}
	return nil
}
