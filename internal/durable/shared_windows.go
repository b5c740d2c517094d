package durable

import (
	"errors"

	"golang.org/x/sys/windows"
)

// inUse reports whether err may only mean that another reader or writer has the file open.
func inUse(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
}
