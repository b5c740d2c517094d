//go:build !windows

package display

import "os"

// enableEscapes reports that the terminal obeys escape sequences.
func enableEscapes(*os.File) bool { return true }
