//go:build !windows

package durable

// inUse is never so here: an open file can be replaced and removed.
func inUse(error) bool { return false }
