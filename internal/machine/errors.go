package machine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/guestform/guestform/internal/size"
)

var (
	// ErrNotFound means that the hypervisor answered, and has no such thing.
	ErrNotFound = errors.New("not found")
	// ErrNoConsoleLog means that the machine keeps no record of its console.
	ErrNoConsoleLog = errors.New("it keeps no console log")
	// ErrAgentRefused means that asking the guest's agent again will not help.
	ErrAgentRefused = errors.New("the guest agent cannot be used")
)

// ArgError is a fault in one argument of a resource.
type ArgError struct {
	Arg string
	Err error
}

// Argf returns an ArgError.
func Argf(arg, format string, a ...any) error {
	return &ArgError{Arg: arg, Err: fmt.Errorf(format, a...)}
}

func (e *ArgError) Error() string { return e.Err.Error() }
func (e *ArgError) Unwrap() error { return e.Err }

// CheckGrowth refuses to shrink a disk. arg is the argument that sizes it.
func CheckGrowth(arg, what string, have, want size.Bytes) error {
	if want >= have {
		return nil
	}
	return Argf(arg, "%s is %s, and shrinking it to %s would destroy data: set it to %[2]q or more", what, have, want)
}

// NameTakenError says that something already has the name that was asked for.
type NameTakenError struct {
	// What is "machine", "volume" or "network".
	What string
	Name string
	URL  string
	// ID is the holder's id, as an import takes it.
	ID string
	// Ours says that the holder is marked as this project's and workspace's, and
	// Marked that it is marked as any's.
	Ours, Marked bool
	// Address is that of the resource which asks for the name, if it is known.
	Address string
}

func (e *NameTakenError) Error() string {
	block := fmt.Sprintf("\n\n  import {\n    to = %s\n    id = %q\n  }", cmp.Or(e.Address, "guestform_"+e.What+".NAME"), e.ID)
	if e.Ours {
		return fmt.Sprintf("this project already has a %s named %q on %s. Choose another name; or, if it is missing "+
			"from the state, bring it back with `guestform recover`, or with this block:%s", e.What, e.Name, e.URL, block)
	}
	if e.Marked {
		return fmt.Sprintf("a %s named %q already exists on %s, and is marked by another project or workspace. Choose another name; "+
			"`guestform recover` says whose it is", e.What, e.Name, e.URL)
	}
	return fmt.Sprintf("a %s named %q already exists on %s. Choose another name, or manage that one with this block:%s", e.What, e.Name, e.URL, block)
}
