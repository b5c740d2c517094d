package machine

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// Faults is everything that is wrong with one request, each fault in its own right.
type Faults []error

// Add adds the faults in err that f lacks, and reports whether err had any.
func (f *Faults) Add(err error) bool {
	for _, fault := range Split(err) {
		if !slices.ContainsFunc(*f, func(known error) bool { return known.Error() == fault.Error() }) {
			*f = append(*f, fault)
		}
	}
	return err != nil
}

// Err returns nil, the only fault, or f.
func (f Faults) Err() error {
	switch len(f) {
	case 0:
		return nil
	case 1:
		return f[0]
	}
	return f
}

func (f Faults) Error() string   { return errors.Join(f...).Error() }
func (f Faults) Unwrap() []error { return f }

// Split undoes Faults.Err.
func Split(err error) []error {
	if faults, several := errors.AsType[Faults](err); several {
		return faults
	} else if err != nil {
		return []error{err}
	}
	return nil
}

// Blamed returns the argument that err blames, or "".
func Blamed(err error) string {
	if blamed, ok := errors.AsType[*ArgError](err); ok {
		return blamed.Arg
	}
	return ""
}

// HostAddressError says that a machine asks for the hypervisor's own address.
type HostAddressError struct {
	// Address has the length of its subnet's prefix.
	Address netip.Prefix
	Network string
}

func (e *HostAddressError) Error() string {
	return fmt.Sprintf("%s is the host's own address on network %q: choose another in %s", e.Address.Addr(), e.Network, e.Address.Masked())
}
